"""Datasets that save time: training batches are made several at once, and validation batches only once."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import torch

from tftexp.forecast.features.batches import Batch, Windows
from tftexp.forecast.windows.sampling import WindowSampler

_STEPS_PER_CALL = 60_000
_KEPT_BYTES = 200_000_000
_CPU = torch.device("cpu")


class KeptWindows:
    """Remembers each batch on the device, as far as memory allows."""

    def __init__(self, windows: Windows, device: torch.device = _CPU) -> None:
        self._windows, self._device, self._bytes = windows, device, 0
        self._kept: dict[tuple[int, ...], Batch] = {}

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, row: int) -> Batch:
        return self.__getitems__([row])

    def __getitems__(self, rows: Sequence[int]) -> Batch:
        batch = self._kept.get(tuple(rows))
        if batch is None:
            batch = _on(self._device, self._windows.__getitems__(rows))
            self._bytes += sum(tensor.nbytes for tensor in batch)
            if self._bytes <= _KEPT_BYTES:
                self._kept[tuple(rows)] = batch
        # A user's network may change its input in place.
        return Batch(*(tensor.clone() for tensor in batch))


class PrefetchedWindows:
    """A dataset whose indices are those that `sampler` yields.

    A rank usually gets the same slice of every global batch, so that slice of the next batches is made and uploaded
    in advance.
    """

    def __init__(self, windows: Windows, sampler: WindowSampler, batch_size: int, device: torch.device = _CPU) -> None:
        self._windows, self._count, self._batch_size = windows, len(sampler), batch_size
        self._draw = functools.lru_cache(1)(sampler.draw)
        self._ready: dict[tuple[int, int], Batch] = {}
        self._device, self._shifting = device, False

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])

    def __getitems__(self, indices: Sequence[int]) -> Batch:
        first, size = indices[0], len(indices)
        if (first, size) not in self._ready:
            # If the ranks do not divide the batch size, the slices move from step to step, and prefetching is wasted.
            self._shifting |= any(start < first for start, _ in self._ready)
            self._ready = {key: batch for key, batch in self._ready.items() if key[0] > first}
            self._prefetch(
                first, size, 1 if self._shifting else max(1, _STEPS_PER_CALL // (size * self._windows.steps_read))
            )
        return self._ready.pop((first, size))

    def _prefetch(self, first: int, size: int, batches: int) -> None:
        epoch, place = divmod(first, self._count)
        starts = range(place, self._count, self._batch_size)[:batches]
        rows = self._draw(epoch)
        whole = self._windows.__getitems__(np.concatenate([rows[start : start + size] for start in starts]).tolist())
        for start, *parts in zip(starts, *(tensor.split(size) for tensor in _on(self._device, whole)), strict=True):
            self._ready[epoch * self._count + start, size] = Batch(*parts)


def _on(device: torch.device, batch: Batch) -> Batch:
    return Batch(*(tensor.to(device, non_blocking=True) for tensor in batch))
