"""Scores of forecasts.

MASE is the median's absolute error over the seasonal-naive error of the history before the origin, averaged within
each series and then over series. WQL is twice the pinball loss over the sum of |actual|, averaged over the deciles.
A step without an observed target counts in no score. A score that is undefined is NaN.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.evaluate.forecast import DECILES, INTERVALS, Forecast

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass(frozen=True)
class Actuals:
    """What happened in some forecast windows."""

    series: np.ndarray
    """int[window]"""
    origins: np.ndarray
    """int[window]: the first forecast step, counted within its series."""
    values: np.ndarray
    """float[window, step]; NaN where nothing was observed."""
    scale: np.ndarray
    """float[window]: MASE's denominator; NaN where the history never changes, which leaves the window out of MASE."""

    @classmethod
    def cut(cls, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Actuals:
        series, origins = np.asarray(series, dtype=np.int64), np.asarray(origins, dtype=np.int64)
        target, starts = np.asarray(panel.target), np.asarray(panel.offsets)[series]
        values = panel.actual((starts + origins)[:, None] + np.arange(panel.schema.horizon))
        season = panel.schema.season
        scale = [naive_error(target[start : start + end], season) for start, end in zip(starts, origins, strict=True)]
        return cls(series, origins, values, np.array(scale, dtype=np.float64))

    def take(self, windows: np.ndarray) -> Actuals:
        return Actuals(self.series[windows], self.origins[windows], self.values[windows], self.scale[windows])

    @property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.values)


def naive_error(history: np.ndarray, season: int) -> float:
    """The mean absolute change over one season, or over one step if no two observations are a season apart."""
    for lag in (season, 1):
        changes = np.abs(history[lag:] - history[:-lag])
        changes = changes[~np.isnan(changes)]
        if len(changes):
            error = float(changes.mean())
            # A history that repeats but for rounding would turn any error into a score of 1e15.
            return error if error > 1e-12 * np.nanmax(np.abs(history)) else np.nan
    return np.nan


def pinball(residual: np.ndarray, levels: np.ndarray | float) -> np.ndarray:
    """`residual` is the actual value minus the quantile."""
    return np.maximum(levels * residual, (levels - 1) * residual)


def terms(actuals: Actuals, forecast: Forecast) -> dict[str, np.ndarray]:
    """The float[window, step] terms whose sums make every score; zero where nothing was observed."""
    observed = actuals.observed
    scaled = observed & ~np.isnan(actuals.scale)[:, None]
    error = forecast.median - actuals.values
    found = {
        "points": 1.0,
        "size": np.abs(actuals.values),
        "error": error,
        "absolute": np.abs(error),
        "pinball": 2 * pinball(actuals.values[..., None] - forecast.deciles, np.array(DECILES)).mean(axis=-1),
        "mean_error": (mean_error := forecast.expected - actuals.values),
        "squared": mean_error**2,
        "covered": _inside(actuals, forecast, 0.8),
    }
    return {name: np.where(observed, term, 0.0) for name, term in found.items()} | {
        "scaled_points": scaled.astype(np.float64),
        "scaled": np.where(scaled, np.abs(error) / actuals.scale[:, None], 0.0),
    }


def sum_by(groups: np.ndarray, found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add up the windows of each group, in the order of `np.unique(groups)`: float[group, step]."""
    names, index = np.unique(groups, return_inverse=True)
    sums = {name: np.zeros((len(names), *term.shape[1:])) for name, term in found.items()}
    for name, term in found.items():
        np.add.at(sums[name], index, term)
    return sums


def scores(sums: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Scores from sums whose first axis is the series. Other axes are kept."""
    total = {name: term.sum(axis=0) for name, term in sums.items()}
    has_scale = sums["scaled_points"] > 0
    each = np.where(has_scale, ratio(sums["scaled"], sums["scaled_points"]), 0.0)
    return {
        "mase": ratio(each.sum(axis=0), has_scale.sum(axis=0)),
        "wql": ratio(total["pinball"], total["size"]),
        "mae": ratio(total["absolute"], total["points"]),
        "bias": ratio(total["error"], total["size"]),
        "coverage": ratio(total["covered"], total["points"]),
        "rmse": np.sqrt(ratio(total["squared"], total["points"])),
        "mean_bias": ratio(total["mean_error"], total["size"]),
    }


def score(actuals: Actuals, forecast: Forecast) -> dict[str, float]:
    """`mase`, `wql`, `mae`, `bias` (a share of the actuals; above 0 is too high) and the 80% interval's `coverage`.

    `rmse` and `mean_bias` are those of the mean.
    """
    sums = sum_by(actuals.series, {name: term.sum(axis=1) for name, term in terms(actuals, forecast).items()})
    return {name: float(value) for name, value in scores(sums).items()}


def coverages(actuals: Actuals, forecast: Forecast) -> list[float]:
    """The share of observed values inside each of `INTERVALS`."""
    return [float(ratio(_inside(actuals, forecast, nominal).sum(), actuals.observed.sum())) for nominal in INTERVALS]


def _inside(actuals: Actuals, forecast: Forecast, nominal_coverage: float) -> np.ndarray:
    lower, upper = INTERVALS[nominal_coverage]
    return (forecast.at(lower) <= actuals.values) & (actuals.values <= forecast.at(upper))


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)
