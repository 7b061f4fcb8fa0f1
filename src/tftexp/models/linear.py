"""The linear forecast as a model of its own. It is the point forecast that every network corrects."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.evaluate.forecast import Forecast
from tftexp.features.linear_weights import fit_linear_weights
from tftexp.features.window_stats import summarise
from tftexp.models.base import LoadOptions, saving

if TYPE_CHECKING:
    from tftexp.data.panel import Panel

_BATCH_SIZE = 1024


@dataclass(frozen=True)
class LinearModel:
    weights: list[list[float]]
    """[horizon, regressor]"""

    @classmethod
    def fit(cls, panel: Panel, ends: np.ndarray) -> LinearModel:
        """Fit on the steps of each series before `ends[series]`."""
        return cls(fit_linear_weights(panel, ends))

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        points, weights = np.empty((len(series), len(self.weights))), np.array(self.weights)
        for start in range(0, len(series), _BATCH_SIZE):
            part = slice(start, start + _BATCH_SIZE)
            points[part] = summarise(panel, series[part], origins[part]).linear_forecast(weights)
        return Forecast.point(points)

    def save(self, folder: Path) -> None:
        with saving(folder, "linear", weights=self.weights):
            pass


def load(folder: Path, manifest: dict[str, Any], options: LoadOptions) -> LinearModel:
    return LinearModel(manifest["weights"])
