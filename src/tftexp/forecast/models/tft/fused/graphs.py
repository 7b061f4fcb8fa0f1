"""A function of the flat weights whose forward and backward passes become a CUDA graph for each shape of batch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., tuple[Tensor, ...]]
"""`function(flat, *inputs)`. Only its first output has a gradient."""

_MOST_SHAPES = 3


class Graphs:
    """Each backward pass must follow its forward pass before the next one with that shape."""

    def __init__(self) -> None:
        self._recorded: dict[Any, Function] = {}
        self._seen: set[Any] = set()

    def get(self, function: Function, flat: Tensor, inputs: Sequence[Tensor]) -> Function:
        """A graph of `function` for such inputs where one is possible and pays, or else `function` itself."""
        if not flat.is_cuda or not torch.is_grad_enabled() or torch.is_autocast_enabled("cuda"):
            return function
        if torch.is_anomaly_enabled():  # It must see each operation of the backward pass.
            return function
        key = (flat.data_ptr(), *((one.shape, one.dtype) for one in inputs))
        if key not in self._recorded:
            # Recording takes as long as ten steps, so it waits until a shape comes again.
            if key not in self._seen or len(self._recorded) >= _MOST_SHAPES:
                self._seen.add(key)
                return function
            # Recording draws dropout masks, and what follows must not depend on when it happened.
            with torch.random.fork_rng(devices=[flat.device]):
                self._recorded[key] = _recorded(function, flat, inputs)
        return self._recorded[key]


def _recorded(function: Function, flat: Tensor, inputs: Sequence[Tensor]) -> Function:
    """A graph is used only after it has reproduced the plain step."""
    try:
        return _graphed(function, flat, inputs)
    except (AssertionError, AttributeError, ImportError, RuntimeError, TypeError) as error:
        warnings.warn(f"The training step cannot be played back, and so is slower: {error}", stacklevel=2)
        return function


def _graphed(function: Function, flat: Tensor, inputs: Sequence[Tensor]) -> Function:
    def detached(*arguments: Tensor) -> tuple[Tensor, ...]:
        first, *others = function(*arguments)
        return first, *(one.detach() for one in others)

    samples = flat.detach().clone().requires_grad_(), *map(torch.clone, inputs)
    graph: Any = torch.cuda.make_graphed_callables(detached, samples)

    def played(weights: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        # Without the product, the weights' gradient would be the graph's own buffer, which the next step overwrites.
        return graph(weights * 1, *arguments)

    # Other weights and another order of windows than were captured, to show that the graph reads its arguments.
    weights, turned = (0.99 * flat).detach().requires_grad_(), [one.flip(0) for one in inputs]
    results = []
    for candidate in (function, played):
        with torch.random.fork_rng(devices=[flat.device] if flat.is_cuda else []):  # The same dropout masks for both.
            output = candidate(weights, *turned)[0]
            results.append([output.detach().clone(), *torch.autograd.grad(output.square().sum(), weights)])
    for expected, found in zip(*results, strict=True):
        # A GPU adds some gradients up in no fixed order.
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
    return played
