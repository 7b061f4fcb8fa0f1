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

from tftexp.forecast.evaluate.forecast import DECILES, INTERVALS, Forecast
from tftexp.forecast.evaluate.metrics import Actuals


@dataclass(frozen=True)
class Calibration:
    """Stretch factors. The default changes nothing."""

    intervals: Mapping[float, float] = field(default_factory=lambda: dict.fromkeys(INTERVALS, 1.0))
    """By nominal coverage. Both ends of an interval share its factor."""
    levels: Mapping[float, float] = field(default_factory=dict)
    """By level, for the quantiles besides the deciles."""
    slope: float = 0.0
    """In some stored models: how much larger each factor's logarithm is in the horizon's second half."""
    skew: float = 0.0
    """Likewise: added to the logarithm of the factors above the median, and taken from those below."""
    keeps_bounds: bool = False
    """Whether a quantile that lies on a bound stays there. Otherwise narrowing lifts `q0.1` of sparse sales above 0."""

    def factor(self, level: float) -> float:
        of_deciles = {end: self.intervals[coverage] for coverage, ends in INTERVALS.items() for end in ends}
        return of_deciles.get(level, self.levels.get(level, 1.0))

    def apply(self, forecast: Forecast) -> Forecast:
        median, factors = forecast.median[..., None], np.array([self.factor(one) for one in forecast.levels.values])
        if self.slope or self.skew:
            sides = np.sign(np.array(forecast.levels.values) - 0.5)
            factors = factors * np.exp(self.slope * _places(median.shape[1])[:, None] + self.skew * sides)
        # An inner quantile may be stretched past an outer one, so they are sorted again.
        return replace(forecast, quantiles=np.sort(median + factors * (forecast.quantiles - median), axis=-1))

    def then(self, further: Calibration) -> Calibration:
        """This one, followed by one that was fitted to its results."""
        return Calibration(
            {coverage: factor * further.intervals[coverage] for coverage, factor in self.intervals.items()},
            {level: self.factor(level) * further.factor(level) for level in {*self.levels, *further.levels}},
            self.slope,
            self.skew,
            self.keeps_bounds,
        )

    def to_json(self) -> dict[str, float]:
        intervals = {str(coverage): factor for coverage, factor in self.intervals.items()}
        levels = {f"q{level}": factor for level, factor in self.levels.items()}
        return intervals | levels | {"slope": self.slope, "skew": self.skew, "keeps_bounds": self.keeps_bounds}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Calibration:
        levels = {float(key[1:]): float(factor) for key, factor in content.items() if key.startswith("q")}
        intervals = {coverage: float(content[str(coverage)]) for coverage in INTERVALS}
        return cls(intervals, levels, float(content["slope"]), float(content["skew"]), bool(content["keeps_bounds"]))


