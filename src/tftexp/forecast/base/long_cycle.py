"""What happened at the same point of earlier years, or for sub-daily data of earlier weeks."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.base.profile import nan_mean
from tftexp.forecast.windows.cycles import Cycles

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass
class LongCycle:
    learnt_share: float = 0.7
    """Its weights are fitted if the cycle is at most this share of a typical series."""
    most_growth: float = 2.0
    """An earlier cycle's deviations are scaled to today's level by at most this factor."""
    repeatability: float = 0.25
    """The share of a deviation that is assumed to come again, until two cycles can be compared."""
    repeatability_weight: float = 0.5
    """That assumption counts as this share of the reference steps."""
    soft_threshold: float = 1.0
    """The clear part of a deviation d is d times d² / (d² + t²), with t in output scales."""
    confirmed_share: float = 1.0
    """How much of a clear deviation is expected again if two cycles show it."""
    unconfirmed_share: float = 0.2
    """The same if only one cycle shows it."""
    yearly_days: list[int] = field(default_factory=list)
    """The first and last day of a part of the year whose events are known to be yearly. There one cycle confirms."""
    deviation_share: float = 0.3
    """The share of a clear deviation that is added to the scale of its step."""
    reference_share: float = 0.5
    """While the weights are not fitted, the forecast moves this far towards a plain recent profile."""

    def regressors(
        self, values: np.ndarray, cycles: Cycles, expected: np.ndarray, scale: np.ndarray, yearly: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each is [window, horizon], and 0 where the history `values[window, step]` is too short to tell.

        A deviation is a value's distance from the seasonal profile of the steps before that cycle's origin.
        """
        count, length, ahead = *values.shape, np.arange(expected.shape[1])

        def profile_before(end: int) -> np.ndarray:
            return nan_mean(values[:, end - cycles.reference : end].reshape(count, -1, cycles.short), axis=1)

        now, deviations = profile_before(length), []
        level = nan_mean(now, axis=1)[:, None]
        for cycle in range(1, cycles.repeats + 1):
            origin = length - cycle * cycles.long
            then = profile_before(origin)
            old_level = nan_mean(then, axis=1)[:, None]
            positive = (np.fmin.reduce(values, axis=1, keepdims=True) >= 0) & (old_level > 0) & (level > 0)
            growth = np.where(positive, level / np.where(positive, old_level, 1), 1).clip(
                1 / self.most_growth, self.most_growth
            )
            deviations.append(growth * (values[:, origin + ahead % cycles.long] - then[:, ahead % cycles.short]))
        found = np.stack(deviations)
        mean = nan_mean(found, axis=0)
        # The part on which all cycles agree. Noise and one-off events mostly cancel in it.
        agreed = np.nan_to_num(np.maximum(np.fmin.reduce(found), 0) + np.minimum(np.fmax.reduce(found), 0))
        by_cycle = values[:, -cycles.repeats * cycles.long :].reshape(count, cycles.repeats, cycles.long)
        means = nan_mean(by_cycle, axis=2)[..., None]
        long_profile = nan_mean((by_cycle - means)[..., ahead % cycles.long], axis=1) + means[:, -1]
        width = max(cycles.short // 2, 1)
        padded = np.pad(mean, ((0, 0), (width, width)), constant_values=np.nan)
        smooth = nan_mean(np.lib.stride_tricks.sliding_window_view(padded, 2 * width + 1, axis=1), axis=2)
        clear = agreed * (agreed / np.maximum(np.hypot(agreed, self.soft_threshold * scale), 1e-300)) ** 2
        confirmed = yearly | ((~np.isnan(found)).sum(axis=0) > 1)
        shares = np.where(confirmed, self.confirmed_share, self.unconfirmed_share)
        repeats = self._repeatability(values, cycles, scale)
        return {
            "likely deviation": repeats * np.nan_to_num(mean) + shares * (1 - repeats) * clear,
            "deviation on yearly days": yearly * np.nan_to_num(mean),
            "clear deviation": clear,
            "mean deviation": np.nan_to_num(mean),
            "smooth deviation": np.nan_to_num(smooth),
            "reference profile": np.where(np.isnan(mean), 0, np.nan_to_num(now[:, ahead % cycles.short] - expected)),
            "long profile": np.nan_to_num(long_profile - expected),
            "last long cycle": np.nan_to_num(values[:, length - cycles.long + ahead % cycles.long] - expected),
        }

    def is_yearly(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """bool[window, horizon]; where `yearly_days` holds."""
        timeline, steps = panel.schema.timeline, origins[:, None] + np.arange(panel.schema.horizon)
        if timeline.days < 1 or not self.yearly_days:
            return np.zeros(steps.shape, bool)
        dates = timeline.instants(panel.starts[series, None] + steps).astype("M8[us]")
        days = (dates - dates.astype("M8[Y]")) // np.timedelta64(1, "D")
        first, last = self.yearly_days
        return (days + 1 - first) % 366 <= (last - first) % 366

    def _repeatability(self, values: np.ndarray, cycles: Cycles, scale: np.ndarray) -> np.ndarray:
        """[window, 1]: the share of the ordinary changes of one long cycle that came again in the last one."""
        lag, long = cycles.reference, cycles.long
        changes = values[:, -2 * long :] - values[:, -2 * long - lag : -lag]
        changes = (changes / np.where(scale > 0, scale, np.inf)).clip(-1, 1)
        products = changes[:, long:] * changes[:, :long]
        squares = np.where(np.isnan(products), 0, changes[:, :long] ** 2).sum(axis=1, keepdims=True)
        prior = self.repeatability_weight * cycles.reference
        return ((np.nansum(products, axis=1, keepdims=True) + prior * self.repeatability) / (squares + prior)).clip(
            0, 1
        )
