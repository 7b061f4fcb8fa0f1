"""One trial of `optimize_hyperparameters`: the upstream TFT on the user's loaders."""

from __future__ import annotations

import copy
import itertools
import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint, Timer, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from omegaconf import DictConfig
from scipy.ndimage import gaussian_filter1d
from torch.utils.data import DataLoader

import tftexp
from tftexp.forecast.models.pytorch_forecasting.distributed import HALF_MASK_BIAS, ShardSafe
from tftexp.forecast.models.pytorch_forecasting.loader import vectorised
from tftexp.forecast.models.tft.fused.model import FusableTFT

_MODEL_PARAMETERS = ("hidden_size", "hidden_continuous_size", "attention_head_size", "dropout", "learning_rate")
_FINDER_STEPS = 100
# Any other callback may reach into the upstream layers, which a fused model does not have.
_FUSION_SAFE_CALLBACKS = {EarlyStopping, LearningRateMonitor, ModelCheckpoint, Timer, TQDMProgressBar}


class ShardSafeTFT(ShardSafe, FusableTFT):
    pass


@dataclass
class DropInTask(tftexp.Task):
    train_loader: DataLoader
    val_loader: DataLoader
    model_options: dict[str, Any]
    trainer_options: dict[str, Any]
    finder_range: tuple[float, float] | None
    model_path: Path
    log_dir: Path

    preload = (
        "tftexp.dropin.task",
        "tftexp.forecast.models.pytorch_forecasting.preload",
        "tftexp.runner.rank.lightning.trainer",
    )

    def __post_init__(self) -> None:
        self._training, self._validation = vectorised(self.train_loader), vectorised(self.val_loader)
        self._callback_types = set(map(type, self.trainer_options["callbacks"]))

    def build(self, params: Mapping[Any, Any], device: torch.device) -> Any:
        options = {**copy.deepcopy(self.model_options), **{name: params[name] for name in _MODEL_PARAMETERS}}
        if str(self.trainer_options.get("precision")).startswith("16"):
            options.setdefault("mask_bias", HALF_MASK_BIAS)
        model = ShardSafeTFT.from_dataset(self.train_loader.dataset, log_interval=-1, **options)
        if self._callback_types <= _FUSION_SAFE_CALLBACKS:
            model.fuse()
        model.adapt(device, *map(self.trainer_options.get, ("precision", "deterministic")))
        return model

    def __call__(self, cfg: DictConfig, trial: tftexp.Trial) -> float:
        params = dict(cfg)
        if self.finder_range is not None:
            params["learning_rate"] = self._find_rate(trial, params, *self.finder_range)
            trial.set_param("learning_rate", params["learning_rate"])

        kind = TensorBoardLogger if find_spec("tensorboard") else CSVLogger
        logger = kind(self.log_dir, name="optuna", version=trial.number)
        options = {"logger": logger, "gradient_clip_val": params["gradient_clip_val"], **self.trainer_options}
        if options["logger"] and not any(isinstance(one, LearningRateMonitor) for one in options["callbacks"]):
            options["callbacks"] = [*options["callbacks"], LearningRateMonitor()]
        may_stop = bool(options.get("max_time") or self._callback_types - (_FUSION_SAFE_CALLBACKS - {Timer}))
        trainer = trial.trainer(monitor="val_loss", stop_within_epoch=may_stop, **options)
        torch.manual_seed(trial.seed)
        model = self.build(params, trial.device)
        compact = not any(isinstance(callback, ModelCheckpoint) for callback in options["callbacks"])
        try:
            with model.fitting(compact=compact):
                trainer.fit(model, self._training, self._validation)
        finally:  # A pruned trial has a checkpoint too.
            if trial.rank == 0 and trainer.best_path is not None and trainer.best_path.exists():
                self._export_checkpoint(trial, model, trainer.best_path, trainer.best_epoch)
        if trainer.best_value is None:
            raise tftexp.InputError("Training ended before any validation. Check the limits in trainer_kwargs.")
        return float(trainer.best_value)

    def _find_rate(self, trial: tftexp.Trial, params: dict[Any, Any], low: float, high: float) -> float:
        """A range test on a model that is then thrown away."""
        if low == high:
            return low
        model = self.build({**params, "learning_rate": low}, trial.device)
        test = _RangeTest(np.geomspace(low, high, _FINDER_STEPS))
        model.may_diverge = True
        model.hparams.reduce_on_plateau_patience = _FINDER_STEPS
        trainer = trial.trainer(
            monitor=None,
            max_steps=_FINDER_STEPS,
            limit_val_batches=0,
            gradient_clip_val=params["gradient_clip_val"],
            precision=self.trainer_options.get("precision"),
            enable_checkpointing=False,
            callbacks=[test],
        )
        trainer.fit(model, self._training)
        return steepest_rate(test.rates, np.array(test.losses))

    def _export_checkpoint(self, trial: tftexp.Trial, model: ShardSafeTFT, best: Path, epoch: int | None) -> None:
        """Move the checkpoint to where the original puts it, beside any from an earlier study."""
        folder = self.model_path / f"trial_{trial.number}"
        names = (f"epoch={epoch}{f'-v{version}' if version else ''}.ckpt" for version in itertools.count())
        target = next(folder / name for name in names if not (folder / name).exists())
        model.expand(best, target, optimizer=True)
        shutil.rmtree(trial.checkpoint_dir)
        trial.set_user_attr("checkpoint", str(target))


class _RangeTest(Callback):
    """Raises the learning rate with each step and notes the global loss, until it blows up."""

    def __init__(self, rates: np.ndarray) -> None:
        self.rates = rates
        self.losses: list[float] = []

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = float(self.rates[trainer.global_step])

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        loss = float(outputs.get("loss", math.inf))
        if math.isfinite(loss):
            self.losses.append(loss)
        else:
            trainer.should_stop = True


def steepest_rate(rates: np.ndarray, losses: np.ndarray) -> float:
    """The rate at which the smoothed loss falls fastest on its way to the lowest point."""
    if len(losses) < 4:
        return float(rates[0])
    smooth = gaussian_filter1d(losses, sigma=len(losses) / 15, mode="reflect")
    # Past the lowest point the loss only falls when it recovers from a spike, which says nothing good of that rate.
    last = int(smooth.argmin())
    first = min(len(losses) // 10, last)
    return float(rates[first + np.gradient(smooth)[first : last + 1].argmin()])
