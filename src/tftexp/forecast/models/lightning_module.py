"""The Lightning module that trains any `Network`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from tftexp.forecast.evaluate.forecast import Forecast, Levels
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import losses
from tftexp.forecast.models.losses import ConfiguredLoss
from tftexp.forecast.models.network import Network, unscaled_forecast
from tftexp.forecast.models.optimizers import make_optimizer, make_scheduler
from tftexp.forecast.models.partwise import loss_in_parts

if TYPE_CHECKING:
    from tftexp import Trial
    from tftexp.forecast.features.batches import Batch
    from tftexp.forecast.models.config import NetworkConfig
    from tftexp.forecast.models.schedule import Schedule

Gather = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Validation:
    actuals: Actuals
    rows: np.ndarray
    """The panel row of each window's origin, in ascending order."""
    loss: str
    """Which of `objective.LOSSES` is logged as `val_loss`."""
    best: dict[float, Forecast] = field(default_factory=dict)
    """The best forecast of all windows so far, under its loss."""

    def log(self, module: LightningModule, gather: Gather, parts: list[tuple[Tensor, Tensor]], levels: Levels) -> None:
        """Collective: score all ranks' rows and quantiles, in one order whatever their number. A rank may have none."""
        shape = 0, self.actuals.values.shape[1], len(levels.values)
        nothing = torch.empty(shape, dtype=torch.float64, device=module.device)
        none = nothing.new_empty(0, dtype=torch.int64), nothing
        rows, quantiles = (gather(torch.cat(tensors)) for tensors in zip(none, *parts, strict=True))
        parts.clear()
        order = rows.argsort()
        # With `limit_val_batches`, and in the sanity check, only some of the windows were forecast.
        actuals = self.actuals.take(np.searchsorted(self.rows, rows[order].numpy()))
        forecast = Forecast(quantiles[order].numpy(), levels)
        scores = losses(actuals, forecast, self.loss)
        if len(rows) == len(self.rows) and scores[self.loss] < min(self.best, default=np.inf):
            self.best.clear()
            self.best[scores[self.loss]] = forecast
        for name, value in (("loss", scores[self.loss]), ("mase", scores["mase"]), ("wql", scores["wql"])):
            module.log(f"val_{name}", torch.tensor(value, dtype=torch.float64))


class ForecastModule(LightningModule):
    def __init__(
        self,
        network: Network,
        config: NetworkConfig,
        trial: Trial,
        schedule: Schedule,
        steps: int | None,
        validation: Validation | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self._config, self._schedule, self._steps, self._validation = config, schedule, steps, validation
        # Callbacks such as weight averaging deep-copy the module. A function is shared, where a trial would be copied.
        self._gather = lambda tensor: trial.gather(tensor)
        self._loss = config.loss and ConfiguredLoss(config.loss, config.levels.values)
        self._forecasts: list[tuple[torch.Tensor, torch.Tensor]] = []

    def training_step(self, batch: Batch, index: int) -> torch.Tensor:
        loss_of = partial(self._loss, self.network) if self._loss else self.network.loss
        most = self.network._windows_per_pass
        if most and len(batch.rows) > most and batch.rows.is_cpu:
            loss = loss_in_parts(loss_of, self.parameters(), batch, most)
        else:
            loss = loss_of(batch)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.rows))
        return loss

    def validation_step(self, batch: Batch, index: int) -> None:
        self._forecasts.append((batch.rows, unscaled_forecast(self.network, batch)))

    def on_validation_epoch_end(self) -> None:
        if self._validation is not None:
            self._validation.log(self, self._gather, self._forecasts, self._config.levels)

    def configure_optimizers(self) -> Any:
        optimizer = make_optimizer(self._config, self.parameters(), self.trainer.precision)
        return {
            "optimizer": optimizer,
            "lr_scheduler": make_scheduler(self._config, optimizer, self._schedule, self._steps),
        }

    # Checkpoints hold the network's weights under their own names, with no prefix.

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.network.state_dict(*args, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return self.network.load_state_dict(state_dict, strict, assign)
