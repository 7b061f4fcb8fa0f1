"""The settings of `model=chronos`, and those that it shares with `model=chronos2`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from tftexp.config import require
from tftexp.forecast.models.config import ModelConfig

_LEVEL_RANGE = (0.01, 0.99)
_MAX_CONTEXT_LENGTH = 8192


@dataclass
class PretrainedConfig(ModelConfig):
    family: str = "chronos2"
    search: Any = "chronos2"
    pretrained: str = "amazon/chronos-2"
    """A model's name on the Hugging Face Hub, or a local folder with its config.json and weights."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. A saved model records the commit."""
    context_length: int = 2048
    """The most steps of history to read. Time grows in proportion."""
    covariates: bool = True
    """Give the model the known and past covariates. It cannot use static ones, and Chronos-Bolt reads none."""
    dtype: str = "float32"
    """Or bfloat16: quicker on GPUs and recent CPUs, but a window's forecast then varies a little with its batch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check, (low, high) = partial(require, "model", self), _LEVEL_RANGE
        trained = all(low <= level <= high for level in self.quantiles)
        check("quantiles", trained, f"levels from {low} to {high}, which are those that Chronos-2 was trained on")
        check("dtype", self.dtype in ("float32", "bfloat16"), "float32 or bfloat16")
        check("context_length", 1 <= self.context_length <= _MAX_CONTEXT_LENGTH, f"1 to {_MAX_CONTEXT_LENGTH}")
        check("revision", self.pretrained != "auto" or not self.revision, "null, or name model.pretrained")

    @property
    def is_tuned(self) -> bool:
        return False


@dataclass
class ChronosConfig(PretrainedConfig):
    family: str = "chronos"
    search: Any = "chronos"
    pretrained: str = "auto"
    """A checkpoint's name on the Hugging Face Hub, or a local folder. With `model=chronos`, auto takes Chronos-2 on
    GPUs, and on CPUs the largest checkpoint that is quick enough for the trial."""
    context_length: int = 512
    learning_rate: float = 0.0
    """Above 0, the model is fine-tuned with Adam, and this is the peak of the schedule."""
    lora_rank: int = 0
    """Above 0, only LoRA adapters of this rank are trained and saved. 0 trains all weights."""
    lora_alpha: int = 16
    """An adapter's output is multiplied by this over `lora_rank`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check = partial(require, "model", self)
        check("learning_rate", 0 <= self.learning_rate < math.inf, "0 for no training, or a rate such as 1e-4")
        check("lora_rank", self.lora_rank >= 0, "0 to train all weights, or a rank such as 8")
        check("lora_alpha", self.lora_alpha >= 1, "1 or more")
        check("dtype", self.dtype == "float32" or not self.is_tuned, "float32, with trainer.precision=bf16-mixed")

    @property
    def is_tuned(self) -> bool:
        return self.learning_rate > 0
