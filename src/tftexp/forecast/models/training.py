"""Train a network on every rank: a trial's fit, and the refit of a trained model on more history."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn
from torch.utils.data import DataLoader

from tftexp.forecast.features.batches import Windows
from tftexp.forecast.features.prefetch import KeptWindows, PrefetchedWindows
from tftexp.forecast.features.prepared import extended, prepared
from tftexp.forecast.models.cuda import configure_cuda
from tftexp.forecast.models.distributed import predict_on_ranks
from tftexp.forecast.models.family import Fitted, NeuralFamily, TrainingRun
from tftexp.forecast.models.lightning_module import ForecastModule, Validation
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.models.neural import NeuralModel
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.targets import built
from tftexp.forecast.windows.sampling import WindowSampler, whole_windows

if TYPE_CHECKING:
    from tftexp.forecast.evaluate.forecast import Forecast
    from tftexp.forecast.evaluate.metrics import Actuals
    from tftexp.forecast.models.base import Predictor

_NOT_IN_A_REFIT = (
    "min_epochs",
    "min_steps",
    "max_steps",
    "max_time",
    "val_check_interval",
    "check_val_every_n_epoch",
    "profiler",
)


class _Deadline(Callback):
    """Lightning's Timer would count the time before a resume too, and would displace `trainer.max_time`."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero and time.time() >= self._deadline:
            trainer.should_stop = True


def fit(run: TrainingRun, validation: Actuals) -> Fitted:
    """Train on the training split. The model has the weights of the best validation."""
    panel, ends, settings = run.panel, run.splits.train_end, run.trainer
    preprocessor = prepared(panel, run.panel_dir, ends, run.stages).configured(
        run.config.max_encoder_length, run.config.context_factor, run.config.inputs
    )
    family = cast(NeuralFamily, get_family(run.config.family))
    model = family.new_model(run.config, preprocessor)

    batches = _batches_per_epoch(run)
    rows = panel.offsets[validation.series] + validation.origins
    scored = Validation(validation, rows, run.objective)
    trainer = fit_trainer(run)
    module = ForecastModule(
        model.network, run.config, run.trial, settings.schedule, settings.planned_steps(batches), scored
    )
    training_loader = _training_loader(run, model, ends, batches, run.trial.seed)
    kept = KeptWindows(Windows(panel, preprocessor, memo=run.memo), run.trial.device)
    size = even_batch_size(len(rows), model.batch_size())
    with family.training_context(model.network, run):
        trainer.fit(module, training_loader, _loader(kept, rows.tolist(), size))
    model.network.to(run.trial.device)  # Lightning has moved it to the CPU.
    return fit_result(run, trainer, model, batches, best_forecast(run, trainer, model, scored, size))


def fit_trainer(run: TrainingRun) -> Any:
    arguments = _trainer_arguments(run)
    # The user's own EarlyStopping takes the place of `trainer.patience`.
    patience = None if any(isinstance(one, EarlyStopping) for one in arguments["callbacks"]) else run.trainer.patience
    return run.trial.trainer(**arguments, monitor="val_loss", mode="min", patience=patience)


def after_fit(run: TrainingRun, trainer: Any, batches: int) -> float:
    """After a fit with epochs of so many batches: note how long it was of use. Returns the kept weights' loss."""
    panel, ends, settings = run.panel, run.splits.train_end, run.trainer
    epochs = trainer.global_step / settings.steps_per_epoch(batches)
    run.trial.set_user_attr("best_epoch", trainer.best_epoch)
    if trainer.best_path and trainer.best_epoch is not None:
        # The epochs after the best one overfitted, so they must not lengthen the refit. If the first was the best, most
        # of a long one may have overfitted too.
        useful = (
            trainer.best_epoch + 1
            if trainer.best_epoch or epochs <= 1
            else settings.schedule.default_batches(panel, ends) / batches
        )
        run.trial.set_user_attr("epochs_trained", min(epochs, trainer.best_epoch + 1, useful))
    elif run.out_of_time or settings.max_seconds or run.trainer.planned_steps(batches) is None:
        run.trial.set_user_attr("epochs_trained", epochs)
    # Without a checkpoint to go back to, the weights are the last ones, and so the value must be too.
    value = trainer.best_value if trainer.best_path else float(trainer.callback_metrics["val_loss"])
    assert value is not None
    return value


def best_forecast(run: TrainingRun, trainer: Any, model: Predictor, scored: Validation, batch_size: int) -> Forecast:
    """Collective: the kept weights' forecast of validation, in full precision.

    Training has usually made it. If not, as after a resume, the same batches give the same digits.
    """
    is_kept = trainer.best_path and trainer.best_value in scored.best and run.trainer.lightning_precision == "32-true"
    if run.trial.mean(bool(is_kept)) == 1:  # Unlike machines may round the loss differently.
        return scored.best[trainer.best_value]
    return predict_on_ranks(model, run.trial, run.panel, *run.splits.validation, batch_size)


def fit_result(run: TrainingRun, trainer: Any, model: Any, batches: int, forecast: Forecast) -> Fitted:
    """From the model with the best weights, and its forecast of validation."""
    panel, ends, value = run.panel, run.splits.train_end, after_fit(run, trainer, batches)
    if (model := with_mean(run, model, ends)).mean is not None:
        forecast = model.mean.apply(panel, *run.splits.validation, forecast)
    return Fitted(model, value, model.parameter_count, forecast)


