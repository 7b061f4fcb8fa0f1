"""What pytorch-forecasting's classes lack for training on a trial's ranks. The drop-in tuner uses it too."""

from __future__ import annotations

import math
from typing import Any

import torch
from pytorch_forecasting import BaseModel
from pytorch_forecasting.models.temporal_fusion_transformer.sub_modules import TimeDistributedInterpolation
from pytorch_forecasting.utils import apply_to_list, to_list

from tftexp.forecast.models.pytorch_forecasting.internals import without_device

HALF_MASK_BIAS = -1e4
"""The TFT's own `mask_bias` does not fit half precision."""


class ShardSafe(BaseModel):
    """A mixin that makes a class safe for divided batches and mixed precision. Its weights and losses stay the same."""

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

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A pickled metric remembers its GPU, and then fails to load without one (pytorch-forecasting#1754)."""
        super().on_save_checkpoint(checkpoint)
        for key in (self.CHECKPOINT_HYPER_PARAMS_KEY, self.CHECKPOINT_HYPER_PARAMS_SPECIAL_KEY):
            checkpoint[key] = {name: without_device(value) for name, value in checkpoint[key].items()}

    def adapt(self, device: torch.device, precision: object, deterministic: object) -> None:
        """To these arguments of the Trainer."""
        if device.type == "cpu" and "16" in str(precision):
            torch.backends.mkldnn.enabled = False  # type: ignore[assignment]  # Its LSTM fails under autocast.
        for module in self.modules() if deterministic else ():
            if type(module) is TimeDistributedInterpolation:
                module.__class__ = _MatrixInterpolation


class _MatrixInterpolation(TimeDistributedInterpolation):
    """The same linear map as a product, since torch has no deterministic CUDA gradient of the upstream operation."""

    def interpolate(self, x: torch.Tensor) -> torch.Tensor:
        identity = torch.eye(x.shape[-1], dtype=x.dtype, device=x.device).unsqueeze(1)
        matrix = torch.nn.functional.interpolate(identity, self.output_size, mode="linear", align_corners=True)
        resampled = x @ matrix.squeeze(1)
        return resampled * self.gate(self.mask) * 2 if self.trainable else resampled
