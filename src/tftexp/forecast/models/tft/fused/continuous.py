"""The gated network of each numeric variable, for all of them in one batched product.

A number enters as `slope * x + offset`, so much of the network folds into small matrices. Those depend on the weights
alone, and are worked out for the static, past and future variables together.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tftexp.forecast.models.tft.fused import blocks
from tftexp.forecast.models.tft.fused.flat_params import Weights
from tftexp.forecast.models.tft.fused.mixing import mix

_PIECE = 1 << 19
"""The most outputs of all variables' networks that a CPU works on at once, so that they stay in its cache."""


class Folded(NamedTuple):
    """The first dimension of each is the variable."""

    prescalers: Tensor
    """[variable, size, 2]: slopes and offsets."""
    first: Tensor
    second: Tensor
    second_bias: Tensor
    glu_weight: Tensor
    scale: Tensor
    bias: Tensor
    basis: Tensor
    """The skip path is `basis @ terms`."""
    parabola: tuple[Tensor, ...]
    """A shift of x, and the skip path's variance in the shifted x. Empty where that path is not normalised."""

    def split(self, counts: list[int]) -> list[Folded]:
        plain = len(self) - 1
        parts = zip(*(one.split(counts) for one in (*self[:-1], *self.parabola)), strict=True)
        return [Folded._make([*part[:plain], part[plain:]]) for part in parts]


def fold(layer: Weights, prescaling: Weights, order: Tensor, interpolation: Tensor) -> Folded:
    """`layer` is the stack of all networks, and `order` has the number of each one's prescaler."""
    prescalers = torch.cat([prescaling["weight"], prescaling["bias"][..., None]], dim=2).index_select(0, order)
    glu, norm = layer["gate_norm"]["glu"]["fc"], layer["gate_norm"]["add_norm"]["norm"]
    basis, parabola = prescalers, tuple[Tensor, ...]()
    if "resample_norm" in layer:
        basis, parabola = _fold_skip(layer["resample_norm"], prescalers, interpolation)
    return Folded(
        prescalers,
        torch.baddbmm(F.pad(layer["fc1"]["bias"][..., None], (1, 0)), layer["fc1"]["weight"], prescalers),
        layer["fc2"]["weight"],
        layer["fc2"]["bias"][..., None],
        torch.cat([glu["weight"], glu["bias"][..., None]], dim=2),
        norm["weight"],
        norm["bias"],
        basis - basis.mean(dim=1, keepdim=True),
        parabola,
    )


def mix_continuous(folded: Folded, x: Tensor, selection_weights: Tensor, rate: float) -> Tensor:
    """Each row of `x`, [variable, position], through its own network, and their weighted sum: [position, width].

    It has the type of the selection weights.
    """
    positions = max(256, _PIECE // folded.scale.numel() // 64 * 64)
    if not x.is_cpu or x.shape[1] <= 3 * positions:
        return _mix_piece(folded, x, selection_weights, rate)
    pieces = zip(x.split(positions, dim=1), selection_weights.split(positions, dim=1), strict=True)
    return torch.cat([_mix_piece(folded, *piece, rate) for piece in pieces])


def _mix_piece(folded: Folded, x: Tensor, selection_weights: Tensor, rate: float) -> Tensor:
    ones, dtype = torch.ones_like(x), selection_weights.dtype
    terms = line = torch.stack([x, ones], dim=1)
    hidden = F.elu(torch.bmm(folded.first, line), inplace=True).to(dtype)
    hidden = blocks.dropout(torch.baddbmm(folded.second_bias.to(dtype), folded.second.to(dtype), hidden), rate)
    if folded.parabola:
        shift, square, linear, constant = folded.parabola
        x = x + shift
        inverse = torch.addcmul(constant, torch.addcmul(linear, square, x), x).rsqrt()
        terms = torch.stack([x * inverse, inverse, ones], dim=1)
    hidden = torch.cat([hidden, ones[:, None].to(dtype)], dim=1)
    glu_weight, basis, scale = (part.to(dtype) for part in (folded.glu_weight, folded.basis, folded.scale))
    mixed = mix(glu_weight, hidden, basis, terms.to(dtype), scale, selection_weights)
    return torch.addmm(mixed.T, selection_weights.T, folded.bias.to(dtype))


def _fold_skip(layer: Weights, prescalers: Tensor, interpolation: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The skip path normalises `slope * x + offset`, whose variance is a parabola in x."""
    line = prescalers.mT @ blocks.resampler(layer, interpolation)
    slope, offset = (line - line.mean(dim=2, keepdim=True)).unbind(1)
    # Any shift of x gives the same function. One to near the parabola's vertex keeps its terms from cancelling.
    with torch.no_grad():
        shift = _mean(slope * offset) / (_mean(slope.square() + 1e-3 * offset.square()) + blocks.EPSILON)
    offset = offset - shift * slope
    parabola = shift, _mean(slope * slope), 2 * _mean(slope * offset), _mean(offset * offset) + blocks.EPSILON
    scale = layer["norm"]["weight"]
    return torch.stack([slope * scale, offset * scale, layer["norm"]["bias"]], dim=2), parabola


def _mean(x: Tensor) -> Tensor:
    return x.mean(dim=1, keepdim=True)
