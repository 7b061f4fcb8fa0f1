"""The keys of the `model` config group that families share. The driver imports this module, so it imports no torch."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from tftexp.config import require
from tftexp.errors import InputError
from tftexp.forecast.base.effects import EFFECTS
from tftexp.forecast.evaluate.forecast import Levels
from tftexp.forecast.features.covariates import INPUTS
from tftexp.forecast.models.mean import MeanRules
from tftexp.forecast.targets import check_target, is_target

OPTIMIZERS = ("adam", "adamw", "sgd")
MAX_CONTEXT_LENGTH = 10_000
_LEVEL_RANGE = (0.001, 0.999)


@dataclass
class ModelConfig:
    """What every family has."""

    family: str = ""
    """The family that reads these keys. Choose another with `model=NAME`."""
    quantiles: list[float] = field(default_factory=list)
    """Quantile levels to forecast besides the deciles, such as [0.95,0.99]."""
    mean: MeanRules = field(default_factory=MeanRules)
    """How the mean is fitted to the quantiles."""
    search: Any = None
    """What `-m` searches by default: `n_trials` and `params`, or the name of the model whose search to use."""

    def __post_init__(self) -> None:
        low, high = _LEVEL_RANGE
        within = all(low <= level <= high for level in self.quantiles)
        require("model", self, "quantiles", within, f"a list of levels from {low} to {high}, such as [0.95,0.99]")

    @property
    def levels(self) -> Levels:
        return Levels.including(self.quantiles)

    def check_targets(self) -> None:
        """Before launch: refuse a `_target_` whose package cannot be found."""

    def to_json(self) -> dict[str, Any]:
        """What a saved model keeps."""
        return {key: value for key, value in asdict(self).items() if key != "search"}


@dataclass
class CorrectingConfig(ModelConfig):
    """What every family has whose models have a base."""

    effects: str = "auto"
    """How `base=linear` takes known covariates to act: multiplicative, additive, none, or auto to choose."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require("model", self, "effects", self.effects in EFFECTS, f"one of {', '.join(EFFECTS)}")


@dataclass
class NetworkConfig(CorrectingConfig):
    """What every neural family has, under pytorch-forecasting's names."""

    max_encoder_length: int | None = None
    """The context length: the steps of history that the network reads. Null follows the season and the horizon."""
    context_factor: float = 1.0
    """Multiplies the context length that a null `max_encoder_length` gives."""
    inputs: str = "relative"
    """Numeric covariates are given as they are (plain), also against their recent mean (relative), or also against
    their value a season before, with the target's own lags (lagged)."""
    optimizer: Any = "adam"
    """adam, adamw, sgd, or any optimiser by `_target_`."""
    learning_rate: float = 0.01
    """The peak of the default schedule, or the rate that `scheduler` starts from."""
    momentum: float = 0.9
    """Read by `optimizer=sgd` only."""
    weight_decay: float = 0.0
    scheduler: Any = None
    """A learning rate scheduler by `_target_`. Null rises over the first tenth of the steps, then falls linearly."""
    loss: Any = None
    """A training loss by `_target_`. Null is the network's own, which by default is the pinball loss."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check = partial(require, "model", self)
        check(
            "max_encoder_length",
            self.max_encoder_length is None or 1 <= self.max_encoder_length <= MAX_CONTEXT_LENGTH,
            f"1 to {MAX_CONTEXT_LENGTH}, or null",
        )
        check("context_factor", 0 < self.context_factor <= 100, "above 0 and at most 100")
        check("inputs", self.inputs in INPUTS, f"one of {', '.join(INPUTS)}")
        by_target = "{_target_: CLASS, ...}"
        named = self.optimizer in OPTIMIZERS or is_target(self.optimizer)
        check("optimizer", named, f"one of {', '.join(OPTIMIZERS)}, or {by_target}")
        check("learning_rate", 0 < self.learning_rate < math.inf, "a number above 0")
        check("momentum", 0 <= self.momentum < 1, "at least 0 and below 1")
        check("weight_decay", 0 <= self.weight_decay < math.inf, "0 or more")
        for key in ("scheduler", "loss"):
            check(key, getattr(self, key) is None or is_target(getattr(self, key)), f"null, or {by_target}")
        if is_target(self.optimizer) and "lr" in self.optimizer:
            raise InputError("model.optimizer.lr would hide model.learning_rate from the search. Set that instead.")
        if self.scheduler is not None and self.scheduler.get("interval", "step") not in ("step", "epoch"):
            raise InputError(
                f"model.scheduler.interval={self.scheduler['interval']} is not possible. Use step or epoch."
            )

    def check_targets(self) -> None:
        for key in ("optimizer", "scheduler", "loss"):
            check_target(f"model.{key}", getattr(self, key))
