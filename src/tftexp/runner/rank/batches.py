"""A user's DataLoader as a series of global batches, of which each rank loads only its own shards.

Every rank runs the user's sampler in full. That is cheap, and it is the only way to honour any sampler.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, get_worker_info

from tftexp.errors import InputError
from tftexp.runner.rank.context import RankContext
from tftexp.runner.rank.loaders import check_loader, index_batches, samplers
from tftexp.runner.rank.seeding import reseed, seeded


class MicroBatch(NamedTuple):
    """One shard's samples of a global batch. There is a shard for each rank, or `ddp.shards` of them."""

    shard: int
    size: int
    """The number of samples; 0 for a dummy batch, whose gradient is discarded."""
    batch: Any


class GlobalBatch(NamedTuple):
    """What one rank holds of one global batch."""

    number: int
    size: int
    """The number of samples on all ranks together."""
    micro_batches: list[MicroBatch]
    """This rank's non-empty micro-batches. A rank with none gets a dummy batch in training, so that it still steps."""
    sizes: frozenset[int] = frozenset()
    """The different sizes of all ranks' micro-batches, 0 included."""


class _FetchRequest(NamedTuple):
    stream: tuple[int | str, ...]
    number: int
    indices: Sequence[Any]
    cuts: list[tuple[int, range]]
    dummy_batch: bool
    sizes: frozenset[int]


