"""Run the compiled passes on torch's tensors, as one differentiable function."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, Structure, byref, c_float, c_int, c_uint, c_void_p
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tftexp.forecast.models.tft.native.layout import Layout, Places
from tftexp.forecast.models.tft.native.library import library

if TYPE_CHECKING:
    from tftexp.forecast.models.tft.fused.layers import Layers

_SMALL_WINDOW = 10_000_000
"""Up to these multiplications in a window, the compiled passes win even where most of their lanes are empty."""
_WIDEST = 192
"""A wider network's step is nearly all matrix products, which torch does better."""


class _Period(Structure):
    _fields_ = (*((name, c_void_p) for name in ("reals", "codes", "lengths", "shares")), ("steps", c_int))


class _Batch(Structure):
    _fields_ = (
        *((name, _Period) for name in ("first_step", "past", "future")),
        *((name, c_void_p) for name in ("output", "attention")),
        *((name, c_int) for name in ("windows", "reals", "codes", "outputs")),
        *(("seed", c_uint), ("rate", c_float), ("mask_bias", c_float)),
    )


class CompiledLayers:
    """The function of `layers`, of the flat weights. Only its first result has a gradient."""

    def __init__(self, layers: Layers, places: Places) -> None:
        self.layers = layers
        self.layout = np.array(Layout(places, layers.settings["hidden_size"]).model(layers), np.int32)
        groups = [columns for selection in layers.selections for columns in selection.categoricals.values()]
        self._has_adjacent_groups = all((np.diff(columns) == 1).all() for columns in groups)

    def suits(self, flat: Tensor, inputs: Sequence[Tensor]) -> bool:
        """Whether it can take these `INPUTS`, and is the quicker way."""
        settings, (past, past_codes, _, future, future_codes, _) = self.layers.settings, inputs
        if not (flat.is_cpu and flat.dtype == past.dtype == future.dtype == torch.float32):
            return False
        if past.requires_grad or future.requires_grad or torch.is_anomaly_enabled() or torch.compiler.is_compiling():
            return False
        # The compiled code checks no shape, so the tensor operations must report a wrong one.
        windows, reals, codes = len(past), len(settings["x_reals"]), len(settings["x_categoricals"])
        context, horizon, width = past.shape[1], future.shape[1], settings["hidden_size"]
        shapes = [(windows, *rest) for steps in (context, horizon) for rest in ((steps, reals), (steps, codes), ())]
        if [one.shape for one in inputs] != shapes or not (windows * context * horizon and self._has_adjacent_groups):
            return False
        if past_codes.dtype != torch.int64 or future_codes.dtype != torch.int64 or (compiled := _library()) is None:
            return False
        work = (context + horizon) * width * (16 * width + 2 * horizon)
        return work <= _SMALL_WINDOW or (width <= _WIDEST and 2 * windows > compiled.lanes() * torch.get_num_threads())

    def __call__(self, flat: Tensor, rate: float, *inputs: Tensor) -> tuple[Tensor, ...]:
        seed = int(torch.randint(1 << 32, ())) if rate else 0
        if torch.is_grad_enabled() and flat.requires_grad:
            return _Differentiable.apply(flat, _Pass(self, rate, seed, inputs))
        return _Pass(self, rate, seed, inputs).forward(flat, keep=False)


class _Pass:
    """One batch. Its groups of windows have gradients of their own, so no digit depends on the number of threads."""

    def __init__(self, owner: CompiledLayers, rate: float, seed: int, inputs: Sequence[Tensor]) -> None:
        self._owner, self._rate, self._seed = owner, rate, seed
        self._inputs = [(one.long() if one.ndim == 1 else one).contiguous() for one in inputs]
        self._library = cast(CDLL, _library())
        self._firsts = range(0, len(inputs[0]), self._library.lanes())
        self._kept: list[c_void_p] = []
        weakref.finalize(self, _release, self._library, self._kept)

    def forward(self, flat: Tensor, keep: bool) -> tuple[Tensor, ...]:
        layers, past, future = self._owner.layers, self._inputs[:3], self._inputs[3:]
        settings, (windows, context, reals), horizon = layers.settings, past[0].shape, future[0].shape[1]
        output = flat.new_empty(windows, horizon, int(np.sum(settings["output_size"])))
        keys = context + horizon if layers.returns_attention else 0
        attention = flat.new_empty(windows, horizon, settings["attention_head_size"], keys)
        counts = zip((1, context, horizon), layers.selections, strict=True)
        shares = [flat.new_empty(windows, steps, 1, selection.count) for steps, selection in counts]
        periods = (
            _Period(*(one.data_ptr() for one in (*period, own)), period[0].shape[1])
            for period, own in zip((past, past, future), shares, strict=True)
        )
        sizes, noise = (windows, reals, past[1].shape[2], output.shape[2]), (self._seed, self._rate)
        batch = _Batch(*periods, output.data_ptr(), attention.data_ptr(), *sizes, *noise, settings["mask_bias"])
        self._gradients = flat.new_zeros(len(self._firsts), len(flat) if keep else 0)
        self._kept += [c_void_p() for _ in self._firsts]

        def run(group: int) -> int:
            arrays = self._owner.layout.ctypes.data, flat.data_ptr(), self._gradients[group].data_ptr() if keep else 0
            rest = byref(batch), self._firsts[group], byref(self._kept[group])
            return self._library.forward(*map(c_void_p, arrays), *rest)

        self._each_group(run)
        return output, attention, *shares

    def backward(self, flat: Tensor, d_output: Tensor) -> Tensor:
        if not self._kept:  # A second backward pass, under `retain_graph`.
            self.forward(flat, keep=True)
        d_output = d_output.contiguous()
        self._each_group(lambda group: self._library.backward(self._kept[group], c_void_p(d_output.data_ptr())))
        _release(self._library, self._kept)
        return self._gradients.sum(dim=0)

    def _each_group(self, run: Callable[[int], int]) -> None:
        groups = range(len(self._firsts))
        threads = min(torch.get_num_threads(), len(groups))
        with ThreadPoolExecutor(threads) as pool:
            status = max((pool.map if threads > 1 else map)(run, groups))
        if status:
            raise IndexError("A category's code is outside its embedding table.") if status == 1 else MemoryError


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, flat: Tensor, own: _Pass) -> tuple[Tensor, ...]:
        results, ctx.own = own.forward(flat, keep=True), own
        ctx.save_for_backward(flat)
        ctx.mark_non_differentiable(*results[1:])
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor, *_: None) -> tuple[Tensor, None]:
        return ctx.own.backward(*ctx.saved_tensors, d_output), None


def _library() -> CDLL | None:
    return library(torch.backends.cpu.get_cpu_capability())


def _release(compiled: CDLL, kept: list[c_void_p]) -> None:
    while kept:
        compiled.release(kept.pop())
