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
from pytorch_forecasting.models.temporal_fusion_transformer.sub_modules import TimeDistributedInterpolation
from pytorch_forecasting.utils import apply_to_list, to_list
from scipy.ndimage import gaussian_filter1d
from torch.utils.data import DataLoader

import tftexp
from tftexp.dropin.loader import vectorised
from tftexp.forecast.models.tft.fused.model import FusableTFT

_MODEL_PARAMETERS = ("hidden_size", "hidden_continuous_size", "attention_head_size", "dropout", "learning_rate")
_FINDER_STEPS = 100
# Any other callback may reach into the upstream layers, which a fused model does not have.
_FUSION_SAFE_CALLBACKS = {EarlyStopping, LearningRateMonitor, ModelCheckpoint, Timer, TQDMProgressBar}


class ShardSafeTFT(FusableTFT):
    """The upstream model and weights, made safe for divided batches and mixed precision."""

    may_diverge = False

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        # The loss is a mean over forecast steps, and windows may differ in how many they have.
        return {**super().training_step(batch, batch_idx), "loss_count": batch[0]["decoder_lengths"].sum()}

    def step(self, x: Any, y: Any, batch_idx: int, **kwargs: Any) -> Any:
        log, out = super().step(x, y, batch_idx, **kwargs)
        # The upstream metrics turn NaN into a constant 1e9, which would pass for a bad but real score.
        finite = not self.training or log["loss"].requires_grad
        if not (self.training and self.device.type == "cuda"):  # Reading the forecasts would wait for the GPU.
            finite = finite and all(prediction.isfinite().all() for prediction in to_list(out["prediction"]))
        if not finite:
            if not self.may_diverge:
                raise FloatingPointError(
                    f"training diverged: the forecasts in epoch {self.current_epoch} are not finite"
                )
            log["loss"] = torch.full((), math.inf, device=self.device, requires_grad=True)
        return log, out

    def transform_output(self, prediction: Any, *args: Any, **kwargs: Any) -> Any:
        """Rescale in full precision: half precision ends at 65504, and bfloat16 has three digits."""
        with torch.autocast(self.device.type, enabled=False):
            prediction = apply_to_list(prediction, lambda part: part.to(self.dtype))
            return super().transform_output(prediction, *args, **kwargs)


class _MatrixInterpolation(TimeDistributedInterpolation):
    """The same linear map as a product, since torch has no deterministic CUDA gradient of the upstream operation."""

    def interpolate(self, x: torch.Tensor) -> torch.Tensor:
        identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device).unsqueeze(1)
        matrix = torch.nn.functional.interpolate(identity, self.output_size, mode="linear", align_corners=True)
        resampled = x @ matrix.squeeze(1)
        return resampled * self.gate(self.mask) * 2 if self.trainable else resampled


@dataclass
class DropInTask(tftexp.Task):
    train_loader: DataLoader
    val_loader: DataLoader
    model_options: dict[str, Any]
    trainer_options: dict[str, Any]
    finder_range: tuple[float, float] | None
    model_path: Path
    log_dir: Path

    preload = ("tftexp.dropin.task", "tftexp.dropin.preload", "tftexp.runner.rank.lightning.trainer")

    def __post_init__(self) -> None:
        self._training, self._validation = vectorised(self.train_loader), vectorised(self.val_loader)
        self._callback_types = set(map(type, self.trainer_options["callbacks"]))

    def build(self, params: Mapping[Any, Any]) -> Any:
        options = {**copy.deepcopy(self.model_options), **{name: params[name] for name in _MODEL_PARAMETERS}}
        if str(self.trainer_options.get("precision")).startswith("16"):
            options.setdefault("mask_bias", -1e4)  # The upstream value does not fit half precision.
        model = ShardSafeTFT.from_dataset(self.train_loader.dataset, log_interval=-1, **options)
        if self._callback_types <= _FUSION_SAFE_CALLBACKS:
            model.fuse()
        for module in model.modules() if self.trainer_options.get("deterministic") else ():
            if type(module) is TimeDistributedInterpolation:
                module.__class__ = _MatrixInterpolation
        return model

    def __call__(self, cfg: DictConfig, trial: tftexp.Trial) -> float:
        if trial.device.type == "cpu" and "16" in str(self.trainer_options.get("precision")):
            torch.backends.mkldnn.enabled = False  # type: ignore[assignment]  # Its LSTM fails under autocast.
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
        model = self.build(params)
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
        model, test = self.build({**params, "learning_rate": low}), _RangeTest(np.geomspace(low, high, _FINDER_STEPS))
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
        with model.fitting(compact=False):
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
