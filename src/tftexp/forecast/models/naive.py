"""The baselines, which need no training. They are point forecasts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.evaluate.forecast import Forecast

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass(frozen=True)
class NaiveModel:
    """Repeats the latest value observed at the same point of the season, or the last value where there is none."""

    season: int
    """With 1, the last value is repeated."""

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        target, horizon, season = np.asarray(panel.target), panel.schema.horizon, self.season
        points = np.empty((len(series), horizon))
        for row, (start, origin) in enumerate(zip(panel.offsets[series], origins, strict=True)):
            history = target[start : start + origin]
            newest_first = np.flatnonzero(~np.isnan(history))[::-1]
            one_season = np.full(season, history[newest_first[0]])
            phases, first = np.unique((newest_first - origin) % season, return_index=True)
            one_season[phases] = history[newest_first[first]]
            points[row] = one_season[np.arange(horizon) % season]
        return Forecast.point(points)
