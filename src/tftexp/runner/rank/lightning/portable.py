"""`tftexp.Trainer`: `trial.trainer` as a class, for configs and LightningCLI."""

from __future__ import annotations

from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from tftexp.errors import InputError
from tftexp.runner.rank.context import STOCK_ROUTE, RankContext, launched_trial
from tftexp.runner.rank.lightning.pruning import PruningCallback
from tftexp.runner.rank.lightning.trainer import make_trainer
from tftexp.runner.rank.partials import let_partials_be_pickled


class _TrialOrStock(type):
    """This is no `__new__`, because LightningCLI would then find none of the Trainer's arguments."""

    def __call__(cls, *, monitor: str | None = "auto", **kwargs: Any) -> Any:
        if (trial := launched_trial()) is None:
            return super().__call__(**kwargs)
        if cls is not Trainer:
            raise InputError(f"tftexp.Trainer cannot be subclassed. For a Trainer class of your own, {STOCK_ROUTE}.")
        options = _trial_options(trial, kwargs)
        monitor = _monitor(trial, options["callbacks"]) if monitor == "auto" else monitor
        return make_trainer(trial, monitor, None, None, (), True, options)


class Trainer(pl.Trainer, metaclass=_TrialOrStock):
    """Use it wherever a project names Lightning's Trainer: as a `_target_`, or as LightningCLI's `trainer_class`.

    Inside a trial it gives the trainer of `trial.trainer`, on the trial's ranks, with Lightning's default logger.
    `devices`, `num_nodes` and `accelerator` are then ignored, and `batch_size` is the global batch size. Outside a
    trial it is Lightning's Trainer, so the project runs without a search as it did before.

    Args:
        monitor: The logged value for the pruner, or None. "auto" is that of a `PruningCallback`, or else of the first
            `ModelCheckpoint` or `EarlyStopping` whose mode is the study's direction, or else "val_loss".
        **kwargs: Arguments of Lightning's Trainer.

    Example:
        Inside a task, on two ranks:

        >>> tftexp.Trainer(monitor="val/loss", max_epochs=10, devices=1).world_size
        2
    """

    def __init__(self, *, monitor: str | None = "auto", **kwargs: Any) -> None:
        let_partials_be_pickled()
        super().__init__(**kwargs)


def _trial_options(trial: RankContext, given: dict[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {"logger": True} | {name: value for name, value in given.items() if value is not None}
    callbacks = options.get("callbacks", [])
    options["callbacks"] = [callbacks] if isinstance(callbacks, pl.Callback) else list(callbacks)
    strategy = options.pop("strategy", "auto")
    if type(strategy) is not pl.strategies.DDPStrategy and not (
        isinstance(strategy, str) and strategy.startswith(("auto", "ddp"))
    ):
        name = strategy if isinstance(strategy, str) else type(strategy).__name__
        raise InputError(f"tftexp.Trainer keeps the whole model on each rank. For the strategy {name}, {STOCK_ROUTE}.")
    if not options.pop("use_distributed_sampler", True):
        raise InputError(
            "use_distributed_sampler=False says that the loaders are divided among the ranks already, and "
            f"tftexp.Trainer would divide them again. Give every rank the same loader, or {STOCK_ROUTE}."
        )
    accelerator = options.pop("accelerator", "auto")
    if accelerator not in ("auto", trial.device.type, "gpu" if trial.device.type == "cuda" else "cpu"):
        trial._warn(
            f"the Trainer asks for accelerator={accelerator}, but the trial runs on {trial.device.type}. "
            "Choose a trial's devices with ddp.accelerator and ddp.nproc."
        )
    return {name: value for name, value in options.items() if name not in ("devices", "num_nodes")}


def _monitor(trial: RankContext, callbacks: list[pl.Callback]) -> str:
    """A value that improves in the other direction would have the pruner stop the best trials."""
    mode = "max" if trial.direction == "maximize" else "min"
    named = [one.monitor for one in callbacks if isinstance(one, PruningCallback)]
    watchers = [one for one in callbacks if isinstance(one, ModelCheckpoint | EarlyStopping) and one.mode == mode]
    # Lightning's users monitor the step or the epoch in order to keep the latest checkpoints.
    named += [one.monitor for one in watchers if one.monitor not in (None, "step", "epoch", "global_step")]
    if not named and mode == "max":
        raise InputError("The study maximises. Give tftexp.Trainer the logged value to prune by, as monitor=NAME.")
    return named[0] if named else "val_loss"
