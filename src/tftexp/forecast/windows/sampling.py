"""Which windows a model trains on, and in which order. Both depend on the data and the seed alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.windows.cycles import CycleRules

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_SAMPLE_POINTS, _SAMPLE_WINDOWS = 50_000, (32, 4096)
"""`whole_windows` gives about this many points, within these numbers of windows."""


class WindowSampler:
    """Draws `count` windows an epoch, with replacement, whose origins lie before `ends[series]`.

    A window is identified by the panel row of its origin. One whose horizon runs past the end is trained on up to
    there, so the latest steps are used too. As a loader's sampler it yields `epoch * count + place in the draw`.
    """

    def __init__(self, panel: Panel, ends: np.ndarray, count: int, seed: int, repeat: bool = False) -> None:
        """With `repeat`, every epoch has the same windows."""
        self._count, self._seed, self._repeat, self._epoch = count, seed, repeat, 0
        first, self._origin_counts = origin_range(panel, ends)
        self._first_row = panel.offsets[:-1] + first

        # MASE counts every series alike and WQL counts it by its size, so half of the draws follow each. A series much
        # shorter than the others would be memorised at that rate, and is drawn less often.
        share = np.minimum(self._origin_counts, np.median(self._origin_counts[self._origin_counts > 0]))
        sized = share * np.array([np.nanmean(np.abs(panel.history(s)[: max(end, 1)])) for s, end in enumerate(ends)])
        probabilities = share / share.sum() + (sized / sized.sum() if sized.any() else 0)
        self._probabilities = probabilities / probabilities.sum()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._epoch * self._count, (self._epoch + 1) * self._count))

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def draw(self, epoch: int = 0) -> np.ndarray:
        random = np.random.default_rng([self._seed % 2**63, 0 if self._repeat else epoch])
        series = random.choice(len(self._probabilities), self._count, p=self._probabilities)
        return self._first_row[series] + random.integers(self._origin_counts[series])


def origin_range(panel: Panel, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each series' first training origin, one season after its start if possible, and its number of origins."""
    first = np.clip(ends // 2, 1, max(CycleRules().of(panel.schema).short, 4))
    return first, np.maximum(ends - first, 0)


def whole_windows(panel: Panel, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A fixed sample of series and origins whose horizons end by `ends[series]`, so that nothing later is read."""
    horizon = panel.schema.horizon
    first = np.minimum(origin_range(panel, ends)[0], np.maximum(ends - horizon, 1))
    counts = np.maximum(ends - horizon + 1 - first, 0)
    size = min(int(counts.sum()), int(np.clip(_SAMPLE_POINTS // horizon, *_SAMPLE_WINDOWS)))
    drawn = np.sort(np.random.default_rng(0).choice(counts.sum(), size, replace=False))
    series = np.searchsorted(np.cumsum(counts), drawn, side="right")
    return series, first[series] + drawn - (np.cumsum(counts) - counts)[series]


def cut_histories(panel: Panel, series: np.ndarray, origins: np.ndarray, cut_share: float, longest: int) -> np.ndarray:
    """The first step that each training window may read. A few get a short history, as a new series would have."""
    # A multiplicative hash: a window is cut alike in any batch and on any rank.
    share = (panel.offsets[series] + origins) * 0.6180339887498949 % 1 / (cut_share or 1e-300)
    firsts = np.maximum(origins - (longest ** np.minimum(share, 1)).astype(np.int64), 0)
    last_seen = ~np.isnan(panel.target[panel.offsets[series] + np.maximum(origins - 1, 0)])
    return np.where((share < 1) & last_seen, firsts, 0)


def locate(panel: Panel, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The series of each panel row, and its step within that series."""
    series = np.searchsorted(panel.offsets, rows, side="right") - 1
    return series, rows - panel.offsets[series]


def evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` of the indices below `count`, evenly spaced."""
    return np.unique(np.linspace(0, count - 1, most if count else 0).astype(np.int64))
