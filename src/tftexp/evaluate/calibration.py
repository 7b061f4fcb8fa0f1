"""Split conformal calibration: stretch each quantile's distance from the median until it is right on validation.

Each central interval gets the smallest factor with which it reaches its nominal coverage. A factor has no unit, so it
carries over to a refitted model and to new series. The median is not moved, because the bias of one validation period
says little about the next.

Errors within one period are correlated across series, so thousands of points from one origin are still weak evidence.
Each factor is therefore shrunk towards 1, the more so the more the validation origins disagree about it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tftexp.evaluate.forecast import DECILES, INTERVALS, Forecast
from tftexp.evaluate.metrics import Actuals

MIN_POINTS = 20
"""With fewer validation points, a factor is mostly noise."""
FACTOR_RANGE = (0.25, 10.0)
"""Ties, as in sales that are mostly zero, can ask for a factor of 0 or infinity."""
PERIOD_NOISE = 0.15
"""Assumed for a lone validation origin: how much the log factor varies between the built-in sets' pre-test periods."""


@dataclass(frozen=True)
class Calibration:
    """Stretch factors. The default changes nothing."""

    intervals: Mapping[float, float] = field(default_factory=lambda: dict.fromkeys(INTERVALS, 1.0))
    """By nominal coverage. Both ends of an interval share its factor."""
    levels: Mapping[float, float] = field(default_factory=dict)
    """By level, for the quantiles besides the deciles."""

    def factor(self, level: float) -> float:
        of_deciles = {end: self.intervals[coverage] for coverage, ends in INTERVALS.items() for end in ends}
        return of_deciles.get(level, self.levels.get(level, 1.0))

    def apply(self, forecast: Forecast) -> Forecast:
        median, factors = forecast.median[..., None], np.array([self.factor(one) for one in forecast.levels.values])
        # An inner quantile may be stretched past an outer one, so they are sorted again.
        return replace(forecast, quantiles=np.sort(median + factors * (forecast.quantiles - median), axis=-1))

    def to_json(self) -> dict[str, float]:
        intervals = {str(coverage): factor for coverage, factor in self.intervals.items()}
        return intervals | {f"q{level}": factor for level, factor in self.levels.items()}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Calibration:
        levels = {float(key[1:]): float(factor) for key, factor in content.items() if key.startswith("q")}
        return cls({coverage: float(content[str(coverage)]) for coverage in INTERVALS}, levels)


def fit_calibration(actuals: Actuals, forecast: Forecast) -> Calibration:
    """From an uncalibrated forecast of the validation period."""
    observed = actuals.observed
    if observed.sum() < MIN_POINTS:
        return Calibration()
    periods = np.repeat(_periods(actuals), observed.sum(axis=1))
    median = forecast.median[observed]
    error = actuals.values[observed] - median

    def distance(level: float) -> np.ndarray:
        return np.abs(forecast.at(level)[observed] - median)

    intervals = {}
    for coverage, (lower, upper) in INTERVALS.items():
        half_width = np.where(error > 0, distance(upper), distance(lower))
        intervals[coverage] = _fit_factor(np.abs(error), half_width, coverage, periods, prior=1.0)
    # An extra level has no partner on the other side of the median, so it is calibrated one-sidedly. Few points lie
    # beyond it, so it is shrunk towards the factor of the nearest decile.
    levels = {}
    for level in forecast.levels.extra:
        side = 1 if level > 0.5 else -1
        nearest = min((abs(decile - level), decile) for decile in DECILES if decile != 0.5)[1]
        prior = Calibration(intervals).factor(nearest)
        levels[level] = _fit_factor(side * error, distance(level), max(level, 1 - level), periods, prior)
    return Calibration(intervals, levels)


def _fit_factor(error: np.ndarray, width: np.ndarray, coverage: float, periods: np.ndarray, prior: float) -> float:
    """The factor with which `error <= factor * width` holds for the share `coverage` of the points."""
    needed = np.divide(error, width, out=np.where(error > 0, np.inf, 0.0), where=width > 0)
    log_scale, noise = _log_factor(needed, coverage) - math.log(prior), _standard_error(needed, coverage, periods)
    # The positive-part James-Stein rule keeps most of a clear correction, and drops one that is within the noise.
    return prior * math.exp(log_scale - noise**2 / log_scale) if abs(log_scale) > noise else prior


def _periods(actuals: Actuals) -> np.ndarray:
    """For each window, how many horizons it lies before the last one of its series."""
    last = np.zeros(actuals.series.max() + 1, dtype=np.int64)
    np.maximum.at(last, actuals.series, actuals.origins)
    return (last[actuals.series] - actuals.origins) // actuals.values.shape[1]


def _log_factor(needed: np.ndarray, coverage: float) -> float:
    rank = min(math.ceil((len(needed) + 1) * coverage), len(needed)) - 1
    return math.log(np.clip(np.partition(needed, rank)[rank], *FACTOR_RANGE))


def _standard_error(needed: np.ndarray, coverage: float, periods: np.ndarray) -> float:
    """The standard error of the log factor, estimated from its variation between periods."""
    names, points = np.unique(periods, return_counts=True)
    if len(names) == 1:
        return PERIOD_NOISE
    logs, shares = np.array([_log_factor(needed[periods == name], coverage) for name in names]), points / points.sum()
    return math.sqrt(np.sum((shares * (logs - shares @ logs)) ** 2) * len(names) / (len(names) - 1))
