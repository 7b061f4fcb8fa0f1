"""What the pipeline runs on the ranks: a trial, a refit, forecasts and explanations.

The driver passes these functions to `Sweep.run`. Each family imports its own libraries when it is called.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.data.panel import Panel
from tftexp.forecast.ensemble.cold_start import newcomer_forecast
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import SIZE, losses
from tftexp.forecast.evaluate.what_if import covariate_effects
from tftexp.forecast.models.base import Explainable, LoadOptions, read_manifest
from tftexp.forecast.models.distributed import map_on_ranks, predict_on_ranks
from tftexp.forecast.models.family import Family, TrainingRun
from tftexp.forecast.models.registry import get_family, load_model
from tftexp.forecast.pipeline.data import open_data
from tftexp.forecast.pipeline.settings import Settings
from tftexp.forecast.pipeline.stored import MODEL, VALIDATION_FORECAST, digest, forecast_file, write_forecast
from tftexp.forecast.serving.bundle import Bundle

if TYPE_CHECKING:
    from omegaconf import DictConfig

    from tftexp import Trial
    from tftexp.forecast.evaluate.forecast import Forecast
    from tftexp.runner.task import TaskFunction

Request = tuple[Path, np.ndarray, np.ndarray]
"""A model's folder, and the series and origins to forecast."""


def train(
    cfg: DictConfig, trial: Trial, *, panel_dir: Path, deadline: float = math.inf, optional: bool = False
) -> float | list[float] | None:
    """Fit a model, leave it in the trial's checkpoint folder, and return a value for each objective."""
    settings = Settings.read(cfg)
    run, names = replace(training_run(settings, trial, panel_dir, deadline), optional=optional), settings.objectives
    actuals = Actuals.cut(run.panel, *run.splits.validation)
    fitted = settings.family.fit(run, actuals)
    if trial.rank != 0 or fitted is None:
        return None
    write_forecast(trial.checkpoint_dir / VALIDATION_FORECAST, fitted.validation_forecast)
    fitted.model.save(trial.checkpoint_dir / MODEL)

    values = {SIZE: float(fitted.parameter_count)}
    if set(names[1:]) - {SIZE}:
        values |= losses(actuals, fitted.validation_forecast, *names)
    values[names[0]] = fitted.validation_loss
    return [values[name] for name in names] if len(names) > 1 else values[names[0]]


def refit(
    cfg: DictConfig,
    trial: Trial,
    *,
    panel_dir: Path,
    source: Path,
    ends: np.ndarray,
    deadline: float = math.inf,
    epochs_trained: float | None = None,
    then: TaskFunction | None = None,
) -> None:
    """Train the model in `source` on the steps before `ends[series]`. `then` follows, and spares a launch."""
    settings = Settings.read(cfg)
    run = replace(training_run(settings, trial, panel_dir, deadline), epochs_trained=epochs_trained)
    if math.isfinite(deadline) and trial.mean(run.out_of_time):
        raise TimeoutError("time_limit left no time to start it")
    model = settings.family.refit(run, load_model(source, LoadOptions(trust_code=True)), ends)
    if trial.rank == 0 and model is not None:
        model.save(trial.checkpoint_dir / MODEL)
    if then is not None:
        trial.mean(0)  # The other ranks wait here until the model is saved.
        then(cfg, trial)


def forecast(cfg: DictConfig, trial: Trial, *, panel_dir: Path, into: Path, requests: Sequence[Request]) -> None:
    """Leave each forecast in a file under `into`, unless it is there."""
    panel, folders = Panel.load(panel_dir), dict.fromkeys(folder for folder, *_ in requests)
    for number, folder in enumerate(folders, start=1):
        chunk, of = get_family(read_manifest(folder)["family"]).windows_per_chunk, f", model {number} of {len(folders)}"
        model, key = load_model(folder, _to_forecast(trial)), digest(folder)
        for series, origins in (windows for own, *windows in requests if own == folder):
            if trial.mean(not (file := forecast_file(into, panel_dir, key, series, origins)).exists()):
                whole = predict_on_ranks(model, trial, panel, series, origins, chunk, of)
                if trial.rank == 0:
                    write_forecast(file, whole)


def forecast_new_series(cfg: DictConfig, trial: Trial, *, panel_dir: Path, best: Path) -> Forecast | None:
    """Of the series that have no history."""
    if trial.rank != 0:
        return None
    return newcomer_forecast(Bundle.read(best).load(_to_forecast(trial)), Panel.load(panel_dir))


def what_if(cfg: DictConfig, trial: Trial, *, panel_dir: Path, best: Path) -> list[list[Any]]:
    bundle = Bundle.read(best)
    windows = min((family.effect_windows for family, _ in bundle.families()), default=Family.effect_windows)
    model = replace(bundle.load(_to_forecast(trial)), trained_until=None)
    return covariate_effects(model, Panel.load(panel_dir), windows, partial(map_on_ranks, trial))


def explain(
    cfg: DictConfig, trial: Trial, *, panel_dir: Path, series: np.ndarray, origins: np.ndarray, models: Sequence[Path]
) -> list[dict[str, Any]]:
    """Each model's `Explanation` as plain data."""
    if trial.rank != 0:
        return []
    panel, loaded = Panel.load(panel_dir), (load_model(folder, _on_device(trial)) for folder in models)
    found = [model.explain(panel, series, origins) for model in loaded if isinstance(model, Explainable)]
    return [asdict(each) | {"attention": each.attention.tolist()} for each in found]


def export(cfg: DictConfig, trial: Trial, *, panel_dir: Path, model: Path, folder: Path) -> None:
    if trial.rank == 0:
        loaded: Any = load_model(model, LoadOptions(trust_code=True))
        loaded.export(Panel.load(panel_dir), folder)


def _on_device(trial: Trial) -> LoadOptions:
    from tftexp.forecast.models.cuda import configure_cuda

    configure_cuda(trial.device)
    return LoadOptions(str(trial.device), trust_code=True)


def _to_forecast(trial: Trial) -> LoadOptions:
    return replace(_on_device(trial), forecast_only=trial.device.type == "cpu")


def training_run(settings: Settings, trial: Trial, panel_dir: Path, deadline: float = math.inf) -> TrainingRun:
    panel, splits = open_data(panel_dir)
    return TrainingRun(
        trial=trial,
        panel=panel,
        panel_dir=panel_dir,
        splits=splits,
        config=settings.model,
        trainer=settings.trainer,
        callbacks=settings.callbacks,
        batch_size=settings.data.windows_per_batch,
        objective=settings.objectives[0],
        stages=settings.stages,
        deadline=deadline,
    )
