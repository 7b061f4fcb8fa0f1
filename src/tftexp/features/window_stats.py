"""What the recent past says about each window: its level, its scale and a linear forecast for the network to correct.

All of it comes from steps before the origin, over a span set by the season and the horizon and never by the look-back.
So every window is on its own scale, and a series that the model has never seen needs no fitted scaler.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.features.theta import smooth

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.data.schema import Schema

# A season counts this much less in the profile than the one after it.
_DECAY = 0.7


@dataclass(frozen=True)
class WindowStats:
    """Summaries of n windows. The first three have the shape [n, 1]."""

    level: np.ndarray
    """The mean of the last season."""
    size: np.ndarray
    """How far the series strays from its level: the unit of the network's inputs."""
    unit: np.ndarray
    """How far a seasonal forecast misses: the unit of the network's output. Zero only if the past is all zeros."""
    profile: np.ndarray
    """[n, season]: a typical season at the current level. Column 0 is the origin's place in the season."""
    terms: np.ndarray
    """[n, horizon, k]: differences whose weighted sum corrects the profile. The first leads to `smooth`'s forecast."""

    def seasonal(self, steps: np.ndarray) -> np.ndarray:
        """The profile at these distances from the origin."""
        return self.profile[:, steps % self.profile.shape[1]]

    def forecast(self, weights: np.ndarray) -> np.ndarray:
        """The linear forecast [n, horizon], given the weights [horizon, k] from `linear.fit_weights`."""
        return self.seasonal(np.arange(len(weights))) + (self.terms * weights).sum(axis=-1)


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
    return schema.season * max(8, math.ceil(max(96, 2 * schema.horizon) / schema.season))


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

    decay = _DECAY ** np.arange(seasons)[::-1]
    shape = (by_season * decay[:, None]).sum(axis=1) / decay.sum()
    shape_level = shape.mean(axis=1, keepdims=True)
    # The seasonal swing of a quantity grows with its level. That of a signed value, such as a temperature, does not.
    grows = (filled.min(axis=1, keepdims=True) >= 0) & (shape_level > 0)
    profile = np.where(grows, shape * (level / np.where(grows, shape_level, 1)), shape - shape_level + level)

    swing = np.abs(filled[:, -max(2 * season, 12) :] - level).mean(axis=1, keepdims=True)
    half = seasons // 2 * season
    change = _mean(np.abs(raw[:, season - half :] - raw[:, -half:-season]), otherwise=swing + 0.05 * np.abs(level))
    # The last term keeps both scales above zero on a flat stretch.
    size = swing + change + 1e-6 * np.abs(filled).max(axis=1, keepdims=True)
    # With no season, the change over one step understates the miss over a whole horizon.
    unit = 2 * change + (0.02 if season > 1 else 0.5) * size

    ahead, recent = np.arange(horizon), np.arange(-max(3, season // 4), 0)
    expected = profile[:, ahead % season]
    surprise = filled[:, recent] - profile[:, recent % season]
    first, second, third = (by_season[:, back, ahead % season] for back in (-1, -2, -3))
    terms = [
        smooth(filled, ~np.isnan(raw), season, horizon) - expected,
        first - expected,
        np.clip(third, np.minimum(first, second), np.maximum(first, second)) - expected,  # Their median.
        level - expected,
        surprise.mean(axis=1, keepdims=True),
        filled[:, -1:] - level,
        level - levels[:, -2:-1],
        filled[:, -half:].mean(axis=1, keepdims=True) - level,
        # Growth that all series share. Without it, each series' own trend would stand in, and be carried too far.
        unit,
        np.clip(level, -5 * unit, 5 * unit) / 5,
    ]
    if cycle := long_cycle(panel.schema):
        # What followed this point of the last long cycle, against the season that led up to it.
        before = observe(panel, series, origins[:, None] - cycle + np.arange(-season, 0), origins)
        after = last_cycle(panel, series, origins, ahead, cycle)
        terms += [np.nan_to_num(after - expected), np.nan_to_num(after - before[:, ahead % season])]
    return WindowStats(level, size, unit, profile, np.stack(np.broadcast_arrays(*terms), axis=-1))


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
