// Reverse-mode differentiation. Each operation computes its result, and leaves its backward pass on the tape.
#pragma once
#include <cstring>
#include <memory_resource>
#include <new>

#include "vectors.h"

// Values and their gradients. The rows are time steps, or a weight's outputs.
template <class T>
struct Variable {
  Matrix<T> x, dx;

  int rows() const { return x.rows; }
  int columns() const { return x.columns; }
  Variable transposed() const { return {x.transposed(), dx.transposed()}; }
  Variable some_rows(int first, int count) const { return {x.some_rows(first, count), dx.some_rows(first, count)}; }
  Variable some_columns(int first, int count) const { return transposed().some_rows(first, count).transposed(); }
};
using Tensor = Variable<Vec>;

class Tape {
 public:
  // Blocks work on this many time steps at once, so that their tensors stay in the cache.
  static constexpr int CHUNK = 16;
  unsigned draws = 0;  // The count of random numbers so far.

  explicit Tape(bool recording) : recording(recording) {}

  // Its values are undefined, and its gradients zero.
  Tensor tensor(int rows, int columns) {
    Tensor made{matrix(rows, columns), {}};
    if (recording) made.dx = zeroed(matrix(rows, columns));
    return made;
  }

  Tensor zeros(int rows, int columns) {
    Tensor made = tensor(rows, columns);
    zeroed(made.x);
    return made;
  }

  // An odd stride spreads the rows over the cache's sets.
  Matrix<Vec> matrix(int rows, int columns) {
    void* start = memory->allocate(sizeof(Vec) * rows * (columns | 1), sizeof(Vec));
    return {static_cast<Vec*>(start), rows, columns, columns | 1, 1};
  }

  template <class Backward>
  void on_backward(Backward backward) {
    if (recording) last = new (memory->allocate(sizeof(Node<Backward>), sizeof(Vec))) Node<Backward>(last, backward);
  }

  void backward() {
    for (Link* link = std::exchange(last, nullptr); link; link = link->earlier) link->run();
  }

  // Call `block(first row, rows)` for each chunk. Its tensors are not kept, but computed again for the backward pass.
  template <class Block>
  void in_chunks(int rows, Block block) {
    for (int first = 0; first < rows; first += CHUNK) {
      auto chunk = [=] { block(first, least(CHUNK, rows - first)); };
      on_backward([this, chunk, then = draws] {
        draws = then;
        in_scratch(chunk, true);
      });
      in_scratch(chunk, false);
    }
  }

 private:
  struct Link {
    Link* earlier;
    virtual void run() = 0;
  };

  template <class Backward>
  struct Node : Link {
    Backward backward;
    Node(Link* last, Backward backward) : backward(backward) { this->earlier = last; }
    void run() override { backward(); }
  };

  static constexpr std::size_t SCRATCH_BYTES = 4 << 20;
  bool recording;
  Link* last = nullptr;
  std::pmr::monotonic_buffer_resource kept, *memory = &kept;

  static Matrix<Vec> zeroed(Matrix<Vec> whole) {
    std::memset(whole.start, 0, sizeof(Vec) * whole.rows * whole.row_stride);
    return whole;
  }

  template <class Block>
  void in_scratch(Block block, bool with_backward) {
    static thread_local std::pmr::monotonic_buffer_resource owner;
    static thread_local void* buffer = owner.allocate(SCRATCH_BYTES, sizeof(Vec));
    std::pmr::monotonic_buffer_resource scratch(buffer, SCRATCH_BYTES);
    memory = &scratch;
    bool was_recording = std::exchange(recording, with_backward);
    block();
    if (with_backward) backward();
    memory = &kept, recording = was_recording;
  }
};
