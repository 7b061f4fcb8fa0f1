"""A function of the flat weights whose forward and backward passes are recorded once for each shape of batch."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tftexp.forecast.models.tft.fused.tape import Tape, address

Function = Callable[..., tuple[Tensor, ...]]
"""`function(flat, *inputs)`. Only its first output has a gradient."""

_MOST_SHAPES = 3
# Recording holds all of a step's tensors at once, here some 300 MB. A larger step is nearly all arithmetic anyway.
_LARGEST_TAPED = 6_000_000


class StepCache:
    """Each backward pass must follow its forward pass before the next one with that shape."""

    def __init__(self, cuda_graphs: bool) -> None:
        self._cuda_graphs = cuda_graphs
        self._recorded: dict[Any, Function] = {}
        self._seen: set[Any] = set()

    def get(self, function: Function, flat: Tensor, inputs: Sequence[Tensor], activations: int) -> Function:
        """A recording of `function` for such inputs where one is possible and pays, or else `function` itself."""
        wanted = self._cuda_graphs if flat.is_cuda else activations <= _LARGEST_TAPED
        mixed = torch.is_autocast_enabled(flat.device.type) and torch.get_autocast_dtype(flat.device.type)
        if not wanted or not torch.is_grad_enabled() or (mixed and flat.is_cuda):
            return function
        if torch.is_anomaly_enabled():  # It must see each operation of the backward pass.
            return function
        key = (flat.data_ptr(), mixed, *((one.shape, one.dtype) for one in inputs))
        if key not in self._recorded:
            # Recording takes as long as ten steps, so it waits until a shape comes again.
            if key not in self._seen or len(self._recorded) >= _MOST_SHAPES:
                self._seen.add(key)
                return function
            # Recording draws dropout masks, and what follows must not depend on when it happened.
            with torch.random.fork_rng(devices=[flat.device] if flat.is_cuda else []):
                self._recorded[key] = _recorded(function, flat, inputs)
        return self._recorded[key]


def _recorded(function: Function, flat: Tensor, inputs: Sequence[Tensor]) -> Function:
    """A recording relies on torch's internals, so it is used only after it has reproduced the plain step."""
    try:
        return (_graphed if flat.is_cuda else _Recording)(function, flat, inputs)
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


class _Recording:
    def __init__(self, function: Function, flat: Tensor, inputs: Sequence[Tensor]) -> None:
        self.inputs, self.forward, self.backward = [one.clone() for one in inputs], Tape(), Tape()
        self.turn = 0
        weights, random_state = flat.detach().requires_grad_(), torch.get_rng_state()
        with self.forward.recording():
            outputs = function(weights, *self.inputs)
        self.grad_output = torch.rand(outputs[0].shape, dtype=outputs[0].dtype)
        with self.backward.recording(), torch.autocast("cpu", enabled=False):
            (self.gradient,) = torch.autograd.grad(outputs[0], weights, self.grad_output)
        self.outputs = [one.detach() for one in outputs]
        self.forward.prepare(self.backward.addresses() | set(map(address, self.outputs)))
        self.backward.prepare({address(self.gradient)})

        found = [self.outputs[0], self.gradient]
        recorded = [one.clone() for one in found]
        torch.set_rng_state(random_state)
        self.forward.play()
        self.backward.play()
        torch.testing.assert_close(found, recorded, rtol=0, atol=0, equal_nan=True)

    def __call__(self, flat: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        return _Played.apply(self, flat, *inputs)


class _Played(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, flat: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        for own, given in zip(recording.inputs, inputs, strict=True):
            own.copy_(given)
        recording.forward.play()
        recording.turn += 1
        ctx.recording, ctx.turn = recording, recording.turn
        outputs = tuple(one.clone() for one in recording.outputs)
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        recording = ctx.recording
        if ctx.turn != recording.turn:
            raise RuntimeError("A later forward pass has overwritten what this backward pass needs.")
        recording.grad_output.copy_(grad_output)
        recording.backward.play()
        return None, recording.gradient.clone(), *(None for _ in recording.inputs)
