"""Record the tensor operations of a computation once, and play them back on the same memory.

A small TFT's step is thousands of operations, and a quarter of its time goes into Python, autograd and making views.
Played back, the views already exist and nothing is differentiated. It is what a CUDA graph does, for the CPU.
`torch.compile` takes minutes for each model size, where recording takes a fifth of a second.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tftexp import torch_internals

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_ONLY_ALLOCATES = ("empty", "empty_like", "new_empty", "new_empty_strided", "empty_strided")
# These are played back as `fill_`, because their `out=` forms compute into new memory and then copy.
_FILLS = {"new_zeros": 0, "zeros": 0, "new_ones": 1, "ones_like": 1}
_ARITHMETIC: dict[str, Any] = {"mul": torch.mul, "div": torch.div, "add": torch.add, "sub": torch.sub}


class _Call(NamedTuple):
    operation: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: list[Tensor | None]
    """Empty if the operation writes into an argument."""


class Tape:
    """The recorded computation must depend on the values of tensors through tensor operations alone."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._steps: list[Callable[[], Any]] = []

    def recording(self) -> AbstractContextManager[Any]:
        return torch_internals.intercept_operations(self._record)

    def _record(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if _READS_VALUES & set(operation.tags):
            raise RuntimeError(f"{operation} reads a tensor's values on the host, so it cannot be played back.")
        result = operation(*args, **kwargs)
        if not torch_internals.makes_view(operation):
            in_place = torch_internals.writes_to_argument(operation)
            results = [] if in_place else [result] if isinstance(result, Tensor) else list(result)
            options = {name: _untracked(value) for name, value in kwargs.items()}
            self._calls.append(_Call(operation, tuple(map(_untracked, args)), options, _untracked(results)))
        return result

    def prepare(self, kept: set[int]) -> None:
        """Get ready to play. `kept` holds the `address` of each tensor that is read after the tape has ended."""
        self._share_memory(kept)
        self._steps = [
            _step(call) for call in self._calls if torch_internals.operation_name(call.operation) not in _ONLY_ALLOCATES
        ]
        self._calls = []

    def addresses(self) -> set[int]:
        return {address(tensor) for call in self._calls for tensor in _tensors(call)}

    def play(self) -> None:
        # The LSTM saves its workspace for the backward pass only in grad mode. No tensor here requires a gradient.
        # Autocast's conversions are on the tape already.
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            for step in self._steps:
                step()

    def _share_memory(self, kept: set[int]) -> None:
        """Let each result take the place of one that is no longer needed, which is likely to be in the cache."""
        uses = [[(tensor, address(tensor)) for tensor in _tensors(call)] for call in self._calls]
        last = {where: index for index, used in enumerate(uses) for _, where in used}
        homes: dict[int, torch.UntypedStorage] = {}
        free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
        for index, (call, used) in enumerate(zip(self._calls, uses, strict=True)):
            for result in _tensors(call.results):
                if (where := address(result)) not in kept and where not in homes:
                    spare = free[result.untyped_storage().nbytes()]
                    homes[where] = spare.pop() if spare else result.untyped_storage()
            for tensor, where in used:
                if where in homes:
                    tensor.set_(homes[where], tensor.storage_offset(), tensor.shape, tensor.stride())
            for where in {where for _, where in used if where in homes and last[where] == index}:
                free[homes[where].nbytes()].append(homes[where])


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _untracked(value: Any) -> Any:
    """The same memory under new tensor objects, which autograd knows nothing of."""
    if isinstance(value, list | tuple):
        return [_untracked(one) for one in value]
    return value.data if isinstance(value, Tensor) else value


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        if value.numel():
            yield value
    elif isinstance(value, list | tuple | dict):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _tensors(one)


def _step(call: _Call) -> Callable[[], Any]:
    operation, arguments, options, results = call
    name, result = torch_internals.operation_name(operation), results[0] if len(results) == 1 else None
    if result is not None and name in _FILLS:
        return functools.partial(result.fill_, _FILLS[name])
    if result is not None and torch_internals.makes_copy(operation):
        return functools.partial(result.copy_, arguments[0])
    if result is not None and name in _ARITHMETIC and len(arguments) == 2:
        # A plain number would be made into a tensor at each call. In bfloat16 it would be rounded, so it stays.
        pair = [
            one if isinstance(one, Tensor) or result.dtype == torch.bfloat16 else result.new_tensor(one)
            for one in arguments
        ]
        return functools.partial(_ARITHMETIC[name], *pair, **options, out=result)
    if result is not None and (variant := torch_internals.out_variant(operation)) is not None:
        function, out = variant
        return functools.partial(function, *arguments, **options, **{out: result})
    compute = functools.partial(torch_internals.native_function(operation), *arguments, **options)
    if not results:
        return compute

    def compute_and_copy() -> None:
        found = compute()
        for target, value in zip(results, [found] if isinstance(found, Tensor) else found, strict=True):
            if target is not None:
                target.copy_(value)

    return compute_and_copy
