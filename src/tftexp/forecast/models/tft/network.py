"""pytorch-forecasting's TemporalFusionTransformer as a `Network`.

Fused or not, it computes the upstream function, and its state dict loads into the upstream class built with
`upstream_arguments`. Only the upstream `forward` is used: the upstream training step interprets every batch, scores
each rank on its own, and turns a non-finite loss into a finite one.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from pytorch_forecasting import QuantileLoss
from pytorch_forecasting.models.temporal_fusion_transformer.sub_modules import ResampleNorm
from torch import nn

from tftexp.forecast.models.network import Network, NetworkSpec, initial_quantiles
from tftexp.forecast.models.tft.arguments import layer_settings, upstream_input
from tftexp.forecast.models.tft.fused.model import FusableTFT
from tftexp.forecast.targets import is_target

if TYPE_CHECKING:
    from tftexp.forecast.features.batches import Batch
    from tftexp.forecast.models.tft import TFTConfig

_ACTIVATIONS_PER_PASS = 16_000_000
"""About 400 MB with what the backward pass needs."""


class TFTNetwork(Network):
    def __init__(self, spec: NetworkSpec, config: TFTConfig) -> None:
        super().__init__(spec)
        per_window = (spec.context_length + spec.horizon) * config.hidden_size * (len(spec.reals) + 8)
        self._windows_per_pass = max(1, _ACTIVATIONS_PER_PASS // per_window)
        with warnings.catch_warnings():
            # The upstream class saves its loss among its hyperparameters, and Lightning warns of that.
            warnings.filterwarnings("ignore", message="Attribute .* is an instance of `nn.Module`")
            self.tft = tft = _ScaledTFT(**upstream_arguments(config, spec))
        with torch.no_grad():
            tft.output_layer.weight.mul_(0.1)
            tft.output_layer.bias.copy_(initial_quantiles(spec.levels))
            # Start with nearly equal selection weights. Later layers would compensate for random ones, which would then
            # survive training and be mistaken for importances.
            for name, parameter in tft.named_parameters():
                if name.endswith("flattened_grn.gate_norm.add_norm.norm.weight"):
                    parameter.fill_(0.1)
        if config.fused and not tft.unsupported_reason():
            tft.fuse().layers.returns_attention = False
            return
        # These upstream layers fail under mixed precision or `deterministic`.
        for module in list(tft.modules()):
            if isinstance(module, ResampleNorm) and hasattr(module, "resample"):
                module.resample = _Resample(module.resample(torch.eye(module.input_size)))
        tft.lstm_encoder, tft.lstm_decoder = _FullLSTM(tft.lstm_encoder), _FullLSTM(tft.lstm_decoder)

    def forecast(self, batch: Batch) -> torch.Tensor:
        return self.tft(upstream_input(batch)).prediction

    def with_attention(self, batch: Batch) -> Any:
        """The whole upstream output."""
        if self.tft.packing is None:
            return self.tft(upstream_input(batch))
        self.tft.layers.returns_attention = True
        try:
            return self.tft(upstream_input(batch))
        finally:
            self.tft.layers.returns_attention = False

    # Saved weights have the upstream names, with no prefix.

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.tft.state_dict(*args, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return self.tft.load_state_dict(state_dict, strict, assign)


class _ScaledTFT(FusableTFT):
    @property
    def device(self) -> torch.device:
        """Lightning's own record is not updated when a plain module around this one is moved."""
        return next(self.parameters()).device

    def transform_output(self, prediction: torch.Tensor, target_scale: Any, loss: Any = None) -> torch.Tensor:
        """Leave the output scaled. Upstream rescales it in the network's precision, in which a million can overflow."""
        return prediction


def upstream_arguments(config: TFTConfig, spec: NetworkSpec) -> dict[str, Any]:
    return layer_settings(config, spec) | {
        # The name decides whether the weights may be fused into one tensor, which some optimisers would notice.
        "optimizer": _optimizer_name(config.optimizer),
        "loss": QuantileLoss(list(spec.levels)),
        "logging_metrics": nn.ModuleList(),
    }


def _optimizer_name(optimizer: Any) -> str:
    return str(optimizer["_target_"]).removeprefix("torch.optim.") if is_target(optimizer) else str(optimizer)


class _Resample(nn.Module):
    """Linear interpolation as a constant matrix. Unlike `F.interpolate`, its gradient is deterministic on CUDA."""

    matrix: torch.Tensor

    def __init__(self, matrix: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix, persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.matrix


class _FullLSTM(nn.LSTM):
    """An LSTM for windows that all have the full length, which need no packing."""

    def __init__(self, upstream: nn.LSTM) -> None:
        super().__init__(
            upstream.input_size, upstream.hidden_size, upstream.num_layers, dropout=upstream.dropout, batch_first=True
        )
        self.load_state_dict(upstream.state_dict())

    def forward(self, x: torch.Tensor, state: tuple[torch.Tensor, ...], **_: Any) -> Any:  # type: ignore[override]
        # In float32 under mixed precision too: oneDNN has no bfloat16 LSTM on most CPUs.
        with torch.autocast(x.device.type, enabled=False):
            hidden, cell = (part.float().contiguous() for part in state)
            return super().forward(x.float(), (hidden, cell))
