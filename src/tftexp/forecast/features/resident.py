"""Training windows that stay on the GPU, for a fit that draws each of them more than once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from tftexp.forecast.features.batches import Batch, Windows
from tftexp.forecast.windows.sampling import WindowSampler

_WINDOWS_PER_CALL = 1024


class ResidentWindows:
    """A dataset whose indices are those that `sampler` yields. A batch is cut on the device, with no upload."""

    def __init__(self, windows: Windows, sampler: WindowSampler, device: torch.device) -> None:
        self._sampler, self._device, self._rows = sampler, device, sampler.rows()
        self._all = Batch(
            *(one.new_empty(len(self._rows), *one.shape[1:], device=device) for one in windows[self._rows[0]])
        )
        for first in range(0, len(self._rows), _WINDOWS_PER_CALL):
            part = slice(first, first + _WINDOWS_PER_CALL)
            for whole, made in zip(self._all, windows.__getitems__(self._rows[part].tolist()), strict=True):
                whole[part].copy_(made, non_blocking=True)
        self._epoch, self._places = -1, torch.empty(0)

    @staticmethod
    def bytes_needed(windows: Windows, sampler: WindowSampler) -> int:
        rows = sampler.rows()
        return len(rows) * sum(tensor.nbytes for tensor in windows[rows[0]])

    def __len__(self) -> int:
        return len(self._sampler)

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])

    def __getitems__(self, indices: Sequence[int]) -> Batch:
        epoch, first = divmod(indices[0], len(self._sampler))
        if epoch != self._epoch:
            places = torch.from_numpy(np.searchsorted(self._rows, self._sampler.draw(epoch)))
            self._epoch, self._places = epoch, places.to(self._device, non_blocking=True)
        places = self._places[first : first + len(indices)]
        return Batch(*(tensor.index_select(0, places) for tensor in self._all))