@dataclass
class Calibrator:
    least_points: int = 20
    """With fewer validation points, a factor is mostly noise."""
    least_factor: float = 0.25
    """Ties, as in sales that are mostly zero, can ask for a factor of 0 or infinity."""
    most_factor: float = 10.0
    most_log_factor: float = 0.25
    """Times the root of the number of periods. One unusual period must not set every width."""
    most_periods: int = 12
    """Neighbouring periods are alike, so more are joined into this many."""
    period_noise: float = 0.15
    """How much a factor's logarithm is assumed to vary between periods, where there is only one."""

    def for_refit(self, calibration: Calibration) -> Calibration:
        """With factors nearer to 1: a refitted model, in a later period, has only part of the same fault.

        Each loses half of its logarithm, but a large one, which is no accident of the period, only `period_noise`.
        """

        def nearer(factors: Mapping[float, float]) -> dict[float, float]:
            most = math.exp(self.period_noise)
            return {key: factor / min(max(math.sqrt(factor), 1 / most), most) for key, factor in factors.items()}

        return replace(calibration, intervals=nearer(calibration.intervals), levels=nearer(calibration.levels))

    def fit(self, actuals: Actuals, forecast: Forecast, periods: np.ndarray) -> Calibration:
        """From an uncalibrated forecast of validation. `periods` numbers the stretch of time of each window."""
        # A closed day's forecast cannot miss, and that of sparse demand only above. They would narrow all the others.
        counted = actuals.observed & (forecast.at(0.1) < forecast.median) & (forecast.median < forecast.at(0.9))
        if counted.sum() < self.least_points:
            return Calibration()
        ranks = np.unique(periods, return_inverse=True)[1]
        count = min(self.most_periods, ranks.max() + 1)
        periods = ranks * count // (ranks.max() + 1)
        found = self._fit_factors(actuals, forecast, counted, periods)

        def limited(factors: Mapping[float, float]) -> dict[float, float]:
            most = math.exp(self.most_log_factor * math.sqrt(count))
            return {key: min(max(factor, 1 / most), most) for key, factor in factors.items()}

        return Calibration(limited(found.intervals), limited(found.levels), keeps_bounds=True)

    def _fit_factors(
        self, actuals: Actuals, forecast: Forecast, observed: np.ndarray, periods: np.ndarray
    ) -> Calibration:
        periods = np.repeat(periods, observed.sum(axis=1))
        median = forecast.median[observed]
        error = actuals.values[observed] - median

        def distance(level: float) -> np.ndarray:
            return np.abs(forecast.at(level)[observed] - median)

        intervals = {}
        for coverage, (lower, upper) in INTERVALS.items():
            half_width = np.where(error > 0, distance(upper), distance(lower))
            intervals[coverage] = self._fit_factor(np.abs(error), half_width, coverage, periods, prior=1.0)
        # An extra level has no partner on the other side of the median, so it is calibrated one-sidedly. Few
        # points lie beyond it, so it is shrunk towards the factor of the nearest decile.
        levels = {}
        for level in forecast.levels.extra:
            side = 1 if level > 0.5 else -1
            nearest = min((abs(decile - level), decile) for decile in DECILES if decile != 0.5)[1]
            prior = Calibration(intervals).factor(nearest)
            levels[level] = self._fit_factor(side * error, distance(level), max(level, 1 - level), periods, prior)
        return Calibration(intervals, levels)

    def _fit_factor(
        self, error: np.ndarray, width: np.ndarray, coverage: float, periods: np.ndarray, prior: float
    ) -> float:
        """The factor with which `error <= factor * width` holds for the share `coverage` of the points."""
        needed = _needed(error, width)
        log_scale = self._log_factor(needed, coverage) - math.log(prior)
        return prior * math.exp(_shrunk(log_scale, self._standard_error(needed, coverage, periods)))

    def _log_factor(self, needed: np.ndarray, coverage: float) -> float:
        rank = min(math.ceil((len(needed) + 1) * coverage), len(needed)) - 1
        return math.log(np.clip(np.partition(needed, rank)[rank], self.least_factor, self.most_factor))

    def _standard_error(self, needed: np.ndarray, coverage: float, periods: np.ndarray) -> float:
        """The standard error of the log factor, estimated from its variation between periods."""
        names, points = np.unique(periods, return_counts=True)
        if len(names) == 1:
            return self.period_noise
        logs = np.array([self._log_factor(needed[periods == name], coverage) for name in names])
        shares = points / points.sum()
        return math.sqrt(np.sum((shares * (logs - shares @ logs)) ** 2) * len(names) / (len(names) - 1))


def _places(horizon: int) -> np.ndarray:
    """Of each step in the horizon, from about -1 to 1."""
    return (2 * np.arange(horizon) + 1) / horizon - 1


def _needed(error: np.ndarray, width: np.ndarray) -> np.ndarray:
    return np.divide(error, width, out=np.where(error > 0, np.inf, 0.0), where=width > 0)


def _shrunk(estimate: float, noise: float) -> float:
    """The positive-part James-Stein rule keeps most of a clear correction, and drops one that is within the noise."""
    return estimate - noise**2 / estimate if abs(estimate) > noise else 0.0
