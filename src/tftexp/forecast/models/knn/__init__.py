"""Nearest neighbours in each series' own past. They take no shape from other series, so they fail unlike the rest."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.config import require
from tftexp.forecast.base import Lookback, Summary
from tftexp.forecast.evaluate.forecast import DECILES, Forecast
from tftexp.forecast.features.prepared import fitted_base
from tftexp.forecast.models.distributed import predict_on_ranks
from tftexp.forecast.models.knn.neighbours import Neighbours
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.models.none import BaseModel, BaseOnlyConfig, BaseOnlyFamily
from tftexp.forecast.windows.sampling import whole_windows

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.models.family import TrainingRun

_BATCH_WINDOWS, _BATCH_POINTS = 64, 2048


@dataclass
class KNNConfig(BaseOnlyConfig):
    family: str = "knn"
    search: Any = "knn"
    base_weight: float = 3.0
    """The base forecast counts as this many neighbours, so it decides where a history is short."""
    neighbours: Neighbours = field(default_factory=Neighbours)
    """How the stretches of a series' past are compared."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("model", self, "base_weight", self.base_weight > 0, "above 0")


@dataclass(frozen=True)
class KNNModel(BaseModel):
    """The base takes the known covariates' effects out of the history, and they are put back over the horizon."""

    config: KNNConfig

    def quantiles(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        horizon, windows = panel.schema.horizon, Lookback.whole(panel, series, origins)
        size, length = min(_BATCH_WINDOWS, 1 + _BATCH_POINTS // horizon), self.config.neighbours.history_length(horizon)
        parts = [np.empty((0, horizon, len(self.config.levels.values)))]
        for start in range(0, len(series), size):
            summary = self.base.summarise(windows.take(slice(start, start + size)), length)
            parts.append(self._of_batch(summary, length, panel.schema.season))
        return Forecast(np.concatenate(parts), self.config.levels)

    def _of_batch(self, summary: Summary, length: int, season: int) -> np.ndarray:
        of_base, horizon = self.spread(summary.base, summary.scale), summary.base.shape[1]
        levels = np.clip(of_base.levels.values, DECILES[0], DECILES[-1])
        found, counts = self.config.neighbours.forecast(
            summary.history.by_clock()[:, -length:], horizon, season, levels
        )
        found = summary.factor[..., None] * found + summary.history.offset[:, -horizon:, None]
        # So few neighbours show no tails. Beyond the deciles, those of the base are added.
        within = np.stack([of_base.at(level) for level in levels], axis=-1)
        return of_base.quantiles + counts / (counts + self.config.base_weight) * (found - within)


class KNNFamily(BaseOnlyFamily):
    name, config, title, model = "knn", KNNConfig, "kNN", KNNModel

    def fitted(self, run: TrainingRun, ends: np.ndarray) -> BaseModel:
        model, windows = super().fitted(run, ends), (run.panel, *whole_windows(run.panel, ends))
        forecast = predict_on_ranks(replace(model, mean=None), run.trial, *windows, self.windows_per_chunk)
        return replace(model, mean=MeanRegression.fit_to(*windows, forecast, run.config.mean))

    def refit(self, run: TrainingRun, model: BaseModel, ends: np.ndarray) -> BaseModel:
        """It finds its neighbours when it forecasts, so only the base has more to learn."""
        return replace(model, base=fitted_base(run.panel, run.panel_dir, ends, model.base))

    update = refit


FAMILY = KNNFamily()
