"""The range that a series' forecasts must keep to."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tftexp.evaluate.forecast import Forecast

if TYPE_CHECKING:
    from tftexp.data.panel import Panel


def lower_bounds(panel: Panel, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """float[window]: zero if the series had no negative value before the origin, and otherwise minus infinity."""
    negatives = np.flatnonzero(np.asarray(panel.target) < 0)
    starts = np.asarray(panel.offsets)[series]
    return np.where(np.searchsorted(negatives, starts) == np.searchsorted(negatives, starts + origins), 0.0, -np.inf)


def bounded(forecast: Forecast, lower: np.ndarray) -> Forecast:
    mean = None if forecast.mean is None else np.maximum(forecast.mean, lower[:, None])
    return Forecast(np.maximum(forecast.quantiles, lower[:, None, None]), forecast.levels, mean)
