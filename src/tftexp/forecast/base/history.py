"""Each window's history as it would have been without the covariates' effects, on the origin's local clock."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.base.effects import EffectRules, Effects
from tftexp.forecast.data.panel import observe
from tftexp.forecast.windows.cycles import clock_offsets

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass(frozen=True)
class History:
    """The target is `factor * adjusted + offset`. Arrays of the steps before the origin and after it have both."""

    adjusted: np.ndarray
    """[window, length]; NaN where the target was not observed, or had to be zero."""
    factor: np.ndarray
    """[window, length + horizon]; 0 where the target has to be zero."""
    offset: np.ndarray
    """[window, length + horizon]"""
    clock: np.ndarray | None
    """int[window, length + horizon]: how many steps the clock shows more than it would if it never changed."""

    def by_clock(self) -> np.ndarray:
        """`adjusted`, with values that are whole days before the origin also at its time of day."""
        if self.clock is None:
            return self.adjusted
        length = self.adjusted.shape[1]
        return np.take_along_axis(self.adjusted, (np.arange(length) - self.clock[:, :length]).clip(0, length - 1), 1)


def read_history(
    panel: Panel,
    series: np.ndarray,
    origins: np.ndarray,
    length: int,
    *,
    effects: Effects | None,
    rules: EffectRules,
    recent: int,
    firsts: np.ndarray,
    known_ends: np.ndarray,
) -> History:
    """No target before `firsts` is read, and no covariate from `known_ends` on.

    Effects are measured from their mean over the `recent` steps, so the adjusted values keep their usual size.
    """
    steps = origins[:, None] + np.arange(-length, panel.schema.horizon)
    values = np.where(steps[:, :length] >= firsts[:, None], observe(panel, series, steps[:, :length], origins), np.nan)
    clock = clock_offsets(panel, series, steps)
    clock = None if clock is None else clock - clock[:, [length]]
    if effects is None:
        return History(values, np.ones(steps.shape), np.zeros(steps.shape), clock)

    known = (steps >= firsts[:, None]) & (steps < known_ends[:, None])
    effect, closed = effects.estimate(rules, panel, series, steps, known, values)
    values = np.where(closed[:, :length], np.nan, values)
    # Older steps count a little, so that there is a mean even after a long gap.
    weights = ~np.isnan(values) * np.where(np.arange(-length, 0) >= -recent, 1, 1e-6)
    usual = (effect[:, :length] * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-300)
    effect = np.where(known & weights.any(axis=1, keepdims=True), effect - usual[:, None], 0)
    if effects.multiplicative:
        factor, offset = np.exp(effect.clip(-rules.most_log_factor, rules.most_log_factor)), np.zeros(steps.shape)
    else:
        factor, offset = np.ones(steps.shape), effect
    adjusted = (values - offset[:, :length]) / factor[:, :length]
    return History(adjusted, np.where(closed, 0, factor), np.where(closed, 0, offset), clock)