def refit(run: TrainingRun, model: NeuralModel, ends: np.ndarray) -> NeuralModel:
    return with_mean(run, _train_on(run, model, ends), ends)


def update(run: TrainingRun, model: NeuralModel, ends: np.ndarray) -> NeuralModel:
    """A shorter refit. The mean's few weights hardly move with one more month, so they stay."""
    trained = _train_on(as_update(run), model, ends)
    return replace(trained, mean=model.mean) if model.mean else with_mean(run, trained, ends)


def as_update(run: TrainingRun) -> TrainingRun:
    return replace(run, epochs_trained=run.trainer.schedule.update_length * (run.trainer.epoch_limit or 1))


def _train_on(run: TrainingRun, model: NeuralModel, ends: np.ndarray) -> NeuralModel:
    """Go on training on all steps before `ends[series]`, with the default schedule and no validation."""
    model = model.with_preprocessor(extended(model.preprocessor, run.panel, run.panel_dir, ends))
    schedule = run.trainer.schedule
    config = replace(run.config, learning_rate=schedule.refit_rate * run.config.learning_rate, scheduler=None)
    trainer, batches, steps = refit_trainer(run, _batches_per_epoch(run))
    with model.family.training_context(model.network, run):
        trainer.fit(
            ForecastModule(model.network, config, run.trial, schedule, steps),
            _training_loader(run, model, ends, batches, run.trial.seed + 1),
        )
    after_refit(run, model.network)
    return model


def refit_trainer(run: TrainingRun, per_epoch: int) -> tuple[Any, int, int]:
    """The trainer, the batches in its epochs and its optimiser steps, after a trial of `per_epoch` batches an epoch."""
    # Epochs are kept about as long as a trial's, so that an interrupted refit loses no more work.
    trained = run.epochs_trained or (run.trainer.planned_steps(per_epoch) or 1) / run.trainer.steps_per_epoch(per_epoch)
    length = run.trainer.schedule.refit_length * trained
    epochs = max(1, round(length))
    batches = math.ceil(length * per_epoch / epochs)

    arguments = {key: value for key, value in _trainer_arguments(run).items() if key not in _NOT_IN_A_REFIT}
    arguments["callbacks"] = [one for one in arguments["callbacks"] if not getattr(one, "monitor", None)]
    arguments["max_epochs"] = epochs
    return run.trial.trainer(**arguments, monitor=None), batches, epochs * run.trainer.steps_per_epoch(batches)


def after_refit(run: TrainingRun, network: nn.Module) -> None:
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise FloatingPointError("The refit diverged: its weights are not finite. Lower model.learning_rate.")
    network.to(run.trial.device)


def with_mean(run: TrainingRun, model: Any, ends: np.ndarray) -> Any:
    """Collective: all ranks forecast. Only rank 0's model is kept, so only that one gets a mean."""
    windows = run.panel, *whole_windows(run.panel, ends)
    forecast = predict_on_ranks(model, run.trial, *windows, model.chunk_size(), " to fit the mean")
    return model if run.trial.rank else replace(model, mean=MeanRegression.fit_to(*windows, forecast, run.config.mean))


def _batches_per_epoch(run: TrainingRun) -> int:
    return run.trainer.batches_per_epoch(run.panel, run.splits.train_end, run.batch_size)


def _trainer_arguments(run: TrainingRun) -> dict[str, Any]:
    settings = run.trainer
    configure_cuda(run.trial.device, settings.lightning_precision, settings.tf32)
    arguments = {key: built(f"trainer.{key}", value) for key, value in settings.lightning_arguments().items()}
    listed = arguments.get("callbacks", [])
    grouped = [built(f"callbacks.{name}", node) for name, node in run.callbacks.items() if node is not None]
    callbacks = [*(listed if isinstance(listed, list) else [listed]), *grouped]
    # Stopping within an epoch costs a collective in every step, so it is on only where it is needed.
    if has_deadline := math.isfinite(run.deadline):
        callbacks.append(_Deadline(run.deadline))
    return arguments | {"callbacks": callbacks, "loggers": settings.loggers, "stop_within_epoch": has_deadline}


def even_batch_size(windows: int, most: int) -> int:
    """Validation deals whole batches to the ranks, so their number should divide by the usual counts of ranks."""
    return math.ceil(windows / (4 * math.ceil(windows / (4 * most))))


def _training_loader(run: TrainingRun, model: NeuralModel, ends: np.ndarray, batches: int, seed: int) -> DataLoader:
    sampler = WindowSampler(run.panel, ends, batches * run.batch_size, seed, repeat=bool(run.trainer.overfit_batches))
    windows, device = Windows(run.panel, model.preprocessor, ends, run.memo), run.trial.device
    return _loader(PrefetchedWindows(windows, sampler, run.batch_size, device), sampler, run.batch_size)


def _loader(windows: Any, keys: Iterable[int], batch_size: int) -> DataLoader:
    return DataLoader(windows, batch_size, sampler=keys, collate_fn=lambda batch: batch)
