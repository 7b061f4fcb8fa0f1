"""A user's DataLoader as a series of global batches, of which each rank loads only its own shards.

Every rank runs the user's sampler in full. That is cheap, and it is the only way to honour any sampler.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, get_worker_info

from tftexp.errors import InputError
from tftexp.rank.loaders import check_loader, index_batches, samplers
from tftexp.rank.seeding import reseed, seeded

if TYPE_CHECKING:
    from tftexp.rank.trial import Trial


class Part(NamedTuple):
    shard: int
    size: int
    """Samples that count: 0 for a stand-in."""
    batch: Any


class Step(NamedTuple):
    """What one rank holds of one global batch."""

    number: int
    size: int
    """Of the global batch."""
    parts: list[Part]
    """Those that are not empty. In training there is always one: failing a real one, a stand-in."""


class _Order(NamedTuple):
    stream: tuple[int | str, ...]
    number: int
    indices: Sequence[Any]
    cuts: list[tuple[int, range]]
    stand_in: bool


def cut(size: int, shards: int, turn: int) -> list[range]:
    """The positions in a batch that each shard takes. The odd samples go round with `turn`, so that all ranks work."""
    base, odd = divmod(size, shards)
    sizes = [base + ((shard - turn * odd) % shards < odd) for shard in range(shards)]
    return [range(end - length, end) for length, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


class Batches:
    """Passes over a loader. Each is collective at its first batch, where the ranks compare their orders."""

    def __init__(self, trial: Trial, source: DataLoader, *, shards: int, train: bool) -> None:
        check_loader(source)
        self.source, self.shards, self.train = source, shards, train
        self.draws: list[list[int]] = []
        """For each pass so far, its epoch and how often the sampler was asked."""
        self._trial = trial
        per_rank = shards // trial.world_size
        self._own = range(trial.rank * per_rank, (trial.rank + 1) * per_rank)
        self._plan = _Plan()
        self._loader = DataLoader(
            _Fetcher(source),
            sampler=self._plan,
            batch_size=None,
            collate_fn=_same,
            num_workers=source.num_workers,
            pin_memory=source.pin_memory,
            timeout=source.timeout,
            worker_init_fn=partial(_start_worker, source.dataset, source.worker_init_fn),
            multiprocessing_context=source.multiprocessing_context,
            generator=torch.Generator().manual_seed(trial.seed),
            prefetch_factor=source.prefetch_factor,
            persistent_workers=source.persistent_workers,
        )

    def steps(self, epoch: int, *, whole: bool = False) -> Iterator[Step]:
        """One pass. With `whole`, batches are dealt to the shards in turn instead of being cut."""
        self._plan.orders = self._orders(epoch, whole)
        for step in self._loader:
            self._trial.processed["samples" if self.train else "evaluated"] += sum(part.size for part in step.parts)
            yield step

    def replay(self, draws: list[list[int]]) -> None:
        """Ask the sampler what an earlier process asked, which brings any generator of its own to the same state."""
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
            torch.empty((), dtype=torch.int64).random_(generator=source.generator)
        self.draws.append(record := [epoch, 0])
        batches = index_batches(source)
        for number in itertools.count():
            with seeded(*self._stream(epoch), "order", number):
                indices = next(batches, None)
            record[1] += 1
            if indices is None:
                return
            yield indices

    def _orders(self, epoch: int, whole: bool) -> Iterator[_Order]:
        for number, indices in enumerate(self._draw(epoch)):
            if number == 0:
                self._compare(indices)
            if whole:
                ranges = [range(len(indices) * (shard == number % self.shards)) for shard in range(self.shards)]
            else:
                ranges = cut(len(indices), self.shards, epoch + number)
            cuts = [(shard, ranges[shard]) for shard in self._own if ranges[shard]]
            stand_in = self.train and not cuts
            if stand_in:
                cuts = [(self._own[0], max(ranges, key=len))]
            yield _Order(self._stream(epoch), number, indices, cuts, stand_in)

    def _compare(self, indices: Sequence[Any]) -> None:
        try:
            checksum = zlib.crc32(repr([int(index) for index in indices]).encode())
        except (TypeError, ValueError, RuntimeError):  # Keys of the user's own kind need not print alike.
            checksum = len(indices)
        if len(self._trial.gather(checksum).unique()) > 1:
            raise InputError(
                "The loader's sampler gave the ranks different batches. Give every rank the same loader, and seed a "
                "sampler's own generator with trial.seed: tftexp divides each batch among the ranks."
            )


class _Plan:
    """The inner loader's sampler, whose content is replaced for each pass while the workers stay."""

    orders: Iterator[_Order]

    def __iter__(self) -> Iterator[_Order]:
        return self.orders


class _Fetcher(Dataset):
    """Loads and collates this rank's parts of one batch, in a worker or in the rank itself."""

    def __init__(self, source: DataLoader) -> None:
        self.dataset: Any = source.dataset
        self.collate = source.collate_fn
        self.takes_lists = source.batch_sampler is None
        inner = self.dataset
        while type(inner) is Subset:
            inner = inner.dataset
        self.vectorised = bool(getattr(inner, "__getitems__", None))
        self.may_draw = type(inner) is not TensorDataset

    def __getitem__(self, order: _Order) -> Step:
        parts = []
        for shard, positions in order.cuts:
            indices = order.indices[positions.start : positions.stop]
            with seeded(*order.stream, order.number, "part", positions.start):
                if self.takes_lists:
                    samples = self.dataset[indices]
                elif self.vectorised:
                    samples = self.dataset.__getitems__(indices)
                else:
                    samples = []
                    for position, index in zip(positions, indices, strict=True):
                        if self.may_draw:  # Random lengths and crops follow the place in the global batch.
                            reseed(*order.stream, order.number, "sample", position)
                        samples.append(self.dataset[index])
                parts.append(Part(shard, 0 if order.stand_in else len(positions), self.collate(samples)))
        return Step(order.number, len(order.indices), parts)


def _same(step: Any) -> Any:
    return step


def _start_worker(dataset: Dataset, user_init: Callable[[int], None] | None, worker: int) -> None:
    # Users' code reaches its dataset through the worker's info, which is frozen and would name the fetcher.
    object.__setattr__(get_worker_info(), "dataset", dataset)
    if user_init is not None:
        user_init(worker)
