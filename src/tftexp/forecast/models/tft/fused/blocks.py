"""The TFT's layers as functions of their weights. Sequences are [time, batch, features]."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from tftexp import torch_internals
from tftexp.forecast.models.tft.fused.flat_params import Weights

EPSILON = 1e-5
"""That of every upstream layer norm."""
_LEVELS = 1 << 16
# Added to a gate's input, this opens or shuts it completely.
_SATURATED = 1e4
_LSTM_PIECE = 1 << 16
"""The most outputs of one call on a CPU. oneDNN's workspace is some fifty bytes for each, and a large one is mapped
afresh in every step and falls out of the cache."""


def working_type(weights: Tensor) -> torch.dtype:
    """For the layers that autocast cannot be trusted with: bfloat16 only in mixed precision on a CPU that has it."""
    is_mixed = weights.is_cpu and torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    return torch.bfloat16 if is_mixed and torch_internals.cpu_has_bfloat16() else weights.dtype


def dropout(x: Tensor, rate: float) -> Tensor:
    """`F.dropout`. On a CPU, where random numbers are slow, each 64-bit draw serves four units."""
    if rate == 0:
        return x
    dropped = round(rate * _LEVELS)
    if x.device.type != "cpu" or dropped == _LEVELS:
        return F.dropout(x, rate)
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(1 << 63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape).float()
    return x * draws.ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped)).to(x.dtype)


def linear(layer: Weights, x: Tensor) -> Tensor:
    if layer["weight"].ndim == 3:  # A stack of layers, one for each x[i].
        return torch.baddbmm(layer["bias"][:, None], x, layer["weight"].mT)
    return F.linear(x, layer["weight"], layer.get("bias"))


def interpolation(size: int, new_size: int) -> Tensor:
    """The upstream model's linear interpolation as a matrix, [size, new size]."""
    return F.interpolate(torch.eye(size)[:, None], new_size, mode="linear", align_corners=True)[:, 0]


def resampler(layer: Weights, matrix: Tensor) -> Tensor:
    """All that a ResampleNorm, or each of a stack, does before its norm, given its `interpolation`."""
    return matrix * (2 * layer["mask"].sigmoid())[..., None, :]


def gate_add_norm(gate: Weights, add_norm: Weights, x: Tensor, skip: Tensor, rate: float) -> Tensor:
    total = F.glu(linear(gate["fc"], dropout(x, rate))) + skip
    scale, shift = add_norm["norm"]["weight"], add_norm["norm"]["bias"]
    if total.dtype == torch.bfloat16 and scale.ndim == 1:
        # The CPU's kernel would add up these two gradients in bfloat16, and lose a quarter of them.
        return torch.addcmul(shift.to(total.dtype), F.layer_norm(total, total.shape[-1:]), scale.to(total.dtype))
    if scale.ndim == 2:
        return torch.addcmul(shift[:, None], F.layer_norm(total, total.shape[-1:]), scale[:, None])
    return F.layer_norm(total, total.shape[-1:], scale, shift)


def gate_norm(layer: Weights, x: Tensor, skip: Tensor, rate: float) -> Tensor:
    return gate_add_norm(layer["glu"], layer["add_norm"], x, skip, rate)


def gated_residual(layer: Weights, x: Tensor, rate: float, context: Tensor | None = None) -> Tensor:
    """A gated residual network that keeps the width. The context, [batch, features], is the same at all times."""
    if context is None:
        hidden = linear(layer["fc1"], x)
    else:
        offset = F.linear(context, layer["context"]["weight"], layer["fc1"]["bias"])
        hidden = F.linear(x, layer["fc1"]["weight"]).add_(offset)
    return gate_norm(layer["gate_norm"], linear(layer["fc2"], F.elu(hidden, inplace=True)), x, rate)


