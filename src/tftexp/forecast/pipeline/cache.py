"""The costly steps of finishing, run on the ranks. Each result is kept in finish/ under a digest of its inputs.

So a resumed sweep repeats only what an interruption cut short, or what its new trials changed.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from omegaconf import DictConfig

from tftexp.errors import InputError, SweepError
from tftexp.files import read_json, write_json
from tftexp.forecast.models.base import read_manifest
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.pipeline import jobs
from tftexp.forecast.pipeline.budget import Budget
from tftexp.forecast.pipeline.settings import training_key
from tftexp.forecast.pipeline.stored import MODEL, VALIDATION_FORECAST, VERSION, digest, read_forecast
from tftexp.forecast.report.explanation import recent_windows
from tftexp.forecast.serving.bundle import bundle_parts

if TYPE_CHECKING:
    from tftexp import Sweep, TrialRecord
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.splits import Splits
    from tftexp.forecast.evaluate.forecast import Forecast
    from tftexp.forecast.models.base import ForecastModel
    from tftexp.forecast.models.config import ModelConfig
    from tftexp.forecast.models.family import Family

Until = Literal["test", "end"]
"""How far a refit trains: up to the test split, or on all history."""


@dataclass(frozen=True)
class CachedModel:
    """A trained model as a `ForecastModel` in the driver, which imports no torch. The ranks make its forecasts."""

    folder: Path
    cache: FinishCache = field(compare=False)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.folder)

    @cached_property
    def digest(self) -> str:
        return digest(self.folder)

    @property
    def family(self) -> Family:
        return get_family(self.manifest["family"])

    @cached_property
    def config(self) -> ModelConfig:
        return self.family.read_config(self.manifest["config"])

    @property
    def learns(self) -> bool:
        return self.family.learns(self.config)

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        assert panel is self.cache.panel
        self.cache.prefetch(([self], series, origins))
        return read_forecast(self.cache.forecast_file(self, series, origins), self.config.levels)

    def save(self, folder: Path) -> None:
        shutil.copytree(self.folder, folder)


class Training(NamedTuple):
    name: str
    """Of its folder."""
    doing: str
    """As a sentence would begin: "Refitting trial 3 on all history"."""
    job: Callable[..., Any]
    cfg: DictConfig


@dataclass(frozen=True)
class FinishCache:
    cfg: DictConfig
    sweep: Sweep
    panel: Panel
    panel_dir: Path
    """Its name is a digest of the data and its splits."""
    splits: Splits
    budget: Budget = field(default_factory=Budget)
    _configs: dict[int, DictConfig] = field(default_factory=dict)

    @property
    def dir(self) -> Path:
        return self.sweep.dir.absolute() / "finish"

    @cached_property
    def best(self) -> list[TrialRecord]:
        """The complete trials whose models are still on disk, best first."""
        if kept := [trial for trial in self.sweep.best if self.trial_model(trial).folder.is_dir()]:
            return kept
        raise InputError(
            f"No trial's weights are left in {self.sweep.dir}. Restore a trial's folder, raise hydra.sweeper.n_trials, "
            "or start in a new folder."
        )

    def trial_model(self, trial: TrialRecord) -> CachedModel:
        return self._model_in(trial.dir.absolute())

    def trial_config(self, trial: TrialRecord) -> DictConfig:
        """Hydra takes long to compose one, so each is kept."""
        if trial.number not in self._configs:
            self._configs[trial.number] = self.sweep.config(trial)
        return self._configs[trial.number]

    def ends(self, until: Until) -> np.ndarray:
        return self.splits.test_start if until == "test" else self.panel.lengths

    def trained_until(self, until: Until) -> int | None:
        """As in `Ensemble`."""
        ends = self.ends(until)
        return int((self.panel.starts + ends)[ends > 0].max())

    def prefetch(self, *requests: tuple[Iterable[ForecastModel], np.ndarray, np.ndarray]) -> None:
        """Make the missing forecasts in one launch. A request is some models, and the series and origins for them."""
        files = {
            self.forecast_file(model, series, origins): (model.folder, series, origins)
            for models, series, origins in requests
            for model in models
            if isinstance(model, CachedModel)
        }
        if missing := {file: request for file, request in files.items() if not file.exists()}:
            self.run(jobs.forecast, "predict", files=missing)

    def forecast_file(self, model: CachedModel, series: np.ndarray, origins: np.ndarray) -> Path:
        from_trial = model.folder.with_name(VALIDATION_FORECAST)
        if from_trial.exists() and np.array_equal((series, origins), self.splits.validation):
            return from_trial
        return self.dir / "forecasts" / f"{self.key(model.digest, series, origins)}.npy"

    def fit(self, cfg: DictConfig, name: str, what: str, seconds: float) -> CachedModel | None:
        """A model that is fitted like a trial's, but outside the search. None if that fails, or time is too short."""
        name = f"{name}-{self.key(training_key(cfg))}"
        return self.train([Training(name, f"Training {what}", partial(jobs.train, optional=True), cfg)], seconds)[0]

    def train(self, trainings: Sequence[Training], seconds: float, at_once: int = 1) -> list[CachedModel | None]:
        """The model of each. Those that are missing are trained, if there is time, and stop after these seconds."""
        models = {training.name: self._model_in(self.dir / training.name) for training in trainings}
        missing = {f"{self.dir.name}/{each.name}": each for each in trainings if not models[each.name].folder.is_dir()}
        shared, work = {"panel_dir": self.panel_dir, "deadline": time.time() + seconds}, {}
        for name, training in missing.items():
            if seconds:
                self.sweep.say(f"{training.doing}.")
                work[name] = partial(training.job, **shared), training.cfg
            else:
                self.sweep.warn(f"{training.doing} was left out under time_limit. Resume with more time to add it.")
        for name, result in self.sweep.run_many(work, at_once=at_once).items() if work else ():
            if isinstance(result, SweepError):
                self.sweep.warn(f"{missing[name].doing} failed, so the results do without it until a resume: {result}")
        return [model if model.folder.is_dir() else None for model in models.values()]

    def covariate_effects(self, best: Path) -> list[list[Any]]:
        file = self.dir / f"what-if-{self.key(*bundle_parts(best))}.json"
        if not file.exists():
            write_json(file, {"rows": self.run(jobs.what_if, "explain", best=best.absolute())}, version=VERSION)
        return read_json(file, version=VERSION)["rows"]

    def explanations(self, models: Sequence[ForecastModel]) -> list[dict[str, Any]]:
        """Of those models that can explain themselves."""
        folders = [model.folder for model in models if isinstance(model, CachedModel) and model.family.explains]
        if not folders:
            return []
        file = self.dir / f"explanation-{self.key(*folders)}.json"
        if not file.exists():
            series, origins = recent_windows(self.panel)
            explained = self.run(jobs.explain, "explain", series=series, origins=origins, models=folders)
            members = [{**member, "attention": member["attention"].tolist()} for member in explained]
            write_json(file, {"members": members}, version=VERSION)
        return read_json(file, version=VERSION)["members"]

    def run(self, job: Callable[..., Any], name: str, **arguments: Any) -> Any:
        bound = partial(job, panel_dir=self.panel_dir, **arguments)
        return self.sweep.run(bound, self.cfg, name=f"{self.dir.name}/{name}")

    def key(self, *parts: Path | np.ndarray | str) -> str:
        return digest(self.panel_dir.name, *parts)

    def _model_in(self, folder: Path) -> CachedModel:
        return CachedModel(folder / "checkpoints" / MODEL, self)
