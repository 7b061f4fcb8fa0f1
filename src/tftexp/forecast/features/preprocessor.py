"""All that is fitted to the training period besides a model's weights: the stages, and the covariates' encodings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.base import Base, Linear, Lookback, Summary
from tftexp.forecast.features.covariates import INPUTS, LAGGED, CategoricalFeature, RealFeature
from tftexp.forecast.features.relevance import minor_covariates
from tftexp.forecast.features.settings import DefaultFeatures, Features
from tftexp.forecast.scaling import ErrorScaler, Scaler
from tftexp.forecast.stage import from_data, to_data
from tftexp.forecast.windows.sampling import cut_histories, evenly

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

ROLES = ("static", "known", "past")
STAGES: dict[str, Any] = {"base": Base, "scaler": Scaler, "features": Features}
"""By config group."""
_SAMPLE = 200
"""The series on which a covariate's variation within a series is measured."""


@dataclass(frozen=True)
class Stages:
    base: Base = field(default_factory=Linear)
    scaler: Scaler = field(default_factory=ErrorScaler)
    features: Features = field(default_factory=DefaultFeatures)

    @classmethod
    def read(cls, groups: Mapping[str, Mapping[str, Any]], effects: str) -> Stages:
        """From their config groups, and `model.effects`. A group that is left out has its default."""
        stages = cls(**{name: kind.read(groups[name]) for name, kind in STAGES.items() if groups.get(name)})
        return replace(stages, base=stages.base.for_fit(effects))

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name).to_json() for name in STAGES}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Stages:
        return cls(**{name: kind.from_json(content[name]) for name, kind in STAGES.items()})


@dataclass(frozen=True)
class Preprocessor:
    stages: Stages
    """With a fitted base."""
    context_length: int
    horizon: int
    target: str
    reals: list[RealFeature]
    categoricals: list[CategoricalFeature]
    derived: list[str]
    """Those of `features.inputs` that training could show."""
    extra: list[str]
    """The names that `Features.extra` gives."""
    minor: list[str] = field(default_factory=list)
    """The known covariates that trees read only at the step to forecast."""

    @classmethod
    def fit(cls, panel: Panel, ends: np.ndarray, stages: Stages) -> Preprocessor:
        """Fit on the steps of each series before `ends[series]`. The base has been fitted to them."""
        schema, rows, features = panel.schema, _rows_before(panel, ends), stages.features
        reals, categories, days = [], [], np.median(ends[ends > 0]) * schema.timeline.days
        least_days = {f"time of year ({wave})": features.days_for_year for wave in ("sine", "cosine")}
        least_days["day of month"] = features.days_for_month
        for role in ROLES:
            for column, name in enumerate(getattr(schema, f"{role}_real")):
                if days < least_days.get(schema.calendar.get(name, ""), 0):
                    continue
                values = getattr(panel, f"{role}_real")[rows[role], column].astype(np.float64)
                found = values[np.isfinite(values)]
                if not len(found) or (len(found) == len(values) and not np.ptp(found)):
                    # Nothing could be learnt of it, and its later values would come as a surprise.
                    continue
                mean, deviation = found.mean(), found.std() * (np.ptp(found) > 0)
                real = RealFeature(name, role, column, float(mean), float(deviation), len(found) < len(values))
                varies = role != "static" and name not in schema.calendar and deviation > 0
                reals.append(_with_own_deviation(real, panel, ends, found) if varies else real)
            for column, name in enumerate(getattr(schema, f"{role}_cat")):
                codes = _codes(getattr(panel, f"{role}_cat")[rows[role], column])
                width = round(features.embedding_factor * len(codes) ** features.embedding_power)
                categories.append(CategoricalFeature(name, role, column, codes, max(features.least_embedding, width)))
        # Longer steps than a day's parts give fewer examples, which lags may overfit. There `model.inputs` decides.
        shown = {"season_earlier": True, "history": len(panel) > 1, "lags": 0 < schema.timeline.days < 1}
        derived = [name for name in features.inputs if shown.get(name, name in stages.base.shown_inputs())]
        season = stages.base.season_of(schema)
        length = max(features.context_seasons * season, schema.horizon)
        length = int(np.clip(length, features.least_context, features.most_context))
        extra = list(features.extra(np.zeros((1, length)), schema.horizon, season))
        minor = minor_covariates(panel, ends, features.trees.major_covariates)
        return cls(stages, length, schema.horizon, schema.target, reals, categories, derived, extra, minor)

    def summarise(self, windows: Lookback, length: int) -> Summary:
        """As the base gives it, in the scaler's units."""
        base = self.stages.base
        summary = base.summarise(windows, max(length, self.context_length))
        return self.stages.scaler.apply(summary, base, self.context_length)

    def cut_histories(self, windows: Lookback) -> Lookback:
        features = self.stages.features
        return windows._replace(firsts=cut_histories(*windows[:3], features.cut_share, features.full_history))

    def extra_inputs(self, summary: Summary, season: int) -> list[np.ndarray]:
        """Each is [window, context length + horizon]."""
        if not self.extra:
            return []
        context, unit = summary.history.by_clock()[:, -self.context_length :], summary.input_scale
        scaled = np.nan_to_num((context - summary.centre) / np.where(unit > 0, unit, np.inf))
        inputs, shape = self.stages.features.extra(scaled, self.horizon, season), self.context_length + self.horizon
        return [np.broadcast_to(np.nan_to_num(inputs[name]), (len(scaled), shape)) for name in self.extra]

    def configured(self, context_length: int | None, context_factor: float, inputs: str) -> Preprocessor:
        """With a network's own settings. Nothing that was fitted depends on them."""
        reals = [replace(real, views=INPUTS[inputs]) if real.own_deviation else real for real in self.reals]
        length = context_length or max(round(context_factor * self.context_length), 2)
        derived = list(dict.fromkeys([*self.derived, *(["lags"] if inputs == LAGGED else [])]))
        return replace(self, context_length=length, reals=reals, derived=derived)

    def extended(self, panel: Panel, ends: np.ndarray, base: Base) -> Preprocessor:
        """Add the categories met before these later ends, and take this base. The covariates' scales stay."""
        rows, categories = _rows_before(panel, ends), []
        for category in self.categoricals:
            met = _codes(getattr(panel, f"{category.role}_cat")[rows[category.role], category.column])
            categories.append(replace(category, codes=[*category.codes, *sorted(set(met) - set(category.codes))]))
        return replace(self, categoricals=categories, stages=replace(self.stages, base=base))

    def to_json(self) -> dict[str, Any]:
        return {name: to_data(value) for name, value in vars(self).items() if name != "stages"} | self.stages.to_json()

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Preprocessor:
        values: dict[str, Any] = {name: value for name, value in content.items() if name not in STAGES} | {
            "reals": from_data(list[RealFeature], content["reals"]),
            "categoricals": from_data(list[CategoricalFeature], content["categoricals"]),
        }
        return cls(Stages.from_json(content), **values)


def _with_own_deviation(real: RealFeature, panel: Panel, ends: np.ndarray, values: np.ndarray) -> RealFeature:
    """A flag needs no other view than its value."""
    low, high = values.min(), values.max()
    if ((values == low) | (values == high)).all():
        return real
    column, spreads = getattr(panel, f"{real.role}_real")[:, real.column], []
    for series in evenly(len(panel), _SAMPLE):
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
