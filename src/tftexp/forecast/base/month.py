"""What a daily series does on a fixed day of the month, such as a pay day or the last day."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tftexp.forecast.base.contract import Lookback

_WEEK = 7


@dataclass
class Month:
    months: int = 12
    """How many earlier months are read. 0 switches this off."""
    least_months: int = 4
    """A day must have been seen this often."""
    exceptions: float = 0.2
    """The share of the months that may disagree."""

    def deviation(self, windows: Lookback, values: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """[window, horizon]: the deviation on which earlier months agree, counting days from their start or their end.

        `values[window, step]` ends at the origin. A day deviates by as much as it lies outside the same weekdays
        before and after it.
        """
        panel, series, origins, *_ = windows
        length, points = values.shape[1], (panel.starts[series] + origins)[:, None] + np.arange(panel.schema.horizon)
        distinct, places = np.unique(points, return_inverse=True)
        days = panel.schema.timeline.times(distinct).tz_localize(None).to_numpy().astype("M8[D]")[:, None]
        months = days.astype("M8[M]") - np.arange(self.months + 1)
        firsts, ends = months.astype("M8[D]"), (months + 1).astype("M8[D]")
        padded = np.pad(values, ((0, 0), (_WEEK, _WEEK + 1)), constant_values=np.nan)
        deviations = padded[:, _WEEK:].copy()
        before, after = padded[:, :length], padded[:, 2 * _WEEK : -1]
        deviations[:, :length] -= np.clip(values, np.fmin(before, after), np.fmax(before, after))

        agreed = []
        for same_day in (firsts + (days - firsts[:, :1]), ends - (ends[:, :1] - days)):
            back = np.where((same_day >= firsts) & (same_day < ends), (days - same_day).astype(np.int64), 0)[:, 1:]
            steps = (length + np.arange(points.shape[1]))[:, None] - back[places.reshape(points.shape)]
            steps = np.where((steps >= 0) & (steps < length), steps, length)
            earlier = np.sort(deviations[np.arange(len(values))[:, None, None], steps], axis=-1)
            count = (~np.isnan(earlier)).sum(axis=-1, keepdims=True)
            skipped = (self.exceptions * count).astype(np.int64)
            low, middle, high = (
                np.take_along_axis(earlier, place, axis=-1)[..., 0]
                for place in (skipped, count // 2, count - 1 - skipped)
            )
            sure = np.where(count[..., 0] >= self.least_months, np.maximum(low, 0) + np.minimum(high, 0), 0)
            agreed.append(np.nan_to_num(middle * (sure / np.maximum(np.hypot(sure, scale), 1e-300)) ** 2))
        return np.where(np.abs(agreed[0]) >= np.abs(agreed[1]), *agreed)
