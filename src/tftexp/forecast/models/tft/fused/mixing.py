"""The last layers of all numeric variables' gated networks, and their weighted sum, with a hand-written backward.

Its tensors of [variable, hidden size, position] are the largest in a step, so the time goes into passes over them.
Autograd makes more of them, and takes about a quarter longer.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tftexp.forecast.models.tft.fused.blocks import EPSILON


def mix(
    glu_weight: Tensor, hidden: Tensor, basis: Tensor, terms: Tensor, scale: Tensor, selection_weights: Tensor
) -> Tensor:
    """The sum over variables of `selection_weights * scale * normalised(glu(glu_weight @ hidden) + basis @ terms)`.

    The shapes are glu_weight [variable, 2 * width, i], hidden [variable, i, position], basis [variable, width, j],
    terms [variable, j, position], scale [variable, width], selection_weights [variable, position], and for the result
    [width, position]. Each column of the basis must have a mean of zero.
    """
    return _Mix.apply(glu_weight, hidden, basis, terms, scale, selection_weights)


def _mean(x: Tensor) -> Tensor:
    """Over the width. In bfloat16, `mean` would first copy all of `x` to single precision."""
    if x.dtype != torch.bfloat16:
        return x.mean(dim=1, keepdim=True)
    return torch.bmm(x.new_ones(len(x), 1, x.shape[1]), x).div_(x.shape[1])


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        glu_weight: Tensor,
        hidden: Tensor,
        basis: Tensor,
        terms: Tensor,
        scale: Tensor,
        selection_weights: Tensor,
    ) -> Tensor:
        gated, gate = torch.bmm(glu_weight, hidden).chunk(2, dim=1)
        gated.mul_(gate.sigmoid_())
        # An extra column of -1 in the basis subtracts the mean within the same product.
        centred = torch.baddbmm(
            gated,
            torch.nn.functional.pad(basis, (0, 1), value=-1),
            torch.cat([terms, _mean(gated)], dim=1),
        )
        scratch = centred.square()
        inverse = _mean(scratch).add_(EPSILON).rsqrt_()
        factor = inverse * selection_weights[:, None]
        ctx.save_for_backward(glu_weight, hidden, basis, terms, scale, gated, gate, centred, inverse, factor)
        return torch.mul(centred, factor, out=scratch).mul_(scale[..., None]).sum(dim=0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, ...]:
        glu_weight, hidden, basis, terms, scale, gated, gate, centred, inverse, factor = ctx.saved_tensors
        grad_output, width = grad_output.contiguous(), scale.shape[1]
        d_glu = gated.new_empty(len(glu_weight), 2 * width, grad_output.shape[1])
        d_values, d_gate = d_glu.chunk(2, dim=1)

        product = centred * grad_output
        d_scale = torch.bmm(factor, product.mT)[:, 0]
        d_selection_weights = torch.bmm(scale[:, None], product).mul_(inverse)
        # The layer norm's gradient without `factor`, which is cheaper to apply to the smaller tensors below.
        d_sum = torch.addcmul(
            (scale @ grad_output).div_(-width)[:, None], centred, d_selection_weights * inverse / -width, out=product
        )
        d_sum.addcmul_(grad_output, scale[..., None])
        torch.mul(d_sum, gate, out=d_values)
        torch.sub(d_sum, d_values, out=d_gate).mul_(gated)
        return (
            torch.bmm(d_glu, (hidden * factor).mT),
            torch.bmm(glu_weight.mT, d_glu).mul_(factor),
            torch.bmm(d_sum, (terms * factor).mT),
            torch.bmm(basis.mT, d_sum).mul_(factor),
            d_scale,
            d_selection_weights[:, 0],
        )
