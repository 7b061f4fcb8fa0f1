"""The models that compete on validation. A candidate is usually a trial, but need not be one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from omegaconf import OmegaConf

from tftexp.forecast.base import Base
from tftexp.forecast.evaluate.backtest import BASE, LINEAR
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.features.prepared import fitted_base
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

_CHUNK = 4096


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


def trial_candidates(results: FinishCache, most: int) -> list[Candidate]:
    kept = results.best[:most]
    return [
        Candidate(f"trial {trial.number}", results.trial_model(trial), cache(partial(results.refit, trial)), trial)
        for trial in kept
    ]


def challenger_candidates(results: FinishCache, configs: Sequence[ModelConfig]) -> list[Candidate]:
    """Those that could be fitted."""
    candidates = []
    for config in configs:
        values, family = config.to_json(), get_family(config.family)
        cfg = OmegaConf.create({**OmegaConf.to_container(results.cfg), "model": values})  # type: ignore[dict-item]
        if model := results.train_challenger(cfg, family):
            refit = cache(partial(results.refit_challenger, model, cfg))
            candidates.append(Candidate(family.title, model, refit, key=family.name))
    return candidates


def base_candidates(results: FinishCache, settings: Settings) -> list[Candidate]:
    """The base of the best trial that has one, or of the config if the trials' family reads none."""
    trained = [results.trial_model(trial) for trial in results.best]
    bases = [Base.from_json(model.manifest["encoding"]["base"]) for model in trained if "base" in model.family.stages]
    base = next((base for base in bases or [settings.stages.base] if "base" in base.shown_inputs()), None)
    if base is None or trained[0].family.name == "none":
        return []
    config = BaseOnlyConfig(quantiles=list(trained[0].levels.extra), mean=settings.model.mean)

    def fitted(base: Base, ends: np.ndarray) -> RememberingModel:
        base = fitted_base(results.panel, results.panel_dir, ends, base)
        return RememberingModel(BaseModel.fit(config, base, results.panel, ends), results.sweep.status)

    model = fitted(base.for_fit(getattr(settings.model, "effects", "auto")), results.splits.train_end)
    refit = cache(lambda until: fitted(model.model.base, results.ends(until)))
    return [Candidate(f"the {base.title}", model, refit, key=LINEAR if base.name.startswith(LINEAR) else BASE)]


@dataclass(frozen=True, eq=False)
class RememberingModel:
    """The driver forecasts with the base itself, and needs each of its forecasts several times."""

    model: BaseModel
    show: Callable[[str, bool], None]
    _forecasts: dict[str, Forecast] = field(default_factory=dict)

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        if (key := digest(series, origins)) not in self._forecasts:
            parts = []
            for start in range(0, max(len(series), 1), _CHUNK):
                self.show(f"the base: {start:,} of {len(series):,} forecasts", start > 0)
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
