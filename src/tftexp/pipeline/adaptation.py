"""How the default search adapts to the table: what it leaves out, and when it has seen enough."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tftexp.data.splits import split_panel
from tftexp.evaluate.metrics import Actuals
from tftexp.pipeline.selection import significantly_better
from tftexp.pipeline.stored import MODEL, VALIDATION_FORECAST, StoredModel, read_forecast

if TYPE_CHECKING:
    from tftexp.data.config import DataConfig
    from tftexp.data.panel import Panel
    from tftexp.features.preprocessor import Preprocessor
    from tftexp.pipeline.settings import Settings
    from tftexp.task import Sweep

_LEAST_TRIALS, _LEAST_COMPLETE = 5, 3


def idle_keys(settings: Settings, preprocessor: Preprocessor, has_known_covariates: bool) -> list[str]:
    """The keys whose value changes nothing, for this table and these settings."""
    idle = {
        "model.effects": not has_known_covariates,
        "model.inputs": preprocessor.configured(None, 1.0, "lagged") == preprocessor,
        "model.context_factor": getattr(settings.model, "max_encoder_length", None) is not None,
        "trainer.length_factor": settings.trainer.limit_train_batches is not None,
    }
    return [key for key, is_idle in idle.items() if is_idle]


def only_noise_differs(sweep: Sweep, panel: Panel, data: DataConfig) -> bool:
    """Whether enough trials have ended, and the best is not significantly better than any other that completed."""
    ended = [trial for trial in sweep.trials if trial.state in ("COMPLETE", "PRUNED")]
    files = [trial.dir / "checkpoints" / VALIDATION_FORECAST for trial in sweep.best]
    if len(ended) < _LEAST_TRIALS or len(files) < _LEAST_COMPLETE or not all(file.exists() for file in files):
        return False
    validation = Actuals.cut(panel, *split_panel(panel, data).validation)
    best, *others = (read_forecast(file, StoredModel(file.with_name(MODEL)).levels) for file in files)
    return not any(significantly_better(validation, best, other) for other in others)
