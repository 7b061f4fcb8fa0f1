"""How the default search adapts to the table: what it leaves out or shortens, and when it has seen enough."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.ensemble.selection import significantly_better
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.features.prepared import prepared
from tftexp.forecast.models.trainer_config import TrainerConfig
from tftexp.forecast.pipeline.stored import MODEL, VALIDATION_FORECAST, StoredModel, read_forecast

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np

    from tftexp import Sweep, TrialRecord
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.splits import Splits
    from tftexp.forecast.features.preprocessor import Preprocessor
    from tftexp.forecast.pipeline.settings import Settings

_LEAST_TRIALS, _LEAST_COMPLETE = 5, 3
_COSTLY_STEPS = 1300
"""A table is costly from this many batches in a default epoch times steps in a default window."""
COSTLY_CEILINGS = {"trainer.length_factor": 1.5}
"""Longer trials gain nothing there on average."""
_BUDGET, _BUDGET_TRIALS = 3_000_000, 4
"""For a costly table: the time steps of all training windows, and the trials that run even if they take more. It is a
count rather than a time, so that a slow machine runs the same trials as a quick one."""


def survey(settings: Settings, panel: Panel, panel_dir: Path, ends: np.ndarray) -> tuple[list[str], bool]:
    """The idle keys, and whether the table is costly."""
    preprocessor = prepared(panel, panel_dir, ends, settings.stages)
    idle = idle_keys(settings, preprocessor, bool(panel.schema.declared_known or panel.schema.holidays))
    return idle, is_costly(settings, panel, ends, preprocessor) and settings.trainer.length_factor == 1


def idle_keys(settings: Settings, preprocessor: Preprocessor, has_known_covariates: bool) -> list[str]:
    """The keys whose value changes nothing, for this table and these settings."""
    idle = {
        "model.effects": not has_known_covariates or settings.stages.base.name != "linear",
        "model.inputs": preprocessor.configured(None, 1.0, "lagged") == preprocessor,
        "model.context_factor": getattr(settings.model, "max_encoder_length", None) is not None,
        "trainer.length_factor": settings.trainer.limit_train_batches is not None,
    }
    return [key for key, is_idle in idle.items() if is_idle]


def is_costly(settings: Settings, panel: Panel, ends: np.ndarray, preprocessor: Preprocessor) -> bool:
    """It follows from the table alone, so a resume with other settings has the same space."""
    steps = settings.trainer.schedule.default_batches(panel, ends) * (
        preprocessor.context_length + preprocessor.horizon
    )
    return steps >= _COSTLY_STEPS


def has_default_length(settings: Settings) -> bool:
    keys = ("max_epochs", "limit_train_batches", "max_steps", "max_time", "min_epochs", "min_steps")
    is_default = all(getattr(settings.trainer, key) == getattr(TrainerConfig, key) for key in keys)
    return is_default and settings.data.batch_size == DataConfig.batch_size


def spent_budget(trials: Sequence[TrialRecord]) -> bool:
    ended = _ended(trials)
    trained = sum(trial.attrs.get("time_steps_trained", 0) for trial in ended)
    return len(ended) >= _BUDGET_TRIALS and trained >= _BUDGET and any(trial.state == "COMPLETE" for trial in ended)


def only_noise_differs(sweep: Sweep, panel: Panel, splits: Splits) -> bool:
    """Whether enough trials have ended, and the best is not significantly better than any other that completed."""
    ended = _ended(sweep.trials)
    files = [trial.dir / "checkpoints" / VALIDATION_FORECAST for trial in sweep.best]
    if len(ended) < _LEAST_TRIALS or len(files) < _LEAST_COMPLETE or not all(file.exists() for file in files):
        return False
    validation = Actuals.cut(panel, *splits.validation)
    best, *others = (read_forecast(file, StoredModel(file.with_name(MODEL)).levels) for file in files)
    return not any(significantly_better(validation, best, other) for other in others)


def _ended(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    return [trial for trial in trials if trial.state in ("COMPLETE", "PRUNED")]
