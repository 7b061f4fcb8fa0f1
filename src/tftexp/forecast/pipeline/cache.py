"""The costly steps of finishing, run on the ranks. Each result is kept in finish/ under a digest of its inputs.

So a resumed sweep repeats only what an interruption cut short, or what its new trials changed.
"""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from omegaconf import DictConfig

from tftexp.errors import InputError, SweepError
from tftexp.files import read_json, write_json
from tftexp.forecast.pipeline import jobs
from tftexp.forecast.pipeline.settings import training_key
from tftexp.forecast.pipeline.stored import MODEL, VALIDATION_FORECAST, VERSION, StoredModel, digest, read_forecast
from tftexp.forecast.report.explanation import recent_windows
from tftexp.forecast.serving.bundle import bundle_parts

if TYPE_CHECKING:
    import pandas as pd

    from tftexp import Sweep, TrialRecord
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.splits import Splits
    from tftexp.forecast.evaluate.forecast import Forecast
    from tftexp.forecast.models.base import ForecastModel
    from tftexp.forecast.models.family import Family

CHALLENGER_FITS = 3
"""A challenger is fitted, and refitted twice."""
Until = Literal["test", "end"]
"""How far a refit trains: up to the test split, or on all history."""


@dataclass(frozen=True)
class CachedModel(StoredModel):
    """A trained model as a `ForecastModel` in the driver, which imports no torch. The ranks make its forecasts."""

    cache: FinishCache = field(compare=False)

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        assert panel is self.cache.panel
        self.cache.prefetch([self], series, origins)
        return read_forecast(self.cache.forecast_file(self, series, origins), self.levels)

    def save(self, folder: Path) -> None:
        shutil.copytree(self.folder, folder)


