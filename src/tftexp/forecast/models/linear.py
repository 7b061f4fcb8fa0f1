"""The linear forecast as a model of its own. It is the point forecast that networks and trees correct."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.base.linear import LinearForecast
from tftexp.forecast.base.profile import observe
from tftexp.forecast.evaluate.forecast import Forecast, Levels
from tftexp.forecast.features.preprocessor import read_baseline
from tftexp.forecast.models.base import LoadOptions, saving
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.windows.sampling import whole_windows

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_BATCH_SIZE = 128
_POOLED_STEPS = 0.25
"""A step's errors are pooled with those of its neighbours, as far as this share of its distance from the origin."""


@dataclass(frozen=True)
class LinearModel:
    baseline: LinearForecast
    levels: Levels = field(default_factory=Levels)
    error_quantiles: list[list[float]] | None = None
    """[step, level], in units of each window's scale. Without them it is a point forecast."""
    mean: MeanRegression | None = None

    @classmethod
    def fit(cls, baseline: LinearForecast, panel: Panel, ends: np.ndarray, levels: Levels) -> LinearModel:
        """Give a fitted linear forecast the quantiles of its errors before `ends[series]`."""
        series, origins = whole_windows(panel, ends)
        points, scales = cls(baseline)._points(panel, series, origins)
        ahead = np.arange(panel.schema.horizon)
        actual = observe(panel, series, origins[:, None] + ahead, ends[series])
        errors, found = (actual - points) / np.where(scales > 0, scales, np.nan), []
        for step in ahead:
            pooled = errors[:, np.abs(ahead - step) <= 1 + _POOLED_STEPS * step]
            pooled = np.append(pooled[~np.isnan(pooled)], [-0.5, 0.5])  # So that there is a spread without any error.
            found.append((np.quantile(pooled, levels.values) - np.median(pooled)).tolist())
        model = cls(baseline, levels, found)
        return replace(model, mean=MeanRegression.fit_to(panel, series, origins, model._spread(points, scales)))

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        forecast = self._spread(*self._points(panel, np.asarray(series), np.asarray(origins)))
        return forecast if self.mean is None else self.mean.apply(panel, series, origins, forecast)

    def save(self, folder: Path) -> None:
        content = {
            "config": {"quantiles": list(self.levels.extra)},
            "error_quantiles": self.error_quantiles,
            "mean": self.mean and self.mean.weights,
        }
        with saving(folder, "linear", **self.baseline.to_json(), **content):
            pass

    def _points(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, scales = np.empty((2, len(series), panel.schema.horizon))
        for start in range(0, len(series), _BATCH_SIZE):
            part = slice(start, start + _BATCH_SIZE)
            summary = self.baseline.summarise(panel, series[part], origins[part])
            points[part], scales[part] = self.baseline.forecast(summary), summary.scale
        return points, scales

    def _spread(self, points: np.ndarray, scales: np.ndarray) -> Forecast:
        if self.error_quantiles is None:
            return Forecast.point(points)
        return Forecast(points[..., None] + scales[..., None] * np.array(self.error_quantiles), self.levels)


def load(folder: Path, manifest: dict[str, Any], options: LoadOptions) -> LinearModel:
    mean = MeanRegression(manifest["mean"]) if manifest["mean"] else None
    levels = Levels.including(manifest["config"]["quantiles"])
    return LinearModel(read_baseline(manifest), levels, manifest["error_quantiles"], mean)
