"""The values that a series' forecasts must keep to."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.data.panel import observe
from tftexp.forecast.evaluate.forecast import Forecast

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_LEAST_RISING_STEPS, _BATCH_WINDOWS = 100, 4096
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


def exact_zeros(forecast: Forecast, panel: Panel, series: np.ndarray, origins: np.ndarray, steps: int) -> Forecast:
    """Give sparse demand its zeros, which models and their average only come near.

    A quantile is zero if it is so in the last `steps` of history too, and is nearer to zero than to a small sale: the
    lowest decile of those that were not zero.
    """
    if not steps:
        return forecast
    series, origins, steps = np.asarray(series), np.asarray(origins), min(steps, int(np.max(origins, initial=1)))
    quantiles, levels = np.array(forecast.quantiles), np.array(forecast.levels.values)
    for start in range(0, len(series), _BATCH_WINDOWS):
        at = slice(start, start + _BATCH_WINDOWS)
        past = observe(panel, series[at], origins[at, None] + np.arange(-steps, 0), origins[at])
        zeros, sales = (past == 0).sum(axis=1), (past > 0).sum(axis=1)
        rows = np.flatnonzero((zeros > 0) & (sales > 0) & ~(past < 0).any(axis=1))
        small_sale = np.sort(past[rows], axis=1)[np.arange(len(rows)), zeros[rows] + sales[rows] // 10]
        was_zero = levels < (zeros / np.maximum(zeros + sales, 1))[rows, None]
        own, limit = quantiles[start + rows], (was_zero * small_sale[:, None] / 2)[:, None]
        quantiles[start + rows] = np.where((own > 0) & (own < limit), 0, own)
    return replace(forecast, quantiles=quantiles)
