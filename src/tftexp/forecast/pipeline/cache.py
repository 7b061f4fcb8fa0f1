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
from tftexp.forecast.pipeline.stored import MODEL, VALIDATION_FORECAST, VERSION, digest, forecast_file, read_forecast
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
    refits: dict[tuple[Path, Until], Training] = field(default_factory=dict)
    """By the model that they start from. Each takes a while to plan, and several steps ask for it."""
    _started: dict[str, Callable[[], Any]] = field(default_factory=dict)
    """What waits for each training that this command has begun, by its name."""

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
        missing = [
            (model.folder, series, origins)
            for models, series, origins in requests
            for model in models
            if isinstance(model, CachedModel) and not self.forecast_file(model, series, origins).exists()
        ]
        if missing:
            self.sweep.run(self.forecasting(missing), self.cfg, name=f"{self.dir.name}/predict")

    def forecasting(self, requests: Sequence[jobs.Request]) -> Callable[..., None]:
        return partial(jobs.forecast, panel_dir=self.panel_dir, into=self.dir, requests=requests)

    def forecast_file(self, model: CachedModel, series: np.ndarray, origins: np.ndarray) -> Path:
        from_trial = model.folder.with_name(VALIDATION_FORECAST)
        if from_trial.exists() and np.array_equal((series, origins), self.splits.validation):
            return from_trial
        return forecast_file(self.dir, self.panel_dir, model.digest, series, origins)

    def fitting(self, cfg: DictConfig, name: str, what: str) -> Training:
        """Of a model that is fitted like a trial's, but outside the search."""
        name = f"{name}-{self.key(training_key(cfg))}"
        return Training(name, f"Training {what}", partial(jobs.train, optional=True), cfg)

    def model_of(self, name: str) -> CachedModel:
        return self._model_in(self.dir / name)

    def start(
        self, training: Training, seconds: float, half: bool = False, then: Callable[[], None] | None = None
    ) -> None:
        """Begin it, if its model is missing and there is time. It stops after these seconds, and `then` follows."""
        if training.name in self._started:
            return
        if self.model_of(training.name).folder.is_dir():
            return then() if then else None
        if not seconds:
            return self.sweep.warn(f"{training.doing} was left out under time_limit. Resume with more time to add it.")
        self.sweep.say(f"{training.doing}.")
        job = partial(training.job, panel_dir=self.panel_dir, deadline=time.time() + seconds)
        name = f"{self.dir.name}/{training.name}"
        self._started[training.name] = self.sweep.start(job, training.cfg, name=name, half=half, then=then)

    def trained(self, training: Training) -> CachedModel | None:
        """Wait for it. None if it has failed, or was left out."""
        model, cause = self.model_of(training.name), "its folder was deleted"
        try:
            self._started.get(training.name, lambda: None)()
        except SweepError as error:
            cause = str(error)
        if model.folder.is_dir():
            return model
        if training.name in self._started:
            self.sweep.warn(f"{training.doing} failed, so the results do without it until a resume: {cause}")
        return None

    def covariate_effects(self, best: Path) -> Callable[[], list[list[Any]]]:
        return self._kept("what-if", "rows", bundle_parts(best), partial(jobs.what_if, best=best.absolute()))

    def explanations(self, models: Sequence[ForecastModel]) -> Callable[[], list[dict[str, Any]]]:
        """Of those models that can explain themselves."""
        folders = [model.folder for model in models if isinstance(model, CachedModel) and model.family.explains]
        if not folders:
            return list
        series, origins = recent_windows(self.panel)
        job = partial(jobs.explain, series=series, origins=origins, models=folders)
        return self._kept("explanation", "members", folders, job, half=True)

    def _kept(
        self, name: str, entry: str, inputs: Sequence[Path], job: Callable[..., Any], half: bool = False
    ) -> Callable[[], Any]:
        """Start the job, unless its result is on disk. Return what waits for the result."""
        file = self.dir / f"{name}-{self.key(*inputs)}.json"
        if file.exists():
            return lambda: read_json(file, version=VERSION)[entry]
        wait = self.sweep.start(partial(job, panel_dir=self.panel_dir), self.cfg, name=f"finish/{name}", half=half)

        def result() -> Any:
            write_json(file, {entry: wait()}, version=VERSION)
            return read_json(file, version=VERSION)[entry]

        return result

    def run(self, job: Callable[..., Any], name: str, **arguments: Any) -> Any:
        bound = partial(job, panel_dir=self.panel_dir, **arguments)
        return self.sweep.run(bound, self.cfg, name=f"{self.dir.name}/{name}")

    def key(self, *parts: Path | np.ndarray | str) -> str:
        return digest(self.panel_dir.name, *parts)

    def _model_in(self, folder: Path) -> CachedModel:
        return CachedModel(folder / "checkpoints" / MODEL, self)
