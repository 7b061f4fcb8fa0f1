"""Forecasts that need no training. They are point forecasts: every quantile holds the same value."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tftexp.evaluate.metrics import QUANTILES

if TYPE_CHECKING:
    from tftexp.data.panel import Panel


def seasonal_naive(panel: Panel, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """The latest value observed at the same point of the season, or the last value where there is none."""
    return _repeat(panel, series, origins, panel.schema.season)


def last_value(panel: Panel, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
    return _repeat(panel, series, origins, 1)


def _repeat(panel: Panel, series: np.ndarray, origins: np.ndarray, season: int) -> np.ndarray:
    target, horizon = np.asarray(panel.target), panel.schema.horizon
    points = np.empty((len(series), horizon))
    for row, (start, origin) in enumerate(zip(panel.offsets[series], origins, strict=True)):
        history = target[start : start + origin]
        newest_first = np.flatnonzero(~np.isnan(history))[::-1]
        one_season = np.full(season, history[newest_first[0]])
        phases, first = np.unique((newest_first - origin) % season, return_index=True)
        one_season[phases] = history[newest_first[first]]
        points[row] = one_season[np.arange(horizon) % season]
    return np.broadcast_to(points[..., None], (*points.shape, len(QUANTILES)))
