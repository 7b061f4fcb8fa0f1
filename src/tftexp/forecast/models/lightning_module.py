"""The Lightning module that trains any `Network`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from tftexp.forecast.evaluate.forecast import Forecast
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


@dataclass(frozen=True)
class Validation:
    actuals: Actuals
    rows: np.ndarray
    """The panel row of each window's origin, in ascending order."""
    loss: str
    """Which of `objective.LOSSES` is logged as `val_loss`."""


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
        self.validation_seconds = self._validation_start = 0.0
        """How long the latest validation took."""

    def training_step(self, batch: Batch, index: int) -> torch.Tensor:
        loss_of = partial(self._loss, self.network) if self._loss else self.network.loss
        most = self.network._windows_per_pass
        if most and len(batch.rows) > most and batch.rows.is_cpu:
            loss = loss_in_parts(loss_of, self.parameters(), batch, most)
        else:
            loss = loss_of(batch)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.rows))
        return loss

    def on_validation_epoch_start(self) -> None:
        self._validation_start = time.monotonic()

    def validation_step(self, batch: Batch, index: int) -> None:
        self._forecasts.append((batch.rows, unscaled_forecast(self.network, batch)))

    def on_validation_epoch_end(self) -> None:
        if self._validation is None:
            return
        rows, forecast = self._gather_forecasts()
        self.validation_seconds = time.monotonic() - self._validation_start
        # With `limit_val_batches`, and in the sanity check, only some of the windows were forecast.
        actuals = self._validation.actuals.take(np.searchsorted(self._validation.rows, rows))
        found = losses(actuals, forecast, self._validation.loss)
        for name, value in (("loss", found[self._validation.loss]), ("mase", found["mase"]), ("wql", found["wql"])):
            self.log(f"val_{name}", torch.tensor(value, dtype=torch.float64))

    def _gather_forecasts(self) -> tuple[np.ndarray, Forecast]:
        """Every rank's forecasts, in one order whatever the number of ranks. A rank may have none."""
        spec = self.network.spec
        nothing = torch.empty(0, spec.horizon, len(spec.levels), dtype=torch.float64, device=self.device)
        none = nothing.new_empty(0, dtype=torch.int64), nothing
        rows, quantiles = (self._gather(torch.cat(parts)) for parts in zip(none, *self._forecasts, strict=True))
        self._forecasts.clear()
        order = rows.argsort()
        return rows[order].numpy(), Forecast(quantiles[order].numpy(), self._config.levels)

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
