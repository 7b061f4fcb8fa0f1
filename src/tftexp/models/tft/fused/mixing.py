"""The wide end of all numeric variables' gated networks, and their weighted sum, with a hand-written backward.

Its tensors of [variable, hidden size, position] are the largest in a step, so the time goes into passes over them.
Autograd makes more of them, and takes about a quarter longer.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tftexp.models.tft.fused.blocks import EPSILON


def mix(gate: Tensor, hidden: Tensor, basis: Tensor, terms: Tensor, scale: Tensor, shares: Tensor) -> Tensor:
    """The sum over variables of `shares * scale * normalised(glu(gate @ hidden) + basis @ terms)`: [width, position].

    The shapes are gate [variable, 2 * width, i], hidden [variable, i, position], basis [variable, width, j],
    terms [variable, j, position], scale [variable, width] and shares [variable, position]. Each column of the basis
    must have a mean of zero.
    """
    return _Mix.apply(gate, hidden, basis, terms, scale, shares)


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, gate: Tensor, hidden: Tensor, basis: Tensor, terms: Tensor, scale: Tensor, shares: Tensor
    ) -> Tensor:
        gated, opening = torch.bmm(gate, hidden).chunk(2, dim=1)
        gated.mul_(opening.sigmoid_())
        # One more term takes the mean off.
        centred = torch.baddbmm(
            gated,
            torch.nn.functional.pad(basis, (0, 1), value=-1),
            torch.cat([terms, gated.mean(dim=1, keepdim=True)], dim=1),
        )
        scratch = centred.square()
        inverse = scratch.mean(dim=1, keepdim=True).add_(EPSILON).rsqrt_()
        factor = inverse * shares[:, None]
        ctx.save_for_backward(gate, hidden, basis, terms, scale, gated, opening, centred, inverse, factor)
        return torch.mul(centred, factor, out=scratch).mul_(scale[..., None]).sum(dim=0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, ...]:
        gate, hidden, basis, terms, scale, gated, opening, centred, inverse, factor = ctx.saved_tensors
        upstream, width = upstream.contiguous(), scale.shape[1]
        d_gates = gated.new_empty(len(gate), 2 * width, upstream.shape[1])
        d_values, d_opening = d_gates.chunk(2, dim=1)

        product = centred * upstream
        d_scale = torch.bmm(factor, product.mT)[:, 0]
        d_shares = torch.bmm(scale[:, None], product).mul_(inverse)
        # The layer norm's gradient but for `factor`, which is cheaper to apply to the narrow tensors below.
        d_sum = torch.addcmul(
            (scale @ upstream).div_(-width)[:, None], centred, d_shares * inverse / -width, out=product
        )
        d_sum.addcmul_(upstream, scale[..., None])
        torch.mul(d_sum, opening, out=d_values)
        torch.sub(d_sum, d_values, out=d_opening).mul_(gated)
        return (
            torch.bmm(d_gates, (hidden * factor).mT),
            torch.bmm(gate.mT, d_gates).mul_(factor),
            torch.bmm(d_sum, (terms * factor).mT),
            torch.bmm(basis.mT, d_sum).mul_(factor),
            d_scale,
            d_shares[:, 0],
        )
