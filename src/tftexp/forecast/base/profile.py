"""Statistics of the history before each window's origin: its level, its scales and the linear forecast's regressors.

They are computed over a span that depends on the season and the horizon, but not on the context length. So every window
is on its own scale, and a series that the model has never seen needs no fitted scaler. Saved models depend on every
constant here; see `Schema.recipe`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.base.theta import theta_forecast

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_SEASON_DECAY = 0.7
"""In the seasonal profile, each season has this share of the weight of the one after it."""
_MIN_RECENT_STEPS = 12
"""The deviation from the level is measured over two seasons, or over this many steps if that is more."""
_ASSUMED_CHANGE = 0.05
"""As a share of the level: the change over one season that is assumed when no two observations are a season apart."""
_SCALE_FLOOR = 1e-6
"""As a share of the largest value. It keeps both scales above zero on a flat stretch."""
_SEASONAL_SHARE, _NON_SEASONAL_SHARE = 0.02, 0.5
"""How much of the input scale is added to the output scale. Without a season, the seasonal change is that of one step,
which understates the error over a whole horizon."""
_GROWTH_LIMIT = 5
"""In output scales: the largest level to which growth is taken to be proportional."""


@dataclass(frozen=True)
class WindowStats:
    """Statistics of n windows. The first three have the shape [n, 1]."""

    level: np.ndarray
    """The mean of the last season."""
    input_scale: np.ndarray
    """The typical distance of the series from its level: the unit of a network's inputs."""
    output_scale: np.ndarray
    """The typical error of a seasonal forecast: the unit of a network's output. Zero only if the past is all zeros."""
    seasonal_profile: np.ndarray
    """[n, season]: a typical season at the current level. Column 0 is the origin's place in the season."""
    regressors: dict[str, np.ndarray]
    """Each is [n, horizon] or [n, 1]. Their weighted sum corrects the profile. Weights are stored in this order."""

    def stacked_regressors(self) -> np.ndarray:
        """[n, horizon, k]"""
        return np.stack(np.broadcast_arrays(*self.regressors.values()), axis=-1)

    def seasonal(self, steps: np.ndarray) -> np.ndarray:
        """The profile at these distances from the origin."""
        return self.seasonal_profile[:, steps % self.seasonal_profile.shape[1]]


def observe(panel: Panel, series: np.ndarray, steps: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The target at `steps[n, t]` of `series[n]`; NaN before the series starts and from `ends[n]` on."""
    inside = (steps >= 0) & (steps < ends[:, None])
    return np.where(inside, panel.target[panel.offsets[series][:, None] + np.where(inside, steps, 0)], np.nan)


def summarise_values(
    raw: np.ndarray, by_season: np.ndarray, horizon: int, estimate_change: Callable[..., np.ndarray] | None = None
) -> WindowStats:
    """`raw[window, step]` has whole seasons, with NaN for gaps. `by_season[window, season, step]` has them filled."""
    _, seasons, season = by_season.shape
    filled, levels = by_season.reshape(raw.shape), by_season.mean(axis=2)
    level = levels[:, -1:]

    decay = _SEASON_DECAY ** np.arange(seasons)[::-1]
    shape = (by_season * decay[:, None]).sum(axis=1) / decay.sum()
    shape_level = shape.mean(axis=1, keepdims=True)
    # The seasonal swing of a quantity grows with its level. That of a signed value, such as a temperature, does not.
    grows = (filled.min(axis=1, keepdims=True) >= 0) & (shape_level > 0)
    profile = np.where(grows, shape * (level / np.where(grows, shape_level, 1)), shape - shape_level + level)

    deviation = np.abs(filled[:, -max(2 * season, _MIN_RECENT_STEPS) :] - level).mean(axis=1, keepdims=True)
    half = seasons // 2 * season
    assumed_change = deviation + _ASSUMED_CHANGE * np.abs(level)
    changes = np.abs(raw[:, season - half :] - raw[:, -half:-season])
    change = estimate_change(changes, level, assumed_change) if estimate_change else _mean(changes, assumed_change)
    input_scale = deviation + change + _SCALE_FLOOR * np.abs(filled).max(axis=1, keepdims=True)
    output_scale = 2 * change + (_SEASONAL_SHARE if season > 1 else _NON_SEASONAL_SHARE) * input_scale

    ahead, recent = np.arange(horizon), np.arange(-max(3, season // 4), 0)
    expected = profile[:, ahead % season]
    first, second, third = (by_season[:, back, ahead % season] for back in (-1, -2, -3))
    regressors = {
        "Theta forecast": theta_forecast(filled, ~np.isnan(raw), season, horizon) - expected,
        "last season": first - expected,
        "median of three seasons": np.clip(third, np.minimum(first, second), np.maximum(first, second)) - expected,
        "level without season": level - expected,
        "recent residual": (filled[:, recent] - profile[:, recent % season]).mean(axis=1, keepdims=True),
        "last value": filled[:, -1:] - level,
        "trend over one season": level - levels[:, -2:-1],
        "long-run mean": filled[:, -half:].mean(axis=1, keepdims=True) - level,
        # Growth that all series share. Without these two, each series' own trend would be extrapolated too far.
        "constant growth": output_scale,
        "proportional growth": np.clip(level, -_GROWTH_LIMIT * output_scale, _GROWTH_LIMIT * output_scale)
        / _GROWTH_LIMIT,
    }
    return WindowStats(level, input_scale, output_scale, profile, regressors)


def nan_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """As `np.nanmean`, but with no warning where there is no value."""
    missing = np.isnan(values)
    counts = values.shape[axis] - missing.sum(axis=axis)
    return np.where(missing, 0, values).sum(axis=axis) / np.where(counts > 0, counts, np.nan)


def fill_seasons(by_season: np.ndarray, shape: np.ndarray | None = None) -> np.ndarray:
    """Fill a gap from the same place in the latest earlier season, else the first later one, else with the mean.

    That mean follows `shape[window, step]`, the usual season as multiples of its level.
    """
    seen = ~np.isnan(by_season)
    if seen.all():
        return by_season
    latest = np.maximum.accumulate(np.where(seen, np.arange(seen.shape[1])[:, None], -1), axis=1)
    filled = np.take_along_axis(by_season, np.where(latest < 0, seen.argmax(axis=1)[:, None], latest), axis=1)
    shapes = 1.0 if shape is None else shape[:, None]
    return np.where(np.isnan(filled), shapes * np.nanmean(by_season / shapes, axis=(1, 2), keepdims=True), filled)


def _mean(values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Row means without the NaNs, and `otherwise` for a row that has nothing else."""
    count = (~np.isnan(values)).sum(axis=1, keepdims=True)
    return np.where(count > 0, np.nansum(values, axis=1, keepdims=True) / np.maximum(count, 1), otherwise)
