"""The loss of a batch that is too large to hold in memory with all that its backward pass needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import torch

from tftexp.forecast.features.batches import Batch


def loss_in_parts(
    loss_of: Callable[[Batch], torch.Tensor], parameters: Iterable[torch.Tensor], batch: Batch, most_windows: int
) -> torch.Tensor:
    """A scalar with the value and the gradient of `loss_of(batch)`, which must be a mean over independent windows.

    Each part's backward pass runs at once, and frees its memory. Lightning's own then only hands the gradients on. The
    parts get no loss scaling, so this does not suit float16.
    """
    weights, windows = [one for one in parameters if one.requires_grad], len(batch.rows)
    value = torch.zeros(())
    gradients: dict[torch.Tensor, torch.Tensor] = {}
    for tensors in zip(*(one.tensor_split(math.ceil(windows / most_windows)) for one in batch), strict=True):
        part = Batch(*tensors)
        loss = loss_of(part) * (len(part.rows) / windows)
        with torch.autocast(loss.device.type, enabled=False):
            found = torch.autograd.grad(loss, weights, allow_unused=True)
        value = value + loss.detach()
        for weight, gradient in zip(weights, found, strict=True):
            if gradient is not None:
                gradients[weight] = gradients.get(weight, 0) + gradient
    return value + sum(((weight - weight.detach()) * gradient).sum() for weight, gradient in gradients.items())
