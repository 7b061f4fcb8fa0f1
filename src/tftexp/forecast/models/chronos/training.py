"""Fine-tune a Chronos checkpoint under the trial's trainer.

The package's own `fit` and training dataset would give every rank the same batches.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from chronos.chronos2.dataset import Chronos2Dataset
from chronos.utils import left_pad_and_stack_1D
from torch.utils.data import DataLoader

from tftexp.forecast.models import training
from tftexp.forecast.models.chronos import FAMILY
from tftexp.forecast.models.chronos.checkpoints import BOLT
from tftexp.forecast.models.chronos.model import ChronosModel, load_trained_weights, trained_weights
from tftexp.forecast.models.config import NetworkConfig
from tftexp.forecast.models.lightning_module import ForecastModule, Validation
from tftexp.forecast.windows.sampling import WindowSampler, locate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.evaluate.forecast import Forecast
    from tftexp.forecast.evaluate.metrics import Actuals
    from tftexp.forecast.models.family import TrainingRun


def fit(run: TrainingRun, model: ChronosModel, validation: Actuals) -> tuple[float, Forecast]:
    """Leave the model with the weights of the best validation, and return its loss and its forecast."""
    ends, trainer = run.splits.train_end, training.fit_trainer(run)
    batches = run.trainer.batches_per_epoch(run.panel, ends, run.batch_size)
    scored = Validation(validation, run.panel.offsets[validation.series] + validation.origins, run.objective)
    module = _FineTuning(run, model, run.config.learning_rate, run.trainer.planned_steps(batches), scored)
    validation_loader = _row_loader(run.panel, scored.rows.tolist(), FAMILY.windows_per_chunk, torch.tensor)
    trainer.fit(module, training_loader(run, model, ends, batches, run.trial.seed), validation_loader)
    module.network.to(run.trial.device)  # Lightning has moved it to the CPU.
    forecast = training.best_forecast(run, trainer, model, scored, FAMILY.windows_per_chunk)
    return training.after_fit(run, trainer, batches), forecast


def refit(run: TrainingRun, model: ChronosModel, ends: np.ndarray) -> ChronosModel:
    """Go on training the model on all steps before `ends[series]`."""
    per_epoch = run.trainer.batches_per_epoch(run.panel, run.splits.train_end, run.batch_size)
    trainer, batches, steps = training.refit_trainer(run, per_epoch)
    module = _FineTuning(run, model, run.trainer.schedule.refit_rate * run.config.learning_rate, steps)
    trainer.fit(module, training_loader(run, model, ends, batches, run.trial.seed + 1))
    training.after_refit(run, module.network)
    return model


def update(run: TrainingRun, model: ChronosModel, ends: np.ndarray) -> ChronosModel:
    return refit(training.as_update(run), model, ends)


class _FineTuning(ForecastModule):
    def __init__(
        self, run: TrainingRun, model: ChronosModel, rate: float, steps: int | None, scored: Validation | None = None
    ) -> None:
        config = NetworkConfig(quantiles=run.config.quantiles, learning_rate=rate)
        super().__init__(model.pipeline.model.train(), config, run.trial, run.trainer.schedule, steps, scored)
        self._predict = lambda rows: model.predict(run.panel, *locate(run.panel, rows))

    def training_step(self, batch: Any, index: int) -> torch.Tensor:
        loss: torch.Tensor = self.network(**batch).loss
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch["context"]))
        return loss

    def validation_step(self, rows: Any, index: int) -> None:
        self._forecasts.append((rows, torch.from_numpy(self._predict(rows.cpu().numpy()).quantiles).to(rows.device)))

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return trained_weights(self.network)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        load_trained_weights(self.network, state_dict)


class _RowSampler(WindowSampler):
    def __iter__(self) -> Iterator[int]:
        return iter(self.draw(self._epoch).tolist())


def training_loader(run: TrainingRun, model: ChronosModel, ends: np.ndarray, batches: int, seed: int) -> DataLoader:
    sampler = _RowSampler(run.panel, ends, batches * run.batch_size, seed, repeat=bool(run.trainer.overfit_batches))
    return _row_loader(run.panel, sampler, run.batch_size, partial(training_batch, model, run.panel, ends))


def _row_loader(panel: Panel, rows: Any, batch_size: int, collate: Any) -> DataLoader:
    every_row: Any = range(len(panel.target))
    return DataLoader(every_row, batch_size, sampler=rows, collate_fn=collate)


def training_batch(model: ChronosModel, panel: Panel, ends: np.ndarray, rows: list[int]) -> dict[str, Any]:
    """The arguments of the network's `forward`. Of a long horizon, it learns the steps that it forecasts at once."""
    pipeline, horizon = model.pipeline, panel.schema.horizon
    steps, inputs = min(horizon, pipeline.model_prediction_length), []
    targets = torch.full((len(rows), steps), torch.nan)
    for target, row, series, origin in zip(targets, rows, *locate(panel, np.array(rows)), strict=True):
        window = model.window(panel, series, origin)
        inputs.append(window.inputs)
        if window.scale:  # After a constant context, the forecast does not depend on the network.
            actual = panel.target[row : row + min(steps, ends[series] - origin)]
            target[: len(actual)] = torch.from_numpy((actual - window.centre) / window.scale)
    if model.kind is BOLT:
        return {"context": left_pad_and_stack_1D(inputs), "target": targets}
    # A row for each variable. As in a forecast, categories are encoded by the context's targets alone.
    patch = pipeline.model_output_patch_size
    (batch,) = Chronos2Dataset(inputs, pipeline.model_context_length, horizon, sys.maxsize, patch, mode="test")
    future_target = torch.full((len(batch["context"]), steps), torch.nan)
    future_target[[first for first, _ in batch["target_idx_ranges"]]] = targets
    return {
        "context": batch["context"],
        "group_ids": batch["group_ids"],
        "future_covariates": batch["future_covariates"][:, :steps],
        "future_target": future_target,
        "num_output_patches": math.ceil(steps / patch),
    }
