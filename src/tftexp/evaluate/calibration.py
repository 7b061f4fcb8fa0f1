"""From the networks' raw quantiles to the ones that users see: averaged, ordered, floored at zero, calibrated.

Calibration is split conformal prediction. Each central interval is stretched about the median by the smallest factor
with which it would have held its promise on validation. A factor has no unit, so it carries over to a refitted model
and to series never seen. The median stays put: one validation period's bias says little about the next one's.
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
    values, forecast = actuals.values[actuals.observed], forecast[actuals.observed]
    if len(values) < MIN_POINTS:
        return UNCALIBRATED
    median = forecast[:, MEDIAN]
    miss = np.abs(values - median)
    factors = []
    for index, promise in enumerate(INTERVALS):
        reach = np.where(values > median, forecast[:, -1 - index] - median, median - forecast[:, index])
        needed = np.divide(miss, reach, out=np.where(miss > 0, np.inf, 0.0), where=reach > 0)
        rank = math.ceil((len(needed) + 1) * promise) - 1
        factors.append(float(np.clip(np.partition(needed, rank)[rank], *FACTOR_RANGE)))
    return tuple(factors)
