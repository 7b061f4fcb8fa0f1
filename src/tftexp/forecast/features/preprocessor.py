"""All that is fitted to the training period besides the network's weights: scalers, categories, the linear forecast."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.base.linear import Baseline, LinearForecast
from tftexp.forecast.base.linear_v1 import PlainBaseline
from tftexp.forecast.features.covariates import INPUTS, LAGGED, CategoricalFeature, RealFeature
from tftexp.forecast.windows.cycles import Cycles

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

ROLES = ("static", "known", "past")
EFFECT, LONG_CYCLE, HISTORY = "effect of known inputs", "in earlier cycles", "length of history"
LAGS = ("last value", "last season", "mean of recent seasons", "least of recent seasons")
_LEAST_DAYS = {"time of year (sine)": 365, "time of year (cosine)": 365, "day of month": 180}
"""Over a shorter training split, these only tell one date from another. A model memorises each date's shock by them,
the more the longer it trains, and then meets values that it has never seen."""
_SAMPLE = 200
"""The series on which a covariate's variation within a series is measured."""


@dataclass(frozen=True)
class Preprocessor:
    context_length: int
    horizon: int
    target: str
    reals: list[RealFeature]
    categoricals: list[CategoricalFeature]
    baseline: LinearForecast
    derived: list[str] = field(default_factory=list)
    """Further inputs that come from the linear forecast's summary. Those that training could not show are left out."""

    @classmethod
    def fit(cls, panel: Panel, ends: np.ndarray, baseline: LinearForecast) -> Preprocessor:
        """Fit on the steps of each series before `ends[series]`."""
        schema, rows = panel.schema, _rows_before(panel, ends)
        reals, categories, days = [], [], np.median(ends[ends > 0]) * schema.timeline.days
        for role in ROLES:
            for column, name in enumerate(getattr(schema, f"{role}_real")):
                if isinstance(baseline, Baseline) and days < _LEAST_DAYS.get(schema.calendar.get(name, ""), 0):
                    continue
                values = getattr(panel, f"{role}_real")[rows[role], column].astype(np.float64)
                found = values[np.isfinite(values)]
                mean, deviation = (found.mean(), found.std() * (np.ptp(found) > 0)) if len(found) else (0, 0)
                real = RealFeature(name, role, column, float(mean), float(deviation), len(found) < len(values))
                varies = role != "static" and name not in schema.calendar and deviation > 0
                reals.append(_with_own_deviation(real, panel, ends, found) if varies else real)
            for column, name in enumerate(getattr(schema, f"{role}_cat")):
                codes = _codes(getattr(panel, f"{role}_cat")[rows[role], column])
                # pytorch-forecasting's embedding size, but wide enough to tell values apart after a layer norm.
                categories.append(
                    CategoricalFeature(name, role, column, codes, max(4, round(1.6 * len(codes) ** 0.56)))
                )
        cycles, derived, season = Cycles.of(schema), [], schema.season
        if isinstance(baseline, Baseline):
            shown = {
                EFFECT: baseline.kind != "none",
                LONG_CYCLE: baseline.learnt_long_cycle,
                HISTORY: len(panel) > 1,
                # Longer steps give fewer examples, which these may overfit. There `model.inputs` decides.
                **dict.fromkeys(LAGS, 0 < schema.timeline.days < 1),
            }
            derived, season = [name for name, is_shown in shown.items() if is_shown], cycles.short
        # Two seasons or one horizon, within bounds. The seasonal profile already summarises what lies further back.
        context_length = int(np.clip(max(2 * season, schema.horizon), 12, 96))
        return cls(context_length, schema.horizon, schema.target, reals, categories, baseline, derived)

    def configured(self, context_length: int | None, context_factor: float, inputs: str) -> Preprocessor:
        """With a network's own settings. Nothing that was fitted depends on them."""
        reals = [replace(real, views=INPUTS[inputs]) if real.own_deviation else real for real in self.reals]
        length = context_length or max(round(context_factor * self.context_length), 2)
        derived = list(dict.fromkeys([*self.derived, *(LAGS if inputs == LAGGED else ())]))
        return replace(self, context_length=length, reals=reals, derived=derived)

    def extended(self, panel: Panel, ends: np.ndarray, baseline: LinearForecast) -> Preprocessor:
        """Add the categories met before these later ends, and take their linear forecast. The scalers stay."""
        rows, categories = _rows_before(panel, ends), []
        for category in self.categoricals:
            met = _codes(getattr(panel, f"{category.role}_cat")[rows[category.role], category.column])
            categories.append(replace(category, codes=[*category.codes, *sorted(set(met) - set(category.codes))]))
        return replace(self, categoricals=categories, baseline=baseline)

    def to_json(self) -> dict[str, Any]:
        return {
            "encoder_length": self.context_length,
            "horizon": self.horizon,
            "target": self.target,
            "numbers": [asdict(feature) for feature in self.reals],
            "categories": [asdict(feature) for feature in self.categoricals],
            "derived": self.derived,
            **self.baseline.to_json(),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Preprocessor:
        return cls(
            content["encoder_length"],
            content["horizon"],
            content["target"],
            [RealFeature(**feature) for feature in content["numbers"]],
            [CategoricalFeature(**feature) for feature in content["categories"]],
            read_baseline(content),
            content.get("derived", []),
        )


def read_baseline(content: dict[str, Any]) -> LinearForecast:
    return Baseline.from_json(content) if "effects" in content else PlainBaseline(content["weights"])


def _with_own_deviation(real: RealFeature, panel: Panel, ends: np.ndarray, values: np.ndarray) -> RealFeature:
    """A flag needs no other view than its value."""
    low, high = values.min(), values.max()
    if ((values == low) | (values == high)).all():
        return real
    column, spreads = getattr(panel, f"{real.role}_real")[:, real.column], []
    for series in np.unique(np.linspace(0, len(panel) - 1, _SAMPLE).astype(int)):
        own = column[panel.offsets[series] : panel.offsets[series] + ends[series]].astype(np.float64)
        if len(own := own[np.isfinite(own)]):
            spreads.append((np.log(own) if low > 0 else own).var())
    return replace(real, logarithmic=bool(low > 0), own_deviation=float(np.sqrt(np.mean(spreads or 0))))


def _rows_before(panel: Panel, ends: np.ndarray) -> dict[str, np.ndarray | slice]:
    """For each role, the rows of its blocks that training may read."""
    runs = np.column_stack([ends, np.diff(panel.offsets) - ends]).ravel()
    before = np.repeat(np.tile([True, False], len(ends)), runs)
    return {"static": slice(None), "known": before, "past": before}


def _codes(values: np.ndarray) -> list[int]:
    return (np.flatnonzero(np.bincount(values)[1:]) + 1).tolist()
