"""The scores of every model's forecast of the test split: overall, by horizon step and by series."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tftexp.forecast.evaluate import metrics
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals

CHOSEN, BEST_TRIAL, UNTUNED, SEASONAL, LAST = "chosen", "best_trial", "untuned", "seasonal_naive", "last_value"
SEARCHED, LINEAR, BASE = "searched", "linear", "base"
_TITLES = {
    CHOSEN: "The model",
    BEST_TRIAL: "Best trial, no refit",
    UNTUNED: "Default settings, no refit",
    LINEAR: "Linear forecast",
    BASE: "Base forecast",
    SEASONAL: "Seasonal naive",
    LAST: "Last value",
}
POINT_FORECASTS = (SEASONAL, LAST)


class _Reduced(NamedTuple):
    by_window: dict[str, np.ndarray]
    by_step: dict[str, np.ndarray]


@dataclass(frozen=True)
class Backtest:
    actuals: Actuals
    forecasts: dict[str, Forecast]
    """By model name, in the order in which tables list them."""
    titles: dict[str, str] = field(default_factory=dict)
    """For people, of the models whose name alone does not say what they are."""

    def title(self, model: str) -> str:
        return (_TITLES | self.titles).get(model, model)

    @cached_property
    def _reduced(self) -> dict[str, _Reduced]:
        """A model's terms are as large as its forecast, so they are added up before the next one's are made."""
        return {name: self._reduce(name) for name in self.forecasts}

    def _reduce(self, model: str) -> _Reduced:
        terms = metrics.terms(self.actuals, self.forecasts[model])
        by_window = {name: term.sum(axis=1) for name, term in terms.items()}
        return _Reduced(by_window, self._scores(model, metrics.sum_by(self.actuals.series, terms)))

    def by_window(self, model: str) -> dict[str, np.ndarray]:
        """The sums of `metrics.terms` over the steps."""
        return self._reduced[model].by_window

    @cached_property
    def series(self) -> np.ndarray:
        """The series that were tested, in the order of `by_series`."""
        return np.unique(self.actuals.series)

    @property
    def series_without_scale(self) -> int:
        """How many series MASE leaves out, because their history never changes."""
        return len(np.setdiff1d(self.series, self.actuals.series[~np.isnan(self.actuals.scale)]))

    def sums(self, model: str, groups: np.ndarray) -> dict[str, np.ndarray]:
        return metrics.sum_by(groups, self.by_window(model))

    def overall(self, model: str) -> dict[str, float | None]:
        found = self._scores(model, self.sums(model, self.actuals.series))
        return {name: finite(value) for name, value in found.items()}

    def by_step(self, model: str) -> pd.DataFrame:
        table = pd.DataFrame(self._reduced[model].by_step)
        table.insert(0, "step", np.arange(1, len(table) + 1))
        return table

    def by_series(self, model: str) -> pd.DataFrame:
        alone = {name: total[None] for name, total in self.sums(model, self.actuals.series).items()}
        return pd.DataFrame(self._scores(model, alone))

    def _scores(self, model: str, sums: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        found = metrics.scores(sums)
        if model in POINT_FORECASTS:
            found["coverage"] = np.full_like(found["coverage"], np.nan)
        return found


def finite(value: Any) -> float | None:
    """JSON has no NaN: an undefined score is null."""
    return float(value) if math.isfinite(value) else None
