"""A linear forecast of the target as it is. The weights of version 0.1's models fit only these inputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from tftexp.forecast.base.contract import Base, Lookback, Summary
from tftexp.forecast.base.profile import WindowStats
from tftexp.forecast.base.regression import Regression
from tftexp.forecast.base.regressors import Regressors
from tftexp.forecast.data.panel import observe
from tftexp.forecast.stage import STATE
from tftexp.forecast.windows.cycles import long_cycle

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.schema import Schema


@dataclass
class LinearV1(Base):
    """A linear forecast that knows no covariates and no outliers. Sweeps that began with version 0.1 use it."""

    name: ClassVar[str] = "linear_v1"
    title: ClassVar[str] = "linear forecast"
    regressors: Regressors = field(default_factory=Regressors)
    regression: Regression = field(
        default_factory=lambda: Regression(200_000, most_windows=8192, ridge=6.0, pooling=0.0)
    )
    weights: list[list[float]] | None = field(default=None, metadata=STATE)

    def season_of(self, schema: Schema) -> int:
        return schema.season

    def for_fit(self, effects: str | None = None) -> Self:
        return replace(self, weights=None)

    def _least_scale(self, windows: Lookback, stats: WindowStats) -> np.ndarray:
        return stats.output_scale

    def summarise(self, windows: Lookback, length: int) -> Summary:
        panel, series, origins, *_ = windows
        summary = self._plain_summary(Lookback.whole(panel, series, origins), length)
        stats, season, ahead = summary.stats, panel.schema.season, np.arange(panel.schema.horizon)
        stats.regressors.update(self.regressors.of(stats, len(ahead)))
        if cycle := long_cycle(panel.schema.timeline.days, season):
            before = observe(panel, series, origins[:, None] - cycle + np.arange(-season, 0), origins)
            after = observe(panel, series, origins[:, None] + ahead % cycle - cycle, origins)
            stats.regressors["last long cycle"] = np.nan_to_num(after - summary.expected)
            stats.regressors["change in the last long cycle"] = np.nan_to_num(after - before[:, ahead % season])
        regressors = stats.stacked_regressors()
        adjusted = summary.expected + (regressors * np.array(self.weights or 0.0)).sum(axis=-1)
        observations = np.full((len(series), 1), summary.history.adjusted.shape[1])
        return replace(summary, adjusted=adjusted, regressors=regressors, observations=observations)

    def fitted_to(self, panel: Panel, ends: np.ndarray) -> Self:
        windows, draws = self.regression.draw(panel, ends)
        return replace(self, weights=self.regression.fit(windows, draws, ends, self.summaries(windows)))
