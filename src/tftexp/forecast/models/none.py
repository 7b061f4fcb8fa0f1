"""No model at all: the base forecast, with the quantiles of its own past errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.base import Base, Lookback
from tftexp.forecast.data.panel import observe
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.features.prepared import fitted_base
from tftexp.forecast.models.base import LoadOptions, saving
from tftexp.forecast.models.config import CorrectingConfig
from tftexp.forecast.models.distributed import predict_on_ranks
from tftexp.forecast.models.family import Family, Fitted, TrainingRun
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.stage import to_data
from tftexp.forecast.windows.horizon import fitted_steps, over_horizon
from tftexp.forecast.windows.sampling import whole_windows

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.evaluate.metrics import Actuals


@dataclass
class BaseOnlyConfig(CorrectingConfig):
    family: str = "none"
    search: Any = "none"
    pooling: float = 0.25
    """A step's errors are pooled with those of its neighbours, as far as this share of its distance from the origin."""


@dataclass(frozen=True)
class BaseModel:
    config: BaseOnlyConfig
    base: Base
    error_quantiles: list[list[float]] | None = None
    """[step, level], in units of each window's scale. Without them it is a point forecast."""
    mean: MeanRegression | None = None

    @classmethod
    def fit(cls, config: BaseOnlyConfig, base: Base, panel: Panel, ends: np.ndarray) -> BaseModel:
        """Give a fitted base the quantiles of its errors before `ends[series]`."""
        series, origins = whole_windows(panel, ends)
        points, scales = cls(config, base)._points(panel, series, origins)
        actual = observe(panel, series, origins[:, None] + np.arange(panel.schema.horizon), ends[series])
        model = cls(config, base, error_quantiles(actual - points, scales, config.levels.values, config.pooling))
        mean = MeanRegression.fit_to(panel, series, origins, model.spread(points, scales), config.mean)
        return replace(model, mean=mean)

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        forecast = self.quantiles(panel, np.asarray(series), np.asarray(origins))
        return forecast if self.mean is None else self.mean.apply(panel, series, origins, forecast)

    def quantiles(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        return self.spread(*self._points(panel, series, origins))

    def save(self, folder: Path) -> None:
        content: dict[str, Any] = {"config": self.config.to_json(), "encoding": {"base": self.base.to_json()}}
        content |= {"error_quantiles": self.error_quantiles, "mean": to_data(self.mean)}
        with saving(folder, self.config.family, **content):
            pass

    def _points(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [np.empty((2, 0, panel.schema.horizon))]
        summaries = self.base.summaries(Lookback.whole(panel, series, origins))
        points, scales = np.concatenate([*parts, *([summary.base, summary.scale] for summary in summaries)], axis=1)
        return points, scales

    def spread(self, points: np.ndarray, scales: np.ndarray) -> Forecast:
        if self.error_quantiles is None:
            return Forecast.point(points)
        return Forecast(points[..., None] + scales[..., None] * np.array(self.error_quantiles), self.config.levels)


def error_quantiles(errors: np.ndarray, scales: np.ndarray, levels: Sequence[float], pooling: float) -> list[Any]:
    """[step, level]: of `errors[window, step]` in units of `scales`, around their median."""
    errors, ahead, quantiles = errors / np.where(scales > 0, scales, np.nan), np.arange(errors.shape[1]), []
    for step in (steps := fitted_steps(len(ahead))):
        pooled = errors[:, np.abs(ahead - step) <= 1 + pooling * step]
        pooled = np.append(pooled[~np.isnan(pooled)], [-0.5, 0.5])  # So that there is a spread without any error.
        quantiles.append(np.quantile(pooled, levels) - np.median(pooled))
    return over_horizon(np.array(quantiles), steps).tolist()


class BaseOnlyFamily(Family):
    name, config, title = "none", BaseOnlyConfig, "Base forecast"
    stages = ("base",)
    needs_one_core = True
    model: type[BaseModel] = BaseModel

    def fitted(self, run: TrainingRun, ends: np.ndarray) -> BaseModel:
        return self.model.fit(run.config, fitted_base(run.panel, run.panel_dir, ends, run.stages.base), run.panel, ends)

    def fit(self, run: TrainingRun, validation: Actuals) -> Fitted:
        model = self.fitted(run, run.splits.train_end)
        forecast = predict_on_ranks(model, run.trial, run.panel, *run.splits.validation, self.windows_per_chunk)
        return Fitted(model, run.logged_loss(validation, forecast), 0, forecast)

    def refit(self, run: TrainingRun, model: BaseModel, ends: np.ndarray) -> BaseModel:
        return BaseModel.fit(model.config, fitted_base(run.panel, run.panel_dir, ends, model.base), run.panel, ends)

    update = refit

    def load(self, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> BaseModel:
        base, mean = Base.from_json(manifest["encoding"]["base"]), MeanRegression.from_json(manifest["mean"])
        return self.model(self.read_config(manifest["config"]), base, manifest["error_quantiles"], mean)


FAMILY = BaseOnlyFamily()
