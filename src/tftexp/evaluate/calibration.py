"""From the networks' raw quantiles to the ones that users see: averaged, ordered, floored at zero, calibrated.

Calibration is split conformal prediction. Each central interval is stretched about the median by the smallest factor
with which it would have held its promise on validation. A factor has no unit, so it carries over to a refitted model
and to series never seen. The median stays put: one validation period's bias says little about the next one's.

A hard year is hard for all series at once, so even thousands of points from one period are a single piece of evidence.
Each factor is therefore drawn towards 1 as far as the validation origins disagree about it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tftexp.evaluate.metrics import INTERVALS, MEDIAN, Actuals

if TYPE_CHECKING:
    from tftexp.data.panel import Panel

UNCALIBRATED = (1.0,) * len(INTERVALS)
MIN_POINTS = 20
"""With fewer validation points, a factor is mostly noise."""
FACTOR_RANGE = (0.25, 10.0)
"""Ties, as in sales that are mostly zero, can ask for a factor of 0 or infinity."""
PERIOD_NOISE = 0.15
"""Assumed for a lone validation origin: how much the log factor varies between the built-in sets' pre-test periods."""


def never_negative(panel: Panel, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """bool[window]: whether the series had no negative value before the origin."""
    negatives = np.flatnonzero(np.asarray(panel.target) < 0)
    starts = np.asarray(panel.offsets)[series]
    return np.searchsorted(negatives, starts) == np.searchsorted(negatives, starts + origins)


def combine(members: Sequence[np.ndarray], floored: np.ndarray, factors: Sequence[float] = UNCALIBRATED) -> np.ndarray:
    """Average raw forecasts and calibrate the result. `floored` marks the windows that must not go below zero."""
    floor = np.where(floored, 0.0, -np.inf)[:, None, None]
    forecast = np.maximum(sum(np.sort(member, axis=-1) for member in members) / len(members), floor)
    median = forecast[..., MEDIAN, None]
    stretch = np.array([*factors, 1.0, *reversed(factors)])
    # An inner interval may be stretched past an outer one, hence the second sort.
    return np.maximum(np.sort(median + stretch * (forecast - median), axis=-1), floor)


def fit_factors(actuals: Actuals, forecast: np.ndarray) -> tuple[float, ...]:
    """One factor for each of `INTERVALS`, from an uncalibrated forecast of the validation period."""
    observed = actuals.observed
    if observed.sum() < MIN_POINTS:
        return UNCALIBRATED
    values, forecast = actuals.values[observed], forecast[observed]
    periods = np.repeat(_periods(actuals), observed.sum(axis=1))
    median = forecast[:, MEDIAN]
    miss = np.abs(values - median)
    factors = []
    for index, promise in enumerate(INTERVALS):
        reach = np.where(values > median, forecast[:, -1 - index] - median, median - forecast[:, index])
        needed = np.divide(miss, reach, out=np.where(miss > 0, np.inf, 0.0), where=reach > 0)
        stretch, noise = _log_factor(needed, promise), _standard_error(needed, promise, periods)
        # The positive-part James-Stein rule: a clear correction stays almost whole, one within the noise goes.
        factors.append(math.exp(stretch - noise**2 / stretch) if abs(stretch) > noise else 1.0)
    return tuple(factors)


def _periods(actuals: Actuals) -> np.ndarray:
    """For each window, how many horizons it lies before the last one of its series."""
    last = np.zeros(actuals.series.max() + 1, dtype=np.int64)
    np.maximum.at(last, actuals.series, actuals.origins)
    return (last[actuals.series] - actuals.origins) // actuals.values.shape[1]


def _log_factor(needed: np.ndarray, promise: float) -> float:
    rank = min(math.ceil((len(needed) + 1) * promise), len(needed)) - 1
    return math.log(np.clip(np.partition(needed, rank)[rank], *FACTOR_RANGE))


def _standard_error(needed: np.ndarray, promise: float, periods: np.ndarray) -> float:
    """How unsure the log factor is, judged by how far the periods disagree."""
    names, points = np.unique(periods, return_counts=True)
    if len(names) == 1:
        return PERIOD_NOISE
    logs, shares = np.array([_log_factor(needed[periods == name], promise) for name in names]), points / points.sum()
    return math.sqrt(np.sum((shares * (logs - shares @ logs)) ** 2) * len(names) / (len(names) - 1))
