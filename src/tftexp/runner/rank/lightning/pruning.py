"""The callback that ties Lightning's own Trainer to a trial."""

from __future__ import annotations

import math
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from typing_extensions import override

from tftexp.errors import InputError
from tftexp.runner.rank.context import FitRecord, RankContext, launched_trial
from tftexp.runner.rank.partials import let_partials_be_pickled


class PruningCallback(Callback):
    """Report a logged value to the pruner after each validation, and send all logged values to the trial's MLflow run.

    Give it to Lightning's own Trainer, from `lightning` or `pytorch_lightning`. That Trainer then trains on all the
    trial's ranks, whatever its `devices` and `num_nodes` say. If the pruner stops the trial, `fit` raises
    `optuna.TrialPruned` on every rank. Outside a trial the callback reports nothing.

    Args:
        monitor: The name given to `self.log`. The pruner gets its mean over the ranks that logged it. In a fit without
            validation, it is reported after each epoch.

    Example:
        Inside a task, on two ranks:

        >>> from lightning.pytorch import Trainer
        >>> Trainer(callbacks=[tftexp.PruningCallback("val/loss")], logger=False).world_size
        2
    """

    def __init__(self, monitor: str) -> None:
        if not isinstance(monitor, str):
            raise InputError(
                f"PruningCallback takes only the name of a logged value, such as 'val_loss'; got {monitor!r}."
            )
        let_partials_be_pickled()
        self.monitor = monitor
        self._fit, self._first_step = FitRecord(saves_checkpoints=False), 0
        self._validations = 0
        self._ended_epoch: int | None = None
        self._sent: dict[str, Any] = {}
        self._validated: dict[str, Any] = {}

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"validations": self._validations}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._validations = state_dict["validations"]

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trial = launched_trial()
        # A trainer that goes on from its own last epoch goes on with its own steps.
        if trial is not None and not (trainer.current_epoch and self._fit in trial._helper_state.fits):
            self._fit = FitRecord(saves_checkpoints=False)
            self._first_step = trial._helper_state.add_fit(self._fit)
            self._validations *= trainer.ckpt_path is not None

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (trial := launched_trial()) is None or trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        once_an_epoch = isinstance(trainer.val_check_interval, float) and trainer.val_check_interval == 1.0
        step = self._first_step + (trainer.current_epoch if once_an_epoch else self._validations)
        self._validations += 1
        # A value that is logged by step and by epoch has only its step's value so far.
        logged = trainer.callback_metrics
        news = {name: one for name, one in self._news(logged).items() if f"{name}_step" not in logged}
        self._validated |= news
        self._report(trial, trainer, step, news)

    @override
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The module's own hook comes after this one and may log more, so the epoch is sent at the next hook."""
        self._ended_epoch = trainer.current_epoch

    @override
    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._after_epoch(trainer)

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._after_epoch(trainer)

    @override
    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        kept = getattr(trainer.checkpoint_callback, "best_model_path", None)
        if kept and (trial := launched_trial()) is not None:
            trial.set_user_attr("checkpoint", str(kept))

    def _after_epoch(self, trainer: Trainer) -> None:
        epoch, self._ended_epoch = self._ended_epoch, None
        if (trial := launched_trial()) is None or epoch is None:
            return
        # Lightning makes a validation's values once more after its last hook.
        step, news = self._first_step + epoch, self._news(trainer.callback_metrics)
        news = {name: one for name, one in news.items() if name not in self._validated or one != self._validated[name]}
        # Until the first validation, Lightning may not have counted its batches.
        if trainer.enable_validation and (not trainer.num_val_batches or any(trainer.num_val_batches)):
            trial.log(news, step)
        else:
            self._report(trial, trainer, step, news)

    def _report(self, trial: RankContext, trainer: Trainer, step: int, news: dict[str, Any]) -> None:
        own = trainer.callback_metrics.get(self.monitor)
        value = trial.mean(own)
        if math.isnan(value) and not trial.mean(own is not None):
            raise InputError(
                f"PruningCallback monitors {self.monitor!r}, but the module logged {sorted(trainer.callback_metrics)}. "
                "Name one of those."
            )
        trial.log(news | {self.monitor: value}, step)
        self._fit.next_report_step = step + 1
        trial.report(value, step)

    def _news(self, logged: dict[str, Any]) -> dict[str, Any]:
        """Lightning keeps a value until it is logged again, and a curve should have it only once."""
        news = {name: value for name, value in logged.items() if self._sent.get(name) is not value}
        self._sent |= news

        def is_variant(name: str) -> bool:
            stem, _, suffix = name.rpartition("_")
            return suffix in ("step", "epoch") and f"{stem}_step" in logged

        return {
            name: value for name, value in news.items() if torch.as_tensor(value).numel() == 1 and not is_variant(name)
        }