@dataclass(frozen=True)
class FinishCache:
    cfg: DictConfig
    sweep: Sweep
    panel: Panel
    panel_dir: Path
    """Its name is a digest of the data and its splits."""
    splits: Splits
    refit_seconds: float = math.inf
    """Under `time_limit`, the longest that one refit may train."""
    spare_seconds: float = math.inf
    """Under `time_limit`, what the planned steps leave for training one more model."""
    challenger_seconds: float = math.inf
    """Under `time_limit`, the longest that each of a challenger's fits may take."""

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

    def ends(self, until: Until) -> np.ndarray:
        return self.splits.test_start if until == "test" else self.panel.lengths

    def trained_until(self, until: Until) -> int | None:
        """As in `Ensemble`."""
        ends = self.ends(until)
        return int((self.panel.starts + ends)[ends > 0].max())

    def prefetch(self, models: Iterable[ForecastModel | None], series: np.ndarray, origins: np.ndarray) -> None:
        """Make these models' missing forecasts in one launch, which is quicker than one launch for each."""
        cached = [model for model in models if isinstance(model, CachedModel)]
        files = {self.forecast_file(model, series, origins): model.folder for model in cached}
        if missing := {file: folder for file, folder in files.items() if not file.exists()}:
            self._run(jobs.forecast, self.cfg, "predict", files=missing, series=series, origins=origins)

    def forecast_file(self, model: CachedModel, series: np.ndarray, origins: np.ndarray) -> Path:
        from_trial = model.folder.with_name(VALIDATION_FORECAST)
        if from_trial.exists() and np.array_equal((series, origins), self.splits.validation):
            return from_trial
        return self.dir / "forecasts" / f"{self._key(model.folder, series, origins)}.npy"

    def refit(self, trial: TrialRecord, until: Until) -> CachedModel:
        """The trial's model trained on more history. If that fails or is not possible, the model as it is."""
        source, cfg = self.trial_model(trial), self.sweep.config(trial)
        epochs = trial.attrs.get("epochs_trained")
        return self._refit(source, cfg, until, str(trial.number), f"trial {trial.number}", self.refit_seconds, epochs)

    def refit_challenger(self, source: CachedModel, cfg: DictConfig, until: Until) -> CachedModel:
        return self._refit(source, cfg, until, source.family.name, source.family.title, self.challenger_seconds)

    def train(self, cfg: DictConfig, name: str, what: str) -> CachedModel | None:
        """A model that is fitted like a trial's, but outside the search. None if that fails, or time is too short."""
        return self._fit(cfg, name, what, self.spare_seconds >= self.best[0].seconds, math.inf)

    def train_challenger(self, cfg: DictConfig, family: Family) -> CachedModel | None:
        seconds = self.challenger_seconds
        # One that is not refitted has the time of its refits too.
        seconds *= 1 if family.refits else CHALLENGER_FITS
        return self._fit(cfg, family.name, f"the challenger {family.title}", seconds > 0, time.time() + seconds)

    def forecast_new_series(self, best: Path) -> pd.DataFrame:
        return self._run(jobs.forecast_new_series, self.cfg, "predict", best=best.absolute())

    def covariate_effects(self, best: Path) -> list[list[Any]]:
        file = self.dir / f"effects-{self._key(*bundle_parts(best))}.json"
        if not file.exists():
            write_json(
                file, {"rows": self._run(jobs.what_if, self.cfg, "explain", best=best.absolute())}, version=VERSION
            )
        return read_json(file, version=VERSION)["rows"]

    def explanations(self, models: Sequence[ForecastModel]) -> list[dict[str, Any]]:
        """Of those models that can explain themselves."""
        folders = [model.folder for model in models if isinstance(model, CachedModel) and model.family.explains]
        if not folders:
            return []
        file = self.dir / f"explanation-{self._key(*folders)}.json"
        if not file.exists():
            series, origins = recent_windows(self.panel)
            found = self._run(jobs.explain, self.cfg, "explain", series=series, origins=origins, models=folders)
            members = [{**member, "attention": member["attention"].tolist()} for member in found]
            write_json(file, {"members": members}, version=VERSION)
        return read_json(file, version=VERSION)["members"]

    def _model_in(self, folder: Path) -> CachedModel:
        return CachedModel(folder / "checkpoints" / MODEL, self)

    def _fit(self, cfg: DictConfig, name: str, what: str, has_time: bool, deadline: float) -> CachedModel | None:
        name = f"{name}-{self._key(training_key(cfg))}"
        if not has_time and not self._model_in(self.dir / name).folder.is_dir():
            self.sweep.warn(f"time_limit left no time to train {what}.")
            return None
        return self._train(name, f"Training {what}", partial(jobs.train, deadline=deadline, optional=True), cfg)

    def _refit(
        self,
        source: CachedModel,
        cfg: DictConfig,
        until: Until,
        label: str,
        what: str,
        seconds: float,
        epochs: float | None = None,
    ) -> CachedModel:
        if not source.family.refits or source.manifest["config"].get("learning_rate") == 0:
            return source
        name = f"refit-{label}-{until}-{self._key(source.folder, training_key(cfg))}"
        history = "all history" if until == "end" else "the history before the test period"
        deadline = time.time() + seconds
        job = partial(jobs.refit, source=source.folder, ends=self.ends(until), epochs_trained=epochs, deadline=deadline)
        return self._train(name, f"Refitting {what} on {history}", job, cfg) or source

    def _train(self, name: str, doing: str, function: Any, cfg: DictConfig) -> CachedModel | None:
        model = self._model_in(self.dir / name)
        if not model.folder.is_dir():
            self.sweep.say(f"{doing}.")
            try:
                self._run(function, cfg, name)
            except SweepError as error:
                self.sweep.warn(f"{doing} failed, so the results do without it: {error}")
                return None
        return model

    def _run(self, function: Any, cfg: DictConfig, name: str, **arguments: Any) -> Any:
        bound = partial(function, panel_dir=self.panel_dir, **arguments)
        return self.sweep.run(bound, cfg, name=f"{self.dir.name}/{name}")

    def _key(self, *parts: Path | np.ndarray | str) -> str:
        return digest(self.panel_dir.name, *parts)
