// Makes a CPU build of torch accept tensors on "cuda:N", and gives them ordinary host memory.
// It must be loaded before torch's Python package, which looks for CUDA's hooks only once.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

using namespace c10;
using std::optional;

static thread_local DeviceIndex selected = 0;

// Selects a device, unless the index is negative, and returns the one that was selected before.
extern "C" int exchange_device(int index) {
  int before = selected;
  if (index >= 0) selected = index;
  return before;
}

struct PretendGuard : impl::NoOpDeviceGuardImpl<kCUDA> {
  DeviceIndex deviceCount() const noexcept override { return 8; }
  Device getDevice() const override { return {kCUDA, selected}; }
  Device exchangeDevice(Device device) const override { return {kCUDA, DeviceIndex(exchange_device(device.index()))}; }
  void setDevice(Device device) const override { exchange_device(device.index()); }
  void uncheckedSetDevice(Device device) const noexcept override { exchange_device(device.index()); }
  // Every operation is done when it returns, so each device has one stream, and events need do nothing.
  Stream getStream(Device device) const noexcept override { return Stream(Stream::DEFAULT, device); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const noexcept override { return stream; }
  void record(void**, const Stream&, const DeviceIndex, const EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};
C10_REGISTER_GUARD_IMPL(CUDA, PretendGuard);

struct HostAllocator : Allocator {
  static constexpr size_t kAlignment = 64;
  DataPtr allocate(size_t bytes) override {
    void* memory = aligned_alloc(kAlignment, bytes - bytes % kAlignment + kAlignment);
    return {memory, memory, free, {kCUDA, selected}};
  }
  void copy_data(void* target, const void* source, size_t bytes) const override { memcpy(target, source, bytes); }
} host_allocator;
REGISTER_ALLOCATOR(kCUDA, &host_allocator)

namespace at {
struct CUDAHooks : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex getCurrentDevice() const override { return selected; }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

// The two operations that allocate. kernels.py supplies all others.
struct Selecting {
  int before;
  Selecting(optional<Device> device) : before(exchange_device(device->index())) {}
  ~Selecting() { exchange_device(before); }
};
static const DispatchKeySet kKeys(DispatchKey::CUDA);

static at::Tensor empty(IntArrayRef size, optional<ScalarType> dtype, optional<Layout>, optional<Device> device,
                        optional<bool>, optional<MemoryFormat> format) {
  Selecting scope(device);
  return at::detail::empty_generic(size, &host_allocator, kKeys, dtype_or_default(dtype), format);
}

static at::Tensor empty_strided(IntArrayRef size, IntArrayRef stride, optional<ScalarType> dtype, optional<Layout>,
                                optional<Device> device, optional<bool>) {
  Selecting scope(device);
  return at::detail::empty_strided_generic(size, stride, &host_allocator, kKeys, dtype_or_default(dtype));
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
}
