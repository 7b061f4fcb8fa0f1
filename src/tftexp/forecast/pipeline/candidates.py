"""The models that compete on validation. A candidate is usually a trial, but need not be one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from omegaconf import OmegaConf

from tftexp.forecast.base import Base, LastValue, SeasonalNaive
from tftexp.forecast.ensemble.selection import strays
from tftexp.forecast.evaluate.backtest import BASE, LAST, LINEAR, SEASONAL
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.features.prepared import fitted_base
from tftexp.forecast.models.naive import NaiveModel
from tftexp.forecast.models.none import BaseModel, BaseOnlyConfig
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.pipeline.settings import Settings, training_key
from tftexp.forecast.pipeline.stored import digest

if TYPE_CHECKING:
    from tftexp import TrialRecord
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.models.base import ForecastModel
    from tftexp.forecast.models.config import ModelConfig
    from tftexp.forecast.pipeline.cache import FinishCache, Until

_CHUNK, _CHECKED_SERIES = 4096, 128
_UNFITTED = ("none", SEASONAL, LAST)


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    """As a sentence would name it: "trial 3", or "the linear forecast"."""
    model: ForecastModel
    """Fitted on the training split."""
    refit: Callable[[Until], ForecastModel]
    """The same model, fitted on more history."""
    trial: TrialRecord | None = None
    key: str = ""
    """Its name in the scores, unless it is a trial."""

    @property
    def is_base(self) -> bool:
        return self.key in (LINEAR, BASE)

    @property
    def is_naive(self) -> bool:
        return self.key in (SEASONAL, LAST)


def trial_candidates(results: FinishCache, most: int) -> list[Candidate]:
    def candidate(trial: TrialRecord) -> Candidate:
        name, model = f"trial {trial.number}", results.trial_model(trial)
        return Candidate(name, model, _checked(results, name, model, partial(results.refit, trial)), trial)

    return [*map(candidate, results.best[:most])]


def challenger_candidates(results: FinishCache, configs: Sequence[ModelConfig]) -> list[Candidate]:
    """Those that could be fitted."""
    candidates = []
    for config in configs:
        values, family = config.to_json(), get_family(config.family)
        cfg = OmegaConf.create({**OmegaConf.to_container(results.cfg), "model": values})  # type: ignore[dict-item]
        if model := results.train_challenger(cfg, family):
            refit = _checked(results, family.title, model, partial(results.refit_challenger, model, cfg))
            candidates.append(Candidate(family.title, model, refit, key=family.name))
    return candidates


def base_candidates(results: FinishCache, settings: Settings) -> list[Candidate]:
    """The base of the best trial that has one, or of the config if no trial has; and then the naive forecasts."""
    trained = [results.trial_model(trial) for trial in results.best]
    bases = [Base.from_json(model.manifest["encoding"]["base"]) for model in trained if "base" in model.family.stages]
    own = next((base for base in [*bases, settings.stages.base] if base.name not in _UNFITTED), None)
    config = BaseOnlyConfig(quantiles=list(trained[0].levels.extra), mean=settings.model.mean)

    def fitted(base: Base, ends: np.ndarray) -> RememberingModel:
        base = fitted_base(results.panel, results.panel_dir, ends, base)
        return RememberingModel(BaseModel.fit(config, base, results.panel, ends), results.sweep.status)

    def candidate(base: Base, key: str) -> Candidate:
        model = fitted(base.for_fit(getattr(settings.model, "effects", "auto")), results.splits.train_end)
        name, refit = f"the {base.title}", lambda until: fitted(model.model.base, results.ends(until))
        return Candidate(name, model, _checked(results, name, model, refit), key=key)

    candidates = []
    if own is not None and trained[0].family.name != "none":
        candidates.append(candidate(own, LINEAR if own.name.startswith(LINEAR) else BASE))
    if settings.finish.members > 1:
        naive = [LastValue(), *([SeasonalNaive()] if results.panel.schema.season > 1 else [])]
        candidates += [candidate(base, base.name) for base in naive]
    return candidates


def _checked(
    results: FinishCache, name: str, validated: ForecastModel, refit: Callable[[Until], ForecastModel]
) -> Callable[[Until], ForecastModel]:
    """No period is left on which to score a refit, so it must stay near its validated model."""

    @cache
    def checked(until: Until) -> ForecastModel:
        if (refitted := refit(until)) is validated:
            return validated
        panel, ends = results.panel, results.ends(until)
        series = np.flatnonzero(ends > 0)
        series = series[np.unique(np.linspace(0, len(series) - 1, _CHECKED_SERIES).astype(int))]
        results.prefetch([validated, refitted], series, ends[series])
        models = validated, refitted, NaiveModel(panel.schema.season)
        before, after, naive = (model.predict(panel, series, ends[series]) for model in models)
        if strays(before, after, naive, Settings.read(results.cfg).finish.rules.stray):
            results.sweep.say(f"The refit of {name} strays too far from the validated model, which is used instead.")
            return validated
        return refitted

    return checked


@dataclass(frozen=True, eq=False)
class RememberingModel:
    """The driver forecasts with a base itself, and needs each of its forecasts several times."""

    model: BaseModel
    show: Callable[[str, bool], None]
    _forecasts: dict[str, Forecast] = field(default_factory=dict)

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        if (key := digest(series, origins)) not in self._forecasts:
            parts = []
            for start in range(0, max(len(series), 1), _CHUNK):
                self.show(f"the {self.model.base.title}: {start:,} of {len(series):,} forecasts", start > 0)
                parts.append(self.model.predict(panel, series[start : start + _CHUNK], origins[start : start + _CHUNK]))
            self._forecasts[key] = Forecast.concatenate(parts)
        return self._forecasts[key]

    def save(self, folder: Path) -> None:
        self.model.save(folder)


def untuned_candidate(results: FinishCache) -> Candidate | None:
    """The model that the best trial's family gives without a search. It is trained unless a trial has done so."""
    sweep, cfg = results.sweep, results.cfg
    if "model" in sweep.searched:
        # A search across families begins each one with its configured values.
        family = results.best[0].params["model"]
        cfg = sweep.config(next(trial for trial in sweep.trials if trial.params.get("model") == family))
    key = training_key(cfg)
    same = (results.trial_model(trial) for trial in sweep.best if training_key(sweep.config(trial)) == key)
    model = next((one for one in same if one.folder.is_dir()), None) or results.train(
        cfg, "untuned", "the default settings"
    )
    return None if model is None else Candidate("the default settings", model, lambda until: model)