def cut(size: int, shards: int, turn: int) -> list[range]:
    """The positions in a batch that each shard takes. `turn` rotates which shards get the leftover samples."""
    base, odd = divmod(size, shards)
    sizes = [base + ((shard - turn * odd) % shards < odd) for shard in range(shards)]
    return [range(end - length, end) for length, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


class Batches:
    """Passes over a loader. Each is collective at its first batch, where the ranks compare their indices."""

    def __init__(self, trial: RankContext, source: DataLoader, *, shards: int, train: bool) -> None:
        check_loader(source)
        self.source, self.shards, self.train = source, shards, train
        self.draws: list[list[int]] = []
        """For each pass so far, its epoch and how often the sampler was asked."""
        self._trial = trial
        per_rank = shards // trial.world_size
        self._own = range(trial.rank * per_rank, (trial.rank + 1) * per_rank)
        self._sampler = _RequestSampler()
        self._loader = DataLoader(
            _Fetcher(source),
            sampler=self._sampler,
            batch_size=None,
            collate_fn=_same,
            num_workers=source.num_workers,
            pin_memory=source.pin_memory,
            timeout=source.timeout,
            worker_init_fn=partial(_start_worker, source.dataset, source.worker_init_fn),
            multiprocessing_context=source.multiprocessing_context,
            generator=torch.Generator(torch.get_default_device()).manual_seed(trial.seed),
            prefetch_factor=source.prefetch_factor,
            persistent_workers=source.persistent_workers,
        )

    def global_batches(self, epoch: int, *, whole: bool = False) -> Iterator[GlobalBatch]:
        """One pass. With `whole`, batches are dealt to the shards in turn instead of being cut."""
        self._sampler.requests = self._requests(epoch, whole)
        for batch in self._loader:
            self._trial.processed["samples" if self.train else "evaluated"] += sum(
                micro_batch.size for micro_batch in batch.micro_batches
            )
            yield batch

    def replay(self, draws: list[list[int]]) -> None:
        """On resume, repeat the earlier draws from the sampler, so that its own generator reaches the same state."""
        for epoch, count in draws:
            for _ in itertools.islice(self._draw(epoch), count):
                pass

    def _stream(self, epoch: int) -> tuple[int | str, ...]:
        return self._trial.seed, "train" if self.train else "evaluate", epoch

    def _draw(self, epoch: int) -> Iterator[Sequence[Any]]:
        source = self.source
        for sampler in samplers(source):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        if source.generator is not None and not (source.persistent_workers and self.draws):
            # A DataLoader takes its workers' seed from the generator that it shares with its sampler.
            torch.empty((), dtype=torch.int64, device=source.generator.device).random_(generator=source.generator)
        self.draws.append(record := [epoch, 0])
        batches = index_batches(source)
        for number in itertools.count():
            with seeded(*self._stream(epoch), "order", number):
                indices = next(batches, None)
            record[1] += 1
            if indices is None:
                return
            yield indices

    def _requests(self, epoch: int, whole: bool) -> Iterator[_FetchRequest]:
        full = self.source.batch_size or 0
        for number, indices in enumerate(self._draw(epoch)):
            if number == 0:
                self._compare(indices)
            full = max(full, len(indices))
            if whole:
                ranges = [range(len(indices) * (shard == number % self.shards)) for shard in range(self.shards)]
            elif self.train and self._trial._helper_state.has_batch_norm and len(indices) < 2 * self.shards <= full:
                # Batch norm cannot train on one sample, so a short batch goes to fewer shards.
                used = max(len(indices) // 2, 1)
                ranges = [*cut(len(indices), used, 0), *[range(0)] * (self.shards - used)]
            else:
                ranges = cut(len(indices), self.shards, epoch + number)
            cuts = [(shard, ranges[shard]) for shard in self._own if ranges[shard]]
            dummy_batch = self.train and not cuts
            if dummy_batch:
                cuts = [(self._own[0], max(ranges, key=len))]
            yield _FetchRequest(self._stream(epoch), number, indices, cuts, dummy_batch, frozenset(map(len, ranges)))

    def _compare(self, indices: Sequence[Any]) -> None:
        try:
            checksum = zlib.crc32(repr([int(index) for index in indices]).encode())
        except (TypeError, ValueError, RuntimeError):  # The keys are not integers, and their repr may differ by rank.
            checksum = len(indices)
        if len(self._trial.gather(checksum + (len(self.source) << 32)).unique()) > 1:
            raise InputError(
                "The loader's sampler gave the ranks different batches. Give every rank the same loader, and seed a "
                "sampler's own generator with trial.seed: tftexp divides each batch among the ranks."
            )


class _RequestSampler:
    """The inner loader's sampler, whose content is replaced for each pass while the workers stay."""

    requests: Iterator[_FetchRequest]

    def __iter__(self) -> Iterator[_FetchRequest]:
        return self.requests


class _Fetcher(Dataset):
    """Loads and collates this rank's micro-batches of one batch, in a worker or in the rank itself."""

    def __init__(self, source: DataLoader) -> None:
        self.dataset: Any = source.dataset
        self.collate = source.collate_fn
        self.takes_lists = source.batch_sampler is None
        inner = self.dataset
        while type(inner) is Subset:
            inner = inner.dataset
        self.vectorised = bool(getattr(inner, "__getitems__", None))
        self.may_draw = type(inner) is not TensorDataset

    def __getitem__(self, request: _FetchRequest) -> GlobalBatch:
        micro_batches = []
        for shard, positions in request.cuts:
            indices = request.indices[positions.start : positions.stop]
            with seeded(*request.stream, request.number, "part", positions.start):
                if self.takes_lists:
                    samples = self.dataset[indices]
                elif self.vectorised:
                    samples = self.dataset.__getitems__(indices)
                else:
                    samples = []
                    for position, index in zip(positions, indices, strict=True):
                        if self.may_draw:  # Random lengths and crops follow the place in the global batch.
                            reseed(*request.stream, request.number, "sample", position)
                        samples.append(self.dataset[index])
                micro_batches.append(
                    MicroBatch(shard, 0 if request.dummy_batch else len(positions), self.collate(samples))
                )
        return GlobalBatch(request.number, len(request.indices), micro_batches, request.sizes)


def _same(batch: Any) -> Any:
    return batch


def _start_worker(dataset: Dataset, user_init: Callable[[int], None] | None, worker: int) -> None:
    # Users' code reaches its dataset through the worker's info, which is frozen and would name the fetcher.
    object.__setattr__(get_worker_info(), "dataset", dataset)
    if user_init is not None:
        user_init(worker)
