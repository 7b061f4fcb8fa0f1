"""pytorch-forecasting's TemporalFusionTransformer, sized for an encoding and fed with batches of windows.

Fused or not, it computes the stock function, and its state dict loads into the stock class built with
`upstream_arguments`.
"""

from __future__ import annotations

import math
import warnings
from typing import TYPE_CHECKING, Any

import torch
from pytorch_forecasting import QuantileLoss
from pytorch_forecasting.models.temporal_fusion_transformer.sub_modules import ResampleNorm
from torch import nn

from tftexp.evaluate.metrics import MEDIAN, QUANTILES
from tftexp.features.windows import Batch, inputs
from tftexp.models.tft.fused import FusableTFT

if TYPE_CHECKING:
    from tftexp.features.preprocessor import Preprocessor
    from tftexp.models.config import ModelConfig


class Network(FusableTFT):
    def transform_output(self, prediction: torch.Tensor, target_scale: Any, loss: Any = None) -> torch.Tensor:
        """Leave the output scaled: the stock class rescales in the network's precision, where a million overflows."""
        return prediction


def build_network(config: ModelConfig, encoding: Preprocessor) -> Network:
    with warnings.catch_warnings():
        # The stock class saves its loss among its hyperparameters, and Lightning warns of that.
        warnings.filterwarnings("ignore", message="Attribute .* is an instance of `nn.Module`")
        network = Network(**upstream_arguments(config, encoding))
    with torch.no_grad():
        # Start from the linear forecast with a plausible spread, so that even a short run gives a usable model.
        network.output_layer.weight.mul_(0.1)
        network.output_layer.bias.copy_(torch.tensor(QUANTILES) - 0.5)
        # Start with nearly equal selection weights. Later layers make up for random ones, which would then survive
        # training and pass for importances.
        for name, parameter in network.named_parameters():
            if name.endswith("flattened_grn.gate_norm.add_norm.norm.weight"):
                parameter.fill_(0.1)
    if config.fused:
        return network.fuse()
    # These stock layers fail under mixed precision or `deterministic`.
    for module in list(network.modules()):
        if isinstance(module, ResampleNorm) and hasattr(module, "resample"):
            module.resample = _Resample(module.resample(torch.eye(module.input_size)))
    network.lstm_encoder, network.lstm_decoder = _FullLSTM(network.lstm_encoder), _FullLSTM(network.lstm_decoder)
    return network


def upstream_arguments(config: ModelConfig, encoding: Preprocessor) -> dict[str, Any]:
    # Variables go by number, since a module's name cannot hold the dots that a column's may.
    real_inputs, categorical_inputs = inputs(encoding)
    reals = {f"real{index}": one for index, one in enumerate(real_inputs)}
    categoricals = {f"categorical{index}": one for index, one in enumerate(categorical_inputs)}
    arguments: dict[str, Any] = {}
    for kind, variables in (("reals", reals), ("categoricals", categoricals)):
        arguments[f"x_{kind}"] = list(variables)
        arguments[f"static_{kind}"] = [name for name, one in variables.items() if one.role == "static"]
        arguments[f"time_varying_{kind}_encoder"] = [name for name, one in variables.items() if one.role != "static"]
        arguments[f"time_varying_{kind}_decoder"] = [name for name, one in variables.items() if one.role == "known"]
    return arguments | {
        "hidden_size": config.hidden_size,
        "hidden_continuous_size": config.hidden_continuous_size,
        "attention_head_size": config.attention_head_size,
        "lstm_layers": config.lstm_layers,
        "dropout": config.dropout,
        "optimizer": config.optimizer,
        "max_encoder_length": encoding.encoder_length,
        "embedding_sizes": {name: one.embedding for name, one in categoricals.items()},
        "embedding_paddings": list(categoricals),
        "causal_attention": True,
        "share_single_variable_networks": False,
        "output_size": len(QUANTILES),
        "loss": QuantileLoss(list(QUANTILES)),
        "logging_metrics": nn.ModuleList(),
        # The default of -1e9 overflows half precision.
        "mask_bias": -math.inf,
    }


def upstream_input(batch: Batch) -> dict[str, Any]:
    """The batch as the stock `forward` takes it."""
    count, horizon = batch.base.shape
    back = batch.reals.shape[1] - horizon
    return {
        "encoder_cont": batch.reals[:, :back],
        "decoder_cont": batch.reals[:, back:],
        "encoder_cat": batch.categoricals[:, :back],
        "decoder_cat": batch.categoricals[:, back:],
        "encoder_lengths": batch.rows.new_full((count,), back),
        "decoder_lengths": batch.rows.new_full((count,), horizon),
        "target_scale": None,
    }


def forecast(network: Network, batch: Batch, linear_median: bool = False) -> torch.Tensor:
    """float64[n, horizon, quantile] in the target's own units, sorted so that quantiles never cross."""
    output = network(upstream_input(batch)).prediction.double().sort(dim=-1).values
    if linear_median:
        output = output - output[..., MEDIAN, None]
    return batch.base[..., None] + batch.unit[..., None] * output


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

    def __init__(self, stock: nn.LSTM) -> None:
        super().__init__(stock.input_size, stock.hidden_size, stock.num_layers, dropout=stock.dropout, batch_first=True)
        self.load_state_dict(stock.state_dict())

    def forward(self, x: torch.Tensor, state: tuple[torch.Tensor, ...], **_: Any) -> Any:  # type: ignore[override]
        # In float32 under mixed precision too: oneDNN has no bfloat16 LSTM on most CPUs.
        with torch.autocast(x.device.type, enabled=False):
            hidden, cell = (part.float().contiguous() for part in state)
            return super().forward(x.float(), (hidden, cell))
