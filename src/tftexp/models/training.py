"""What runs on every rank: a trial's fit, and the refit of a trained model on more history."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from omegaconf import DictConfig
from optuna import TrialPruned
from torch.utils.data import DataLoader

from tftexp.config import read_group
from tftexp.data.config import DataConfig
from tftexp.data.panel import Panel
from tftexp.data.splits import split_panel
from tftexp.errors import InputError
from tftexp.evaluate.metrics import Actuals
from tftexp.evaluate.objective import SIZE, losses, objectives
from tftexp.features.prefetch import PrefetchedWindows
from tftexp.features.preprocessor import training_preprocessor
from tftexp.features.sampling import WindowSampler, origin_range
from tftexp.features.windows import Windows
from tftexp.models.config import ModelConfig, TrainerConfig
from tftexp.models.lightning_module import ForecastModule, Validation
from tftexp.models.neural import FORECAST_BATCH_SIZE, Model

if TYPE_CHECKING:
    from tftexp import Trial

# A refit starts from trained weights, so it takes these shares of a trial's steps and of its learning rate.
_REFIT_STEPS = 0.3
_REFIT_RATE = 0.3


def fit(cfg: DictConfig, trial: Trial, panel_dir: Path) -> float | list[float]:
    """Train on the training period, leave the best epoch's model in `checkpoint_dir/model`, and return its value."""
    data, settings = read_group(DataConfig, "data", cfg.data), read_group(TrainerConfig, "trainer", cfg.trainer)
    config = read_group(ModelConfig, "model", cfg.model)
    panel = Panel.load(panel_dir)
    periods = split_panel(panel, data)
    names, actuals = objectives(cfg), Actuals.cut(panel, *periods.validation)
    model = Model.new(config, training_preprocessor(panel, panel_dir, periods.train_end, config.max_encoder_length))

    batches = _batches_per_epoch(panel, periods.train_end, data, settings)
    steps = settings.max_epochs * batches
    trainer = _trainer(trial, settings, monitor="val_loss", mode="min", patience=settings.patience)
    rows = (panel.offsets[actuals.series] + actuals.origins).tolist()
    with _fitting(model, trial, settings):
        trainer.fit(
            ForecastModule(model, trial, steps, config.learning_rate, Validation(actuals, names[0])),
            _training_loader(panel, model, periods.train_end, batches, data.batch_size, trial.seed),
            _loader(Windows(panel, model.encoding), rows, _even_batch_size(len(rows))),
        )
    trial.set_user_attr("best_epoch", trainer.best_epoch)
    _keep(model, trial)

    values = {SIZE: float(model.parameter_count)}
    if set(names[1:]) - {SIZE}:
        values |= losses(actuals, model.predict(panel, *periods.validation))
    values[names[0]] = trainer.best_value
    return [values[name] for name in names] if len(names) > 1 else values[names[0]]


def refit(cfg: DictConfig, trial: Trial, panel_dir: Path, source: Path, until: Literal["test", "end"]) -> None:
    """Go on training the model in `source` on all history before the test period, or on all of it."""
    data, settings = read_group(DataConfig, "data", cfg.data), read_group(TrainerConfig, "trainer", cfg.trainer)
    panel = Panel.load(panel_dir)
    periods = split_panel(panel, data)
    ends = {"test": periods.test_start, "end": panel.lengths}[until]
    model = Model.load(source)
    model = model.with_encoding(model.encoding.extended(panel, ends))

    # Epochs are kept about as long as a trial's, so that an interrupted refit loses no more work.
    per_epoch = _batches_per_epoch(panel, periods.train_end, data, settings)
    epochs = max(1, round(_REFIT_STEPS * settings.max_epochs))
    batches = math.ceil(_REFIT_STEPS * settings.max_epochs * per_epoch / epochs)
    with _fitting(model, trial, settings):
        _trainer(trial, settings, monitor=None, max_epochs=epochs).fit(
            ForecastModule(model, trial, epochs * batches, _REFIT_RATE * model.config.learning_rate),
            _training_loader(panel, model, ends, batches, data.batch_size, trial.seed + 1),
        )
    if not all(parameter.isfinite().all() for parameter in model.network.parameters()):
        raise FloatingPointError("The refit diverged: its weights are not finite. Lower model.learning_rate.")
    _keep(model, trial)


def _even_batch_size(windows: int) -> int:
    """Validation deals whole batches to the ranks, so their number should divide by the usual counts of ranks."""
    return math.ceil(windows / (4 * math.ceil(windows / (4 * FORECAST_BATCH_SIZE))))


def _batches_per_epoch(panel: Panel, ends: np.ndarray, data: DataConfig, settings: TrainerConfig) -> int:
    if isinstance(settings.limit_train_batches, int):
        return settings.limit_train_batches
    return math.ceil(settings.limit_train_batches * origin_range(panel, ends)[1].sum() / data.batch_size)


@contextmanager
def _fitting(model: Model, trial: Trial, settings: TrainerConfig) -> Iterator[None]:
    if settings.tf32:
        torch.backends.cuda.matmul.fp32_precision = "tf32"

    def expand_best() -> None:
        if trial.rank == 0 and (best := trial.checkpoint_dir / "best.ckpt").exists():
            model.network.expand(best, best, optimizer=False)

    try:
        with model.network.fitting(compact=True, cuda_graphs=settings.cuda_graphs):
            yield
    except TrialPruned:
        expand_best()
        raise
    expand_best()


def _trainer(trial: Trial, settings: TrainerConfig, **options: Any) -> Any:
    precision = settings.lightning_precision
    if precision == "bf16-mixed" and trial.device.type == "cuda" and not torch.cuda.is_bf16_supported():
        raise InputError(f"{torch.cuda.get_device_name()} has no bfloat16. Set trainer.precision=16-mixed or 32-true.")
    common: dict[str, Any] = {
        "max_epochs": settings.max_epochs,
        "precision": precision,
        "deterministic": settings.deterministic,
        "gradient_clip_val": settings.gradient_clip_val,
        "loggers": settings.loggers,
        "stop_within_epoch": False,
    }
    return trial.trainer(**common | options)


def _training_loader(
    panel: Panel, model: Model, ends: np.ndarray, batches: int, batch_size: int, seed: int
) -> DataLoader:
    sampler = WindowSampler(panel, ends, batches * batch_size, seed)
    drawn = PrefetchedWindows(Windows(panel, model.encoding, ends), sampler, batch_size)
    return _loader(drawn, sampler, batch_size)


def _loader(windows: Windows | PrefetchedWindows, keys: Iterable[int], batch_size: int) -> DataLoader:
    return DataLoader(windows, batch_size, sampler=keys, collate_fn=lambda batch: batch)  # type: ignore[arg-type]


def _keep(model: Model, trial: Trial) -> None:
    if trial.rank == 0:
        model.save(trial.checkpoint_dir / "model")
