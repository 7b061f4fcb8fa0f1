"""The models that compete on validation. A candidate is usually a trial, but need not be one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from omegaconf import DictConfig, OmegaConf

from tftexp.forecast.base import Base, LastValue, SeasonalNaive
from tftexp.forecast.evaluate.backtest import BASE, LAST, LINEAR, SEASONAL
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.features.prepared import fitted_base
from tftexp.forecast.models.none import BaseModel, BaseOnlyConfig
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.pipeline.cache import CachedModel
from tftexp.forecast.pipeline.settings import Settings, training_key
from tftexp.forecast.pipeline.stored import digest

if TYPE_CHECKING:
    from tftexp import TrialRecord
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.models.base import ForecastModel
    from tftexp.forecast.models.config import ModelConfig
    from tftexp.forecast.pipeline.cache import FinishCache, Training, Until

_CHUNK = 4096
_CHALLENGER_FITS = 3
"""A challenger that learns is fitted, and refitted twice."""
_UNFITTED = ("none", SEASONAL, LAST)


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    """As a sentence would name it: "trial 3", or "the linear forecast"."""
    model: ForecastModel
    """Fitted on the training split."""
    trial: TrialRecord | None = None
    key: str = ""
    """Its name in the scores, unless it is a trial."""
    cfg: DictConfig | None = None
    """With which a challenger was trained."""
    kind: tuple[Any, ...] = ()
    """A trial's family, its base and whether it was trained. Trials of one kind make much the same errors."""
    is_uninformed: bool = False
    """Whether its base lacks the known covariates' effects, which that of another trial has."""
    refits: dict[Until, ForecastModel] = field(default_factory=dict)

    def refit(self, until: Until) -> ForecastModel:
        """The same model, fitted on more history, if that was done."""
        return self.refits.get(until, self.model)

    @property
    def is_pretrained(self) -> bool:
        """And not fine-tuned."""
        return isinstance(self.model, CachedModel) and self.model.family.is_pretrained and not self.model.learns

    @property
    def is_base(self) -> bool:
        return self.key in (LINEAR, BASE)

    @property
    def is_naive(self) -> bool:
        return self.key in (SEASONAL, LAST)


def trial_candidates(results: FinishCache, most: int) -> list[Candidate]:
    """The `most` best trials and, unless that is 1, the best of each further kind."""
    candidates: list[Candidate] = []
    is_informed = False
    for trial in results.best if most > 1 else results.best[:1]:
        model = results.trial_model(trial)
        kind = model.family.name, _stored_base(model).get("name", ""), model.learns
        if len(candidates) < most or all(candidate.kind != kind for candidate in candidates):
            candidates.append(Candidate(f"trial {trial.number}", model, trial, kind=kind))
            is_informed |= kind[1] == LINEAR and "effect" in Base.from_json(_stored_base(model)).shown_inputs()
    is_informed &= bool(results.panel.schema.declared_known or results.panel.schema.holidays)
    return [
        replace(candidate, is_uninformed=is_informed and candidate.kind[1] in _UNFITTED) for candidate in candidates
    ]


def _stored_base(model: CachedModel) -> dict[str, Any]:
    return model.manifest["encoding"]["base"] if "base" in model.family.stages else {}


def family_titles(results: FinishCache, members: Sequence[Candidate]) -> str:
    """Of the trials among them."""
    return " and ".join(sorted({results.trial_model(member.trial).family.title for member in members if member.trial}))


def challenger_candidates(results: FinishCache, configs: Sequence[ModelConfig]) -> list[Candidate]:
    """Those that could be fitted."""
    candidates = []
    for place, config in enumerate(configs):
        training, candidate = challenger(results, config)
        fits = (len(configs) - place) * (_CHALLENGER_FITS if get_family(config.family).learns(config) else 1)
        results.start(training, results.budget.fit_seconds(fits))
        candidates += [candidate] if results.trained(training) else []
    return candidates


def challenger(results: FinishCache, config: ModelConfig) -> tuple[Training, Candidate]:
    """Its training, and the candidate that it is after that."""
    values, family = config.to_json(), get_family(config.family)
    cfg = OmegaConf.create({**OmegaConf.to_container(results.cfg), "model": values})  # type: ignore[dict-item]
    training = results.fitting(cfg, family.name, f"the challenger {family.title}")
    return training, Candidate(family.title, results.model_of(training.name), key=family.name, cfg=cfg)


def base_candidates(results: FinishCache, settings: Settings) -> list[Candidate]:
    """The base of the best trial that has one, or of the config if no trial has; and then the naive forecasts."""
    trained = [results.trial_model(trial) for trial in results.best]
    stored = filter(None, map(_stored_base, trained))
    own = next((Base.from_json(base) for base in stored if base["name"] not in _UNFITTED), settings.stages.base)
    config = BaseOnlyConfig(quantiles=list(trained[0].config.levels.extra), mean=settings.model.mean)

    def candidate(base: Base, key: str) -> Candidate:
        base = base.for_fit(getattr(settings.model, "effects", "auto"))
        return Candidate(
            f"the {base.title}", RememberingModel.fit(results, config, base, results.splits.train_end), key=key
        )

    candidates = []
    if own.name not in _UNFITTED and trained[0].family.name != "none":
        candidates.append(candidate(own, LINEAR if own.name.startswith(LINEAR) else BASE))
    if settings.finish.members > 1:
        naive = [LastValue(), *([SeasonalNaive()] if results.panel.schema.season > 1 else [])]
        candidates += [candidate(base, base.name) for base in naive]
    return candidates


@dataclass(frozen=True, eq=False)
class RememberingModel:
    """The driver forecasts with a base itself, and needs each of its forecasts several times."""

    model: BaseModel
    results: FinishCache
    _forecasts: dict[str, Forecast] = field(default_factory=dict)

    @classmethod
    def fit(cls, results: FinishCache, config: BaseOnlyConfig, base: Base, ends: np.ndarray) -> RememberingModel:
        base = fitted_base(results.panel, results.panel_dir, ends, base)
        return cls(BaseModel.fit(config, base, results.panel, ends), results)

    def refitted(self, ends: np.ndarray) -> RememberingModel:
        return self.fit(self.results, self.model.config, self.model.base, ends)

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        if (key := digest(series, origins)) not in self._forecasts:
            parts = []
            for start in range(0, max(len(series), 1), _CHUNK):
                progress = f"the {self.model.base.title}: {start:,} of {len(series):,} forecasts"
                self.results.sweep.status(progress, slow=start > 0)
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
        cfg = results.trial_config(next(trial for trial in sweep.trials if trial.params.get("model") == family))

    def has_defaults(trial: TrialRecord) -> bool:
        # Its numbers rule out most trials, which spares composing their configs.
        numbers = {key: value for key, value in trial.params.items() if isinstance(value, int | float)}
        agrees = all(OmegaConf.select(cfg, key, default=value) == value for key, value in numbers.items())
        return agrees and training_key(results.trial_config(trial)) == training_key(cfg)

    model = next(map(results.trial_model, filter(has_defaults, results.best)), None)
    if model is None:
        # One that was cut short would flatter the tuning, so it is trained in full or not at all.
        has_time = results.budget.fit_seconds() >= results.best[0].seconds
        results.start(training := results.fitting(cfg, "untuned", "the default settings"), math.inf if has_time else 0)
        model = results.trained(training)
    return None if model is None else Candidate("the default settings", model)
