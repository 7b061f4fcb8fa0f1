"""The `model` and `trainer` config groups. The driver imports this module, so it imports nothing heavy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tftexp.config import require

OPTIMIZERS = ("adam", "adamw", "sgd")
PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
MAX_ENCODER_LENGTH = 10_000


@dataclass
class ModelConfig:
    """The network and its optimiser, under pytorch-forecasting's names."""

    hidden_size: int = 16
    """Width of the LSTMs, the attention and the gated blocks."""
    hidden_continuous_size: int = 8
    """Width to which each numeric input is expanded."""
    attention_head_size: int = 2
    """Number of attention heads, at most `hidden_size`."""
    lstm_layers: int = 1
    dropout: float = 0.0
    max_encoder_length: int | None = None
    """Steps of history the network reads. Null works it out from the season and the horizon."""
    optimizer: str = "adam"
    """adam, adamw or sgd."""
    learning_rate: float = 0.01
    """The peak: the rate rises over the first tenth of the planned steps, then falls linearly."""
    momentum: float = 0.9
    """Read by sgd only."""
    weight_decay: float = 0.0
    fused: bool = True
    """Compute the network with tftexp's fused step. False runs pytorch-forecasting's: the same function, slower."""
    search: Any = "tft"
    """What `-m` searches by default: `n_trials` and `params`, or the name of the model whose search to use."""

    def __post_init__(self) -> None:
        check = partial(require, "model", self)
        for name in ("hidden_size", "hidden_continuous_size"):
            # Layer norm maps a single feature to a constant, so a width of 1 would ignore every input.
            check(name, getattr(self, name) >= 2, "2 or more")
        check(
            "attention_head_size",
            1 <= self.attention_head_size <= self.hidden_size,
            f"1 to model.hidden_size ({self.hidden_size})",
        )
        check("lstm_layers", self.lstm_layers >= 1, "1 or more")
        check("dropout", 0 <= self.dropout < 1, "at least 0 and below 1")
        check(
            "max_encoder_length",
            self.max_encoder_length is None or 1 <= self.max_encoder_length <= MAX_ENCODER_LENGTH,
            f"1 to {MAX_ENCODER_LENGTH}, or null",
        )
        check("optimizer", self.optimizer in OPTIMIZERS, f"one of {', '.join(OPTIMIZERS)}")
        check("learning_rate", 0 < self.learning_rate < math.inf, "a number above 0")
        check("momentum", 0 <= self.momentum < 1, "at least 0 and below 1")
        check("weight_decay", 0 <= self.weight_decay < math.inf, "0 or more")


@dataclass
class TrainerConfig:
    """How long and how a trial trains, under Lightning's names."""

    max_epochs: int = 6
    """Each epoch ends with one validation, and so with one pruning decision."""
    limit_train_batches: int | float = 50
    """Batches an epoch. A fraction up to 1.0 is that share of the training windows."""
    patience: int | None = 4
    """Stop after this many validations without a new best. Null never stops early."""
    gradient_clip_val: float | None = 1.0
    """Largest gradient norm. Null or 0 does not clip."""
    precision: str = "32-true"
    """32-true, bf16-mixed or 16-mixed. 16-mixed needs a GPU."""
    deterministic: bool = False
    """Use only reproducible CUDA kernels. Training on CPU is always reproducible."""
    tf32: bool = False
    """Let a GPU round the inputs of float32 matrix products to 10 bits, which is quicker for a wide network."""
    cuda_graphs: bool = False
    """On a GPU in 32-true, launch the fused model's training passes as CUDA graphs."""
    loggers: list[str] = field(default_factory=list)
    """Lightning loggers besides MLflow: any of csv, tensorboard and wandb (offline)."""
    devices: Any = None
    """Devices of a trial on each node: a number, `auto`, -1 for all, or a list of GPU ids. Sets `ddp.nproc`."""
    accelerator: str | None = None
    """auto, cpu, gpu or cuda. Sets `ddp.accelerator`."""
    num_nodes: int | None = None
    """Nodes of a trial. Sets `ddp.nnodes`."""
    strategy: str | None = None
    """auto or ddp. A trial is always data-parallel, and may leave parameters unused."""

    def __post_init__(self) -> None:
        check, batches = partial(require, "trainer", self), self.limit_train_batches
        check("max_epochs", self.max_epochs >= 1, "1 or more")
        check(
            "limit_train_batches",
            batches >= 1 if isinstance(batches, int) else 0 < batches <= 1,
            "a whole number of batches, or a fraction above 0 and up to 1.0",
        )
        check("patience", self.patience is None or self.patience >= 1, "1 or more, or null")
        check("gradient_clip_val", 0 <= (self.gradient_clip_val or 0) < math.inf, "0 or more, or null")
        check("precision", self.lightning_precision in PRECISIONS, f"one of {', '.join(PRECISIONS)}")

    @property
    def lightning_precision(self) -> str:
        """`precision` with Lightning's short spellings written out."""
        return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(self.precision, self.precision)
