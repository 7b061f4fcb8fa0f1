"""Statistics of the history before each window's origin: its level, its scales and the linear forecast's regressors.

They are computed over a span that depends on the season and the horizon, but not on the context length. So every window
is on its own scale, and a series that the model has never seen needs no fitted scaler. Saved models depend on every
constant here; see `models.base.VERSION`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.features.theta import theta_forecast

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.data.schema import Schema

_SEASON_DECAY = 0.7
"""In the seasonal profile, each season has this share of the weight of the one after it."""
_MIN_SEASONS, _MIN_SPAN = 8, 96
"""The history that is summarised has at least this many seasons and steps."""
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
    regressors: np.ndarray
    """[n, horizon, k]: their weighted sum corrects the profile. `summarise` names them, in their stored order."""

    def seasonal(self, steps: np.ndarray) -> np.ndarray:
        """The profile at these distances from the origin."""
        return self.seasonal_profile[:, steps % self.seasonal_profile.shape[1]]

    def linear_forecast(self, weights: np.ndarray) -> np.ndarray:
        """[n, horizon], given the weights [horizon, k] from `fit_linear_weights`."""
        return self.seasonal(np.arange(len(weights))) + (self.regressors * weights).sum(axis=-1)


def observe(panel: Panel, series: np.ndarray, steps: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The target at `steps[n, t]` of `series[n]`; NaN before the series starts and from `ends[n]` on."""
    inside = (steps >= 0) & (steps < ends[:, None])
    return np.where(inside, panel.target[panel.offsets[series][:, None] + np.where(inside, steps, 0)], np.nan)


def last_cycle(panel: Panel, series: np.ndarray, origins: np.ndarray, steps: np.ndarray, cycle: int) -> np.ndarray:
    """For each distance from the origin, the latest earlier value that is known there and whole cycles back."""
    earlier = np.where(steps < 0, steps - cycle, steps % cycle - cycle)
    return observe(panel, series, origins[:, None] + earlier, origins)


def long_cycle(schema: Schema) -> int | None:
    """The steps in a second, longer cycle: the week of hourly data, or the 52 weeks of daily and weekly data."""
    days = schema.timeline.days
    if not 0 < days <= 7:
        return None
    steps = round((7 if days < 1 else 364) / days)
    return steps if steps > schema.season else None


def span(schema: Schema) -> int:
    """The steps before an origin that `summarise` reads."""
    return schema.season * max(_MIN_SEASONS, math.ceil(max(_MIN_SPAN, 2 * schema.horizon) / schema.season))


def summarise(panel: Panel, series: np.ndarray, origins: np.ndarray) -> WindowStats:
    season, horizon = panel.schema.season, panel.schema.horizon
    seasons = span(panel.schema) // season
    raw = observe(panel, series, origins[:, None] + np.arange(-seasons * season, 0), origins)
    for row in np.flatnonzero(np.isnan(raw).all(axis=1)):
        earlier = panel.history(series[row])[: origins[row]]
        earlier = earlier[~np.isnan(earlier)]
        raw[row, -1] = earlier[-1] if len(earlier) else 0.0
    by_season = _fill(raw.reshape(len(raw), seasons, season))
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
    change = _mean(np.abs(raw[:, season - half :] - raw[:, -half:-season]), otherwise=assumed_change)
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
    if cycle := long_cycle(panel.schema):
        before = observe(panel, series, origins[:, None] - cycle + np.arange(-season, 0), origins)
        after = last_cycle(panel, series, origins, ahead, cycle)
        regressors["last long cycle"] = np.nan_to_num(after - expected)
        regressors["change in the last long cycle"] = np.nan_to_num(after - before[:, ahead % season])
    stacked = np.stack(np.broadcast_arrays(*regressors.values()), axis=-1)
    return WindowStats(level, input_scale, output_scale, profile, stacked)


def _fill(by_season: np.ndarray) -> np.ndarray:
    """Fill a gap from the same place in the latest earlier season, else the first later one, else with the mean."""
    seen = ~np.isnan(by_season)
    if seen.all():
        return by_season
    latest = np.maximum.accumulate(np.where(seen, np.arange(seen.shape[1])[:, None], -1), axis=1)
    filled = np.take_along_axis(by_season, np.where(latest < 0, seen.argmax(axis=1)[:, None], latest), axis=1)
    return np.where(np.isnan(filled), np.nanmean(by_season, axis=(1, 2), keepdims=True), filled)


def _mean(values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Row means without the NaNs, and `otherwise` for a row that has nothing else."""
    count = (~np.isnan(values)).sum(axis=1, keepdims=True)
    return np.where(count > 0, np.nansum(values, axis=1, keepdims=True) / np.maximum(count, 1), otherwise)
