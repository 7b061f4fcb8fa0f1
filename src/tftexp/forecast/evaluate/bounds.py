"""The range that a series' forecasts must keep to."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.evaluate.forecast import Forecast

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

Bounds = tuple[float | None, float | None]
"""The least and the greatest possible value, as far as the user has given them."""


def lower_bounds(panel: Panel, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """float[window]: zero if the series had no negative value before the origin, and otherwise minus infinity."""
    return np.where(panel.first_negative[series] < origins, -np.inf, 0.0)


def bounded(forecast: Forecast, lower: np.ndarray, bounds: Bounds = (None, None)) -> Forecast:
    """A least value in `bounds` takes the place of `lower`."""
    low = (lower if bounds[0] is None else np.full_like(lower, bounds[0]))[:, None]
    mean = None if forecast.mean is None else np.clip(forecast.mean, low, bounds[1])
    return Forecast(np.clip(forecast.quantiles, low[..., None], bounds[1]), forecast.levels, mean)
