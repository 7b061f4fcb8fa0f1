"""Which windows a model trains on, and in which order. Both depend on the data and the seed alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tftexp.data.panel import Panel


class WindowSampler:
    """Draws `count` windows an epoch, with replacement, whose origins lie before `ends[series]`.

    A window is named by the panel row of its origin. One whose horizon runs past the end is trained on up to there,
    so the latest steps are used as well. As a loader's sampler it yields `epoch * count + place in the draw`.
    """

    def __init__(self, panel: Panel, ends: np.ndarray, count: int, seed: int) -> None:
        self._count, self._seed, self._epoch = count, seed, 0
        first, self._choices = origin_range(panel, ends)
        self._first_row = panel.offsets[:-1] + first

        # MASE counts every series alike and WQL counts it by its size, so half of the draws follow each. A series much
        # shorter than the others would be memorised at that rate, and is drawn less often.
        share = np.minimum(self._choices, np.median(self._choices[self._choices > 0]))
        sized = share * np.array([np.nanmean(np.abs(panel.history(s)[:end])) for s, end in enumerate(ends)])
        chances = share / share.sum() + (sized / sized.sum() if sized.any() else 0)
        self._chances = chances / chances.sum()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._epoch * self._count, (self._epoch + 1) * self._count))

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def draw(self, epoch: int = 0) -> np.ndarray:
        random = np.random.default_rng([self._seed % 2**63, epoch])
        series = random.choice(len(self._chances), self._count, p=self._chances)
        return self._first_row[series] + random.integers(self._choices[series])


def origin_range(panel: Panel, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each series' first training origin, a season in where it is long enough, and its number of origins."""
    first = np.clip(ends // 2, 1, max(panel.schema.season, 4))
    return first, np.maximum(ends - first, 0)


def locate(panel: Panel, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The series of each panel row, and its step within that series."""
    series = np.searchsorted(panel.offsets, rows, side="right") - 1
    return series, rows - panel.offsets[series]
