"""The Lightning module that trains a network.

The stock class is a Lightning module too, but its steps log and interpret every batch, score each rank on its own, and
turn a non-finite loss into a finite one. Only its `forward` is used.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from tftexp.evaluate.metrics import QUANTILES, Actuals
from tftexp.evaluate.objective import losses
from tftexp.models.tft.network import forecast, upstream_input

if TYPE_CHECKING:
    from tftexp import Trial
    from tftexp.features.windows import Batch
    from tftexp.models.neural import Model


@dataclass(frozen=True)
class Validation:
    actuals: Actuals
    """In the order of the panel's rows."""
    loss: str
    """Which of `objective.LOSSES` is logged as `val_loss`."""


class ForecastModule(LightningModule):
    levels: torch.Tensor

    def __init__(
        self, model: Model, trial: Trial, steps: int, learning_rate: float, validation: Validation | None = None
    ) -> None:
        super().__init__()
        self.network = model.network
        self.register_buffer("levels", torch.tensor(QUANTILES), persistent=False)
        self._config, self._trial, self._validation = model.config, trial, validation
        self._steps, self._learning_rate = steps, learning_rate
        self._forecasts: list[tuple[torch.Tensor, torch.Tensor]] = []

    def training_step(self, batch: Batch, index: int) -> torch.Tensor:
        loss = quantile_loss(self.network(upstream_input(batch)).prediction, batch, self.levels)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.rows))
        return loss

    def validation_step(self, batch: Batch, index: int) -> None:
        self._forecasts.append((batch.rows.cpu(), forecast(self.network, batch).cpu()))

    def on_validation_epoch_end(self) -> None:
        if self._validation is not None:
            found = losses(self._validation.actuals, self._gather(self._validation.actuals))
            for name, value in (("loss", found[self._validation.loss]), ("mase", found["mase"]), ("wql", found["wql"])):
                self.log(f"val_{name}", torch.tensor(value, dtype=torch.float64))

    def _gather(self, actuals: Actuals) -> np.ndarray:
        """Every rank's forecasts, in one order whatever the number of ranks. A rank may have none."""
        none = torch.empty(0, dtype=torch.int64), torch.empty(0, actuals.values.shape[1], len(QUANTILES)).double()
        rows, forecasts = (self._trial.gather(torch.cat(parts)) for parts in zip(none, *self._forecasts, strict=True))
        self._forecasts.clear()
        return forecasts[rows.argsort()].numpy()

    def configure_optimizers(self) -> Any:
        config = self._config
        options: dict[str, Any] = {"lr": self._learning_rate, "weight_decay": config.weight_decay}
        if config.optimizer == "sgd":
            options["momentum"] = config.momentum
        # Lightning refuses to clip the gradients of a fused optimiser under mixed precision.
        options["fused" if self.trainer.precision == "32-true" else "foreach"] = True
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[config.optimizer]
        optimizer = kind(self.parameters(), **options)
        steps = self._steps
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    # Checkpoints hold the network's weights under their stock names, with no prefix.

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.network.state_dict(*args, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return self.network.load_state_dict(state_dict, strict, assign)


def quantile_loss(output: torch.Tensor, batch: Batch, levels: torch.Tensor) -> torch.Tensor:
    """The pinball loss, averaged over all steps with 0 for those not observed.

    Every window has the same weight, so the parts of a batch add up to the whole however it is cut.
    """
    miss = batch.target[..., None] - output.float()
    return (torch.maximum(levels * miss, (levels - 1) * miss).mean(dim=-1) * batch.observed).mean()


def rate_factor(step: int, steps: int) -> float:
    """The share of the peak learning rate: up over a tenth of the steps, then down to nearly zero."""
    return min(1.0, (step + 1) / (0.1 * steps), max(0.02, (steps - step) / (0.9 * steps)))
