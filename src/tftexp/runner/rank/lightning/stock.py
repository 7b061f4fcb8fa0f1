"""Lightning's own Trainer inside a trial. It keeps its loops and strategies; only its place among the ranks is ours."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from typing_extensions import override

from tftexp.errors import InputError
from tftexp.runner.rank.context import RankContext, launched_trial
from tftexp.runner.rank.lightning.base import RankTrainer
from tftexp.runner.rank.lightning.internals import is_tuning
from tftexp.runner.rank.lightning.pruning import PruningCallback

_STARTS_PROCESSES = ("ddp_spawn", "ddp_fork", "ddp_notebook")
_log_dirs: WeakKeyDictionary[Trainer, str | None] = WeakKeyDictionary()


def initialise_trainer(package: ModuleType, initialise: Callable[..., None], trainer: Any, options: dict) -> None:
    """Run `Trainer.__init__`. `package` is `lightning.pytorch` or `pytorch_lightning`."""
    trial = launched_trial()
    if trial is None or isinstance(trainer, RankTrainer):
        return initialise(**options)
    given = options.get("callbacks") or []
    # Hydra passes a ListConfig, and pytorch_lightning would not know ours for a callback. Lightning adds to the list.
    options["callbacks"] = callbacks = list(given) if isinstance(given, Iterable) else [given]
    if any(isinstance(callback, PruningCallback) for callback in callbacks):
        if settings := trial._helper_state.settings:
            options = settings.with_trainer_settings(options, skipped=["patience", "loggers"])
        options |= _placement(package, trial, options)
    initialise(**options)
    if trial.world_size > 1:
        _share_log_dir(package.Trainer)
        trainer.callbacks.insert(0, _RankChecks())


def _placement(package: ModuleType, trial: RankContext, options: dict[str, Any]) -> dict[str, Any]:
    """The arguments that put a Trainer on the trial's ranks."""
    per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    accelerator, strategy = options.get("accelerator", "auto"), options.get("strategy", "auto")
    accelerator = trial.device.type if accelerator == "auto" else accelerator
    if accelerator == "cpu" and trial.device.type == "cuda":
        trial._warn("the Trainer has accelerator=cpu, so the trial's GPUs stay idle. Set it to auto.")
    if isinstance(strategy, str):
        strategy = functools.reduce(lambda name, other: name.replace(other, "ddp"), _STARTS_PROCESSES, strategy)
        strategy = strategy.replace("ddp_find_unused_parameters_false", "ddp")
    found = {"accelerator": accelerator, "num_nodes": trial.world_size // per_node}
    # Lightning cannot count out more ranks than there are GPUs.
    shares_gpus = accelerator != "cpu" and trial.device.type == "cuda" and torch.cuda.device_count() < per_node
    if shares_gpus and strategy in ("auto", "ddp", "ddp_find_unused_parameters_true"):
        devices, finds = [trial.device] * per_node, strategy.endswith("true")
        strategy = package.strategies.DDPStrategy(parallel_devices=devices, find_unused_parameters=finds)
        return found | {"strategy": strategy, "devices": "auto"}
    return found | {"strategy": strategy, "devices": per_node}


@functools.cache
def _share_log_dir(trainer_class: Any) -> None:
    """Lightning broadcasts `log_dir` whenever it is read, so a hook that reads it on rank 0 alone would hang."""
    read = trainer_class.log_dir.fget
    trainer_class.log_dir = property(lambda trainer: _log_dirs[trainer] if trainer in _log_dirs else read(trainer))


class _RankChecks(Callback):
    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        _log_dirs.pop(trainer, None)
        if trainer.world_size > 1:
            _log_dirs[trainer] = trainer.log_dir
        elif stage == "fit" and not is_tuning(trainer) and (trial := launched_trial()) is not None:
            _refuse_lone_fits(trial)

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (trial := launched_trial()) is not None and trainer.world_size == trial.world_size:
            trial._check_weights("at the end of the fit")


def _refuse_lone_fits(trial: RankContext) -> None:
    """One rank may fit something by itself. Once all of them do, the trial's devices are being wasted."""
    state = trial._helper_state
    state.lone_fits += 1
    if state.replicas.enabled and state.group.count_in(f"lone fit {state.lone_fits}") == trial.world_size:
        raise InputError(
            f"This Trainer has one device, so each of the trial's {trial.world_size} ranks would train alone on all "
            "the data. Pass it callbacks=[tftexp.PruningCallback(METRIC)], which puts it on all ranks, or use "
            "tftexp.Trainer. For one device a trial, set ddp.nproc=1. If each rank should train a model of its own, "
            "set ddp.check_ranks=false."
        )
