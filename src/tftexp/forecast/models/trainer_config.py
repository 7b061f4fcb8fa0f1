"""The `trainer` config group: Lightning's Trainer arguments, and six of tftexp's.

Lightning's are listed so that a config file may set them, and so that the driver, which imports no torch, can refuse a
misspelt key before it starts any rank.
"""

from __future__ import annotations

import math
import re
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from tftexp.config import require
from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.models.schedule import Schedule
from tftexp.forecast.windows.sampling import origin_range

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
LAUNCH_KEYS = ("accelerator", "devices", "num_nodes", "strategy")
"""These set the `ddp` group, since the ranks exist before the Trainer does."""
OWN_KEYS = ("length_factor", "schedule", "patience", "tf32", "cuda_graphs", "loggers")


@dataclass
class TrainerConfig:
    """How a network trains. Where a key of Lightning's is null, Lightning's or `trial.trainer`'s default holds."""

    max_epochs: int | None = 6
    """By default each epoch ends with one validation, and so with one pruning decision. -1 or null sets no limit."""
    limit_train_batches: int | float | None = None
    """Batches in an epoch, or up to 1.0 a share of the training windows. Null is 8 to 50, by the size of the table."""
    length_factor: float = 1.0
    """Multiplies the number that a null `limit_train_batches` gives."""
    schedule: Schedule = field(default_factory=Schedule)
    """The default length of an epoch and of a refit, and the course of the learning rate."""
    patience: int | None = 4
    """Stop after this many validations without a new best. Null never stops early."""
    gradient_clip_val: float | None = 1.0
    """Largest gradient norm. Null or 0 does not clip."""
    precision: str = "32-true"
    """32-true, bf16-mixed or 16-mixed. 16-mixed needs a GPU."""
    deterministic: Any = False
    """Use only reproducible CUDA kernels: true, false or warn. Training on CPU is always reproducible."""
    tf32: bool = False
    """Let a GPU round the inputs of float32 matrix products to 10 bits, which is quicker for a wide network."""
    cuda_graphs: bool = False
    """On a GPU in 32-true, launch the fused TFT's training passes as CUDA graphs."""
    loggers: list[str] = field(default_factory=list)
    """Lightning loggers besides MLflow: any of csv, tensorboard and wandb (offline)."""

    accelerator: str | None = None
    """auto, cpu, gpu or cuda. Sets `ddp.accelerator`."""
    devices: Any = None
    """Devices of a trial on each node: a number, auto, -1 for all, or a list of GPU ids. Sets `ddp.nproc`."""
    num_nodes: int | None = None
    """Sets `ddp.nnodes`."""
    strategy: str | None = None
    """auto or ddp. A trial is always data-parallel, and may leave parameters unused."""

    max_steps: int | None = None
    """Stop after this many optimiser steps, unless `max_epochs` comes first."""
    max_time: Any = None
    """Stop a trial after this long: DD:HH:MM:SS, or a dict such as {minutes: 5}."""
    min_epochs: int | None = None
    min_steps: int | None = None
    accumulate_grad_batches: int | None = None
    """Batches in an optimiser step."""
    gradient_clip_algorithm: str | None = None
    val_check_interval: int | float | None = None
    """Validate, and ask the pruner, every so many batches or this share of an epoch."""
    check_val_every_n_epoch: int | None = 1
    """Null counts `val_check_interval` across epochs."""
    limit_val_batches: int | float | None = None
    """Score trials on only part of the validation windows."""
    limit_test_batches: int | float | None = None
    """No effect: the backtest scores all test windows."""
    limit_predict_batches: int | float | None = None
    """No effect: all series are forecast."""
    num_sanity_val_steps: int | None = None
    fast_dev_run: bool | int | None = None
    """Train and validate on one batch, or on this many, and then finish as usual."""
    overfit_batches: int | float | None = None
    """Train on the same few batches in every epoch, and validate on as many."""
    profiler: Any = None
    """simple, advanced, pytorch, or a profiler by `_target_`. Its report is in the trial's folder."""
    detect_anomaly: bool | None = None
    callbacks: Any = None
    """A list of callbacks by `_target_`, besides those of the `callbacks` group."""
    logger: Any = None
    """A logger by `_target_`, or a list of them."""
    plugins: Any = None
    """A plugin by `_target_`, or a list of them."""
    log_every_n_steps: int | None = None
    enable_checkpointing: bool | None = None
    """False keeps the last epoch in place of the best, and a killed trial starts again."""
    enable_progress_bar: bool | None = None
    """The bar goes to rank 0's log."""
    enable_model_summary: bool | None = None
    enable_autolog_hparams: bool | None = None
    benchmark: bool | None = None
    inference_mode: bool | None = None
    sync_batchnorm: bool | None = None
    reload_dataloaders_every_n_epochs: int | None = None
    use_distributed_sampler: bool | None = None
    """No effect: each batch is always divided among the ranks."""
    barebones: bool | None = None
    """Only false is possible, since trials are judged by what they log."""
    default_root_dir: str | None = None
    model_registry: str | None = None

    def __post_init__(self) -> None:
        check = partial(require, "trainer", self)
        check("max_epochs", self.max_epochs in (None, -1) or (self.max_epochs or 0) >= 1, "1 or more, or -1")
        check("max_steps", self.max_steps in (None, -1) or (self.max_steps or 0) >= 1, "1 or more, or -1")
        for key in ("limit_train_batches", "limit_val_batches", "val_check_interval"):
            value = getattr(self, key)
            positive = value is None or (value >= 1 if isinstance(value, int) else 0 < value <= 1)
            check(key, positive, "a whole number of batches, or a fraction above 0 and up to 1.0")
        for key in ("patience", "accumulate_grad_batches", "check_val_every_n_epoch"):
            check(key, getattr(self, key) is None or getattr(self, key) >= 1, "1 or more, or null")
        check("length_factor", 0 < self.length_factor < math.inf, "a number above 0")
        check("overfit_batches", (self.overfit_batches or 0) >= 0, "a number of batches, or a fraction")
        check("gradient_clip_val", 0 <= (self.gradient_clip_val or 0) < math.inf, "0 or more, or null")
        check("gradient_clip_algorithm", self.gradient_clip_algorithm in (None, "norm", "value"), "norm or value")
        check("precision", self.lightning_precision in PRECISIONS, f"one of {', '.join(PRECISIONS)}")
        check("deterministic", self.deterministic in (None, True, False, "warn"), "true, false or warn")
        check("barebones", not self.barebones, "false: barebones switches off the logging that trials are judged by")
        named = not isinstance(self.profiler, str) or self.profiler in ("simple", "advanced", "pytorch")
        check("profiler", named, "simple, advanced, pytorch or {_target_: CLASS}")
        if self.max_seconds is None and self.epoch_limit is None and self.step_limit is None and self.patience is None:
            raise InputError("Training would never end. Set trainer.max_epochs, max_steps, max_time or patience.")
        interval, batches = self.val_check_interval, self.limit_train_batches
        if isinstance(interval, int) and isinstance(batches, int) and self.check_val_every_n_epoch is not None:
            check(
                "val_check_interval",
                interval <= batches,
                f"at most the {batches} batches of an epoch, or add trainer.check_val_every_n_epoch=null",
            )

    @property
    def lightning_precision(self) -> str:
        """`precision` with Lightning's short spellings written out."""
        return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(self.precision, self.precision)

    @property
    def epoch_limit(self) -> int | None:
        return None if self.max_epochs == -1 else self.max_epochs

    @property
    def step_limit(self) -> int | None:
        return None if self.max_steps == -1 else self.max_steps

    def batches_per_epoch(self, panel: Panel, ends: np.ndarray, batch_size: int) -> int:
        limit = self.overfit_batches or self.limit_train_batches
        if limit is None:
            return self.schedule.default_batches(panel, ends, self.length_factor)
        return limit if isinstance(limit, int) else math.ceil(limit * origin_range(panel, ends)[1].sum() / batch_size)

    def steps_per_epoch(self, batches: int) -> int:
        return math.ceil(batches / (self.accumulate_grad_batches or 1))

    def planned_steps(self, batches: int) -> int | None:
        """The optimiser steps of a trial that does not stop early; None if nothing limits them."""
        by_epochs = self.epoch_limit and self.epoch_limit * self.steps_per_epoch(batches)
        return min(filter(None, (by_epochs, self.step_limit)), default=None)

    @property
    def max_seconds(self) -> float | None:
        if self.max_time is None:
            return None
        parts = self.max_time
        if isinstance(parts, str) and re.fullmatch(r"(\d+:){3}\d+", parts.strip()):
            parts = dict(zip(("days", "hours", "minutes", "seconds"), map(int, parts.split(":")), strict=True))
        try:
            seconds = timedelta(**parts).total_seconds()
        except TypeError:
            seconds = 0
        require("trainer", self, "max_time", seconds > 0, "DD:HH:MM:SS, such as 00:00:05:00, or {minutes: 5}")
        return seconds

    @property
    def notice(self) -> str | None:
        """In Lightning `max_epochs` has no limit by default, so a user who sets `max_steps` may not expect this."""
        if not (self.epoch_limit and self.step_limit and isinstance(self.limit_train_batches, int)):
            return None
        steps = self.epoch_limit * self.steps_per_epoch(self.limit_train_batches)
        if steps >= self.step_limit:
            return None
        return (
            f"Warning: trainer.max_epochs={self.max_epochs} ends training after {steps} steps, before "
            f"trainer.max_steps={self.max_steps}. Add trainer.max_epochs=-1 to train that long."
        )

    def lightning_arguments(self) -> dict[str, Any]:
        """The keys that go to the Trainer as they are. The training loader applies those that choose its batches."""
        ours = (
            *OWN_KEYS,
            *LAUNCH_KEYS,
            "limit_train_batches",
            "overfit_batches",
            "use_distributed_sampler",
            "barebones",
        )
        given = {key: value for key, value in asdict(self).items() if key not in ours and value is not None}
        if self.overfit_batches:
            given["limit_val_batches"] = self.overfit_batches
        return given | {
            "max_epochs": self.epoch_limit or -1,
            "precision": self.lightning_precision,
            "check_val_every_n_epoch": self.check_val_every_n_epoch,
        }
