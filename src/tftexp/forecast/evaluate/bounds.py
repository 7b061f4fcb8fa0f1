"""The range that a series' forecasts must keep to."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.evaluate.forecast import Forecast

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_LEAST_RISING_STEPS = 100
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


def never_falling(forecast: Forecast, panel: Panel, series: np.ndarray, origins: np.ndarray, horizons: int) -> Forecast:
    """Keep the forecast of a running total from falling: of a series that has risen, and never fallen, for long.

    After ten horizons without a fall, one within the next is less likely than the lowest decile.
    """
    last, least = np.full(len(series), np.nan), max(horizons * panel.schema.horizon, _LEAST_RISING_STEPS)
    for row in np.flatnonzero(np.asarray(origins) > least) if horizons else ():
        recent = panel.history(series[row])[origins[row] - least - 1 : origins[row]]
        recent = recent[~np.isnan(recent)]
        if 2 * len(recent) > least and recent[-1] > recent[0] and (np.diff(recent) >= 0).all():
            last[row] = recent[-1] if np.count_nonzero(np.diff(recent)) >= horizons else np.nan
    if not (rising := ~np.isnan(last)).any():
        return forecast
    quantiles, mean = np.array(forecast.quantiles), None if forecast.mean is None else np.array(forecast.mean)
    for values in (quantiles, *([] if mean is None else [mean[..., None]])):
        values[rising] = np.maximum.accumulate(np.maximum(values[rising], last[rising, None, None]), axis=1)
    return Forecast(quantiles, forecast.levels, mean)
