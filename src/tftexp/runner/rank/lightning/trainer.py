"""`trial.trainer`: a Lightning Trainer wired to a trial."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.callbacks import DeviceStatsMonitor, EarlyStopping, LearningRateMonitor, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.profilers import PassThroughProfiler, Profiler
from typing_extensions import override

from tftexp.errors import InputError
from tftexp.runner.rank.context import STOCK_ROUTE, RankContext
from tftexp.runner.rank.lightning import internals, loops
from tftexp.runner.rank.lightning import loggers as extra_loggers
from tftexp.runner.rank.lightning.base import RankTrainer
from tftexp.runner.rank.lightning.checkpoint import TrialCheckpoint
from tftexp.runner.rank.lightning.per_device_batch import declared_batch_size
from tftexp.runner.rank.lightning.pruning import PruningCallback

_DECIDED_BY_THE_TRIAL = ("accelerator", "devices", "num_nodes", "strategy", "use_distributed_sampler")
_NEED_A_LOGGER = (DeviceStatsMonitor, LearningRateMonitor)


class TrialTrainer(RankTrainer):
    profiler: Profiler

    def __init__(
        self, trial: RankContext, trial_checkpoint: TrialCheckpoint, own_loggers: list[Logger], **options: Any
    ) -> None:
        internals.check_overrides()
        self.trial_checkpoint, self._own_loggers = trial_checkpoint, own_loggers
        self._shared_log_dir: str | None = None
        super().__init__(trial, **options)
        internals.check_attributes(self)
        if internals.validates_by_time(self):
            raise InputError(
                f"val_check_interval is a time, which each rank reads differently. Count batches, or {STOCK_ROUTE}."
            )
        if self.profiler.filename is None and not isinstance(self.profiler, PassThroughProfiler):
            # Without a file name, the report would be buried in rank 0's log.
            self.profiler.dirpath, self.profiler.filename = self.profiler.dirpath or trial.dir, "profile"
        loops.install(self, trial_checkpoint)
        # Lightning's handler of SIGTERM broadcasts, which pairs with whatever collective the other ranks are in.
        internals.disable_signal_handlers(self)

    @property
    def best_value(self) -> float | None:
        """The monitored value of the checkpoint kept; None if nothing was monitored."""
        return self.trial_checkpoint.best_value

    @property
    def best_epoch(self) -> int | None:
        return self.trial_checkpoint.best_epoch

    @property
    def best_path(self) -> Path | None:
        return Path(self.trial_checkpoint.best_model_path) if self.trial_checkpoint.best_model_path else None

    @property
    @override
    def log_dir(self) -> str | None:
        """Rank 0's folder, as in Lightning. It is broadcast once per run, so a hook on rank 0 alone may read it."""
        if self._shared_log_dir is not None:
            return self._shared_log_dir
        if not self.loggers:
            return self.default_root_dir
        return self.loggers[0].log_dir or self.loggers[0].save_dir

    @override
    def fit(
        self,
        model: LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: Any = None,
        ckpt_path: Any = None,
        weights_only: bool | None = None,
    ) -> None:
        """Train, or go on where a killed trial stopped. Afterwards `model` holds the weights of the best checkpoint."""
        data = next(one for one in (datamodule, train_dataloaders, model) if one is not None)
        self.strategy.declared_batch_size = declared_batch_size(data)
        last = self.trial_checkpoint.before_fit(self, model)
        super().fit(model, train_dataloaders, val_dataloaders, datamodule, last or ckpt_path, weights_only)
        self.trial_checkpoint.after_fit(self)

    @override
    def _run(self, *args: Any, **kwargs: Any) -> Any:
        self._shared_log_dir = None
        self._shared_log_dir = self.strategy.broadcast(self.log_dir if self.is_global_zero else None)
        savers = extra_loggers.cli_config_savers(self.callbacks)
        for saver in savers:  # A config that is in the trial's folder already is that of an attempt at this trial.
            saver.overwrite |= self.trial.dir in Path(self._shared_log_dir or "").parents
        try:
            for logger in self.loggers if self.is_global_zero else ():
                _ = getattr(logger, "experiment", None)  # Start the run first: CSVLogger clears its folder then.
                extra_loggers.save_config(self.trial, logger, "trial_config" if savers else "config")
            return super()._run(*args, **kwargs)
        finally:
            for logger in self._own_loggers if self.is_global_zero else ():
                extra_loggers.close(logger)


def make_trainer(
    trial: RankContext,
    monitor: str | None,
    mode: str | None,
    patience: int | None,
    loggers: Sequence[str],
    stop_within_epoch: bool,
    options: dict[str, Any],
) -> TrialTrainer:
    """As `Trial.trainer` describes it."""
    if settings := trial._helper_state.settings:
        options = settings.with_trainer_settings(options, skipped=["patience"] if monitor is None else [])
        patience, loggers = options.pop("patience", patience), options.pop("loggers", loggers)
    if taken := [name for name in _DECIDED_BY_THE_TRIAL if name in options]:
        raise InputError(
            f"trial.trainer() sets {', '.join(taken)} itself. Choose devices with nproc= or ddp.nproc instead. "
            f"For another strategy, such as FSDP or DeepSpeed, {STOCK_ROUTE}."
        )
    if options.get("barebones"):
        raise InputError("barebones=True turns off self.log, from which the trial takes its value. Leave it out.")
    if not isinstance(options.get("max_time"), str | dict | timedelta | None):
        raise InputError(
            f"max_time={options['max_time']!r} must be 'DD:HH:MM:SS', a timedelta or a dict such as dict(minutes=5)."
        )
    mode = mode or ("max" if trial.direction == "maximize" else "min")
    if mode not in ("min", "max"):
        raise InputError(f"mode must be 'min' or 'max'; got {mode!r}.")
    given = options.pop("callbacks", None) or []
    callbacks = [given] if isinstance(given, Callback) else list(given)
    for pruning in [one for one in callbacks if isinstance(one, PruningCallback)]:
        if pruning.monitor != monitor:
            raise InputError(
                f"This trainer reports {monitor!r} to the pruner itself. Remove the PruningCallback, and pass "
                f"monitor={pruning.monitor!r}."
            )
        callbacks.remove(pruning)
    if patience is not None:
        if monitor is None:
            raise InputError("patience needs a value to monitor. Pass monitor=, or leave patience out.")
        callbacks.append(EarlyStopping(monitor, patience=patience, mode=mode))
    saves = options.pop("enable_checkpointing", True) is not False and not options.get("fast_dev_run")
    trial_checkpoint = TrialCheckpoint(trial, monitor, mode, saves)

    own = extra_loggers.make_loggers(trial, loggers)
    logger = options.pop("logger", None)
    if not logger and not own and (monitors := [one for one in callbacks if isinstance(one, _NEED_A_LOGGER)]):
        if logger is False:
            raise InputError(f"{type(monitors[0]).__name__} needs a logger. Remove it, or remove logger=False.")
        logger = True
    logger = extra_loggers.make_loggers(trial, [] if own else ["csv"]) if logger is True else logger or []
    every_logger = [*([logger] if isinstance(logger, Logger) else logger), *own]
    defaults = {
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "default_root_dir": trial.dir,
    }
    if not every_logger and extra_loggers.cli_config_savers(callbacks):
        defaults["default_root_dir"] = trial.dir / "lightning"  # The trial's own config.yaml is in its folder.
    options = {**defaults, "logger": every_logger or False, **options}
    callbacks.append(trial_checkpoint)
    return TrialTrainer(
        trial, trial_checkpoint, own, stop_within_epoch=stop_within_epoch, callbacks=callbacks, **options
    )