def lstm(layer: Weights, depth: int, x: Tensor, padding: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """One layer's outputs and last cell state, as if the steps marked in `padding`, [time, batch], were packed away.

    Packing needs the lengths on the host, and rules out the CPU's quick kernel. Here the padding is one more input,
    which shuts the input and output gates and opens the forget gate: the output is zero and the cell stands still.
    """
    weights = [layer[f"{name}_l{depth}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    dtype, width = working_type(weights[0]), x.shape[-1]
    hold = weights[0].new_full((4, width), -_SATURATED)  # The gates are input, forget, cell and output.
    hold[1], hold[2] = _SATURATED, 0
    weights[0] = torch.cat([weights[0], hold.view(-1, 1)], dim=1)
    # cuDNN warns unless the four lie one after another in a buffer of their own.
    parts = torch.cat([weight.flatten() for weight in weights]).to(dtype).split([weight.numel() for weight in weights])
    weights = [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]
    steps = max(1, _LSTM_PIECE // x[0].numel()) if x.device.type == "cpu" else len(x)
    with torch.autocast(x.device.type, enabled=False):
        inputs = torch.cat([x.to(dtype), padding[..., None].to(dtype)], dim=-1)
        carried, outputs = [part[None].to(dtype).contiguous() for part in state], []
        for piece in inputs.split(steps) if steps < len(x) else [inputs]:
            output, *carried = torch.lstm(piece, carried, weights, True, 1, 0.0, torch.is_grad_enabled(), False, False)
            outputs.append(output)
    return torch.cat(outputs) if len(outputs) > 1 else output, carried[1][0]


def attention(layer: Weights, x: Tensor, mask: Tensor, mask_bias: float, rate: float) -> tuple[Tensor, Tensor]:
    """All heads at once. The queries are the last steps of `x`. `mask` is bool[batch, horizon, time].

    It returns the output and the attention, [batch, horizon, head, time].
    """
    (batch, horizon, steps), (heads, size, _) = mask.shape, layer["q_layers"]["weight"].shape
    queries, keys = _by_head(layer["q_layers"], x[-horizon:]), _by_head(layer["k_layers"], x)
    scores = torch.bmm(queries.transpose(0, 1) / math.sqrt(size), keys.permute(1, 2, 0))
    bias = scores.new_zeros(mask.shape).masked_fill_(mask, max(mask_bias, torch.finfo(scores.dtype).min))
    scores = scores.view(batch, heads, horizon, steps)
    if mask_bias > -_SATURATED:  # A mild bias leaves masked steps some attention. Upstream, it replaces their score.
        scores = scores * ~mask[:, None]
    attention_weights = (scores + bias[:, None]).softmax(dim=-1)
    mixed = torch.bmm(attention_weights.view(batch, -1, steps), linear(layer["v_layer"], x).transpose(0, 1))
    return _join_heads(layer, mixed.view(batch, heads, horizon, size), rate), attention_weights.transpose(1, 2)


def attention_without_weights(layer: Weights, x: Tensor, mask: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    """As `attention`, in memory that is linear in the length. `mask` is bool[horizon, time]; the weights are empty."""
    batch, heads, horizon = x.shape[1], len(layer["q_layers"]["weight"]), len(mask)
    queries, keys = (
        part.unflatten(1, (batch, heads)).permute(1, 2, 0, 3)
        for part in (_by_head(layer["q_layers"], x[-horizon:]), _by_head(layer["k_layers"], x))
    )
    values = linear(layer["v_layer"], x).transpose(0, 1)[:, None].expand_as(keys).contiguous()
    mixed = F.scaled_dot_product_attention(queries, keys, values, ~mask)
    return _join_heads(layer, mixed.contiguous(), rate), x.new_empty(batch, horizon, heads, 0)


def _by_head(layers: Weights, x: Tensor) -> Tensor:
    """[time, batch * head, size]"""
    _, size, width = layers["weight"].shape
    return F.linear(x, layers["weight"].view(-1, width), layers["bias"].view(-1)).view(len(x), -1, size)


def _join_heads(layer: Weights, mixed: Tensor, rate: float) -> Tensor:
    return dropout(linear(layer["w_h"], dropout(mixed, rate).mean(dim=1).transpose(0, 1)), rate)
