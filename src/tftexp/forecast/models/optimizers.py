"""A network's optimiser and learning rate schedule, as Lightning's `configure_optimizers` returns them."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from tftexp.errors import InputError
from tftexp.forecast.targets import factory, is_target

if TYPE_CHECKING:
    from tftexp.forecast.models.config import NetworkConfig
    from tftexp.forecast.models.schedule import Schedule


def make_optimizer(config: NetworkConfig, parameters: Iterable[torch.Tensor], precision: str) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
    if is_target(config.optimizer):
        if not config.weight_decay or "weight_decay" in config.optimizer:
            del options["weight_decay"]
        return factory("model.optimizer", config.optimizer)(parameters, **options)
    if config.optimizer == "sgd":
        options["momentum"] = config.momentum
    # Lightning refuses to clip the gradients of a fused optimiser under mixed precision.
    options["fused" if precision == "32-true" else "foreach"] = True
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[config.optimizer]
    return kind(parameters, **options)


def make_scheduler(
    config: NetworkConfig, optimizer: torch.optim.Optimizer, schedule: Schedule, steps: int | None
) -> dict[str, Any]:
    """`steps` is the planned number of optimiser steps, or None if only time or patience ends the training."""
    if config.scheduler is None:
        return {"scheduler": LambdaLR(optimizer, lambda step: schedule.rate_factor(step, steps)), "interval": "step"}
    make = factory("model.scheduler", {key: value for key, value in config.scheduler.items() if key != "interval"})
    options, interval = {}, "epoch"
    if "total_steps" in inspect.signature(make.func).parameters:  # Such as OneCycleLR.
        interval = "step"
        if not {"total_steps", "steps_per_epoch"} & set(make.keywords):
            if steps is None:
                raise InputError("model.scheduler needs total_steps. Set it, or trainer.max_epochs or max_steps.")
            options["total_steps"] = steps
    scheduler = make(optimizer, **options)
    # Not every epoch need have a validation.
    monitor = {"monitor": "val_loss", "strict": False} if isinstance(scheduler, ReduceLROnPlateau) else {}
    return {"scheduler": scheduler, "interval": config.scheduler.get("interval", interval), **monitor}
