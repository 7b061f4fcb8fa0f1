"""Every private name of Lightning that tftexp uses, and the check that the installed version has them.

The other modules use a private name only inside a subclass, on `self`. They mark each method that they override with
`@override`, because an override that Lightning no longer calls raises no error: the ranks would just train apart.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import lightning
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from torch import Tensor

from tftexp.errors import InputError

_REQUIREMENT = "lightning>=2.6,<2.7"


def _unsupported(missing: str) -> InputError:
    return InputError(
        f"tftexp cannot train with Lightning {lightning.__version__}, which lacks {missing}. "
        f"Install a version that has it: pip install '{_REQUIREMENT}' 'lightning!={lightning.__version__}'"
    )


try:
    from lightning.pytorch.loops import _EvaluationLoop as EvaluationLoop
    from lightning.pytorch.loops import _FitLoop as FitLoop
    from lightning.pytorch.loops import _TrainingEpochLoop as TrainingEpochLoop
    from lightning.pytorch.loops.optimization.automatic import Closure, ClosureResult
    from lightning.pytorch.loops.optimization.automatic import _AutomaticOptimization as AutomaticOptimization
    from lightning.pytorch.trainer.call import _call_strategy_hook as call_strategy_hook
    from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultCollection as ResultCollection
except ImportError as error:
    raise _unsupported(f"a part of its loops ({error})") from error

__all__ = [
    "AutomaticOptimization",
    "Closure",
    "ClosureResult",
    "EvaluationLoop",
    "FitLoop",
    "ResultCollection",
    "TrainingEpochLoop",
    "call_strategy_hook",
]

PRIVATE_ATTRIBUTES = (
    "trainer._logger_connector.on_epoch_end",
    "trainer._results",
    "trainer._signal_connector.register_signal_handlers",
    "trainer._val_check_time_interval",
    "trainer.fit_loop._combined_loader",
    "trainer.fit_loop.epoch_loop._batches_that_stepped",
    "trainer.fit_loop.epoch_loop._num_ready_batches_reached",
    "trainer.fit_loop.epoch_loop._results",
    "trainer.fit_loop.epoch_loop.automatic_optimization._make_zero_grad_fn",
    "trainer.fit_loop.epoch_loop.automatic_optimization._skip_backward",
    "trainer.strategy._checkpoint_io",
    "trainer.strategy._launcher",
    "trainer.validate_loop._combined_loader",
    "trainer.validate_loop._is_sequential",
    "trainer.validate_loop._results",
    "module._on_before_batch_transfer",
)
"""What this package reads, sets or calls without overriding it. A test compares the list with the source."""


def check_overrides() -> None:
    """Raise `InputError` unless Lightning still has each method that this package marks with `@override`."""
    missing = [
        f"{cls.__mro__[1].__name__}.{name}"
        for cls, name in overrides()
        if not any(name in vars(base) for base in cls.__mro__[1:])
    ]
    if missing:
        raise _unsupported(", ".join(missing))


def check_attributes(trainer: Trainer) -> None:
    """Raise `InputError` unless a new trainer has the private attributes that this package uses."""
    for path in PRIVATE_ATTRIBUTES:
        root, *steps, name = path.split(".")
        try:
            owner: object = {"trainer": trainer, "module": LightningModule}[root]
            for step in steps:
                owner = getattr(owner, step)
            inspect.getattr_static(owner, name)  # Some are properties that work only during a fit.
        except AttributeError:
            raise _unsupported(path) from None


def overrides() -> Iterator[tuple[type, str]]:
    """The class and name of each method or property marked with `@override` in this package's imported modules."""
    for module in [module for name, module in sys.modules.copy().items() if name.startswith(f"{__package__}.")]:
        for cls in vars(module).values():
            if isinstance(cls, type) and cls.__module__ == module.__name__:
                for name, member in vars(cls).items():
                    if getattr(member.fget if isinstance(member, property) else member, "__override__", False):
                        yield cls, name


def set_results(loop: TrainingEpochLoop | EvaluationLoop, results: ResultCollection) -> None:
    loop._results = results


def is_tuning(trainer: Trainer) -> bool:
    """Whether the fit is only the Tuner's search for a learning rate or a batch size."""
    return any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)  # type: ignore[attr-defined]


def validates_by_time(trainer: Trainer) -> bool:
    return trainer._val_check_time_interval is not None  # type: ignore[attr-defined]


def disable_signal_handlers(trainer: Trainer) -> None:
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def publish_epoch_metrics(trainer: Trainer) -> None:
    """Copy the running loop's epoch values to `trainer.callback_metrics` and the loggers' metrics."""
    trainer._logger_connector.on_epoch_end()


def to_device(trainer: Trainer, batch: Any) -> Any:
    """Move a training batch to the device through the same hooks as Lightning's loop."""
    batch = trainer.precision_plugin.convert_input(batch)
    batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
    return call_strategy_hook(trainer, "batch_to_device", batch, dataloader_idx=0)


def latest_batch_value(metric: Any) -> Tensor | None:
    """What a torchmetrics object returned when it was last called. Lightning reads it the same way."""
    return metric._forward_cache


def finish_wandb_run(logger: WandbLogger) -> None:
    """End the logger's run if it has one. The public `experiment` would start a run."""
    if logger._experiment is not None:
        logger._experiment.finish()
        logger._experiment = None
