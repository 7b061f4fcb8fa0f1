"""Tell the C++ source where each layer's weights are. Each method gives the integers of the struct of its name.

The compiled code checks no shape, and a saved model's weights may be damaged. So every shape is checked here.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.models.tft.fused.layers import CONTEXTS

if TYPE_CHECKING:
    from tftexp.forecast.models.tft.fused.layers import Layers
    from tftexp.forecast.models.tft.fused.selection import Selection

Places = Mapping[str, tuple[slice, Sequence[int]]]
"""The span in the flat tensor and the shape of each upstream parameter."""
_NO_LINEAR, _NO_RESAMPLE = [-1, -1, 0, 0], [-1, 0, -1, -1]
_NO_NETWORK = [*_NO_LINEAR * 4, -1, -1]
"""A `Residual` without its last part."""


@dataclass(frozen=True)
class Layout:
    places: Places
    width: int

    def model(self, layers: Layers) -> list[int]:
        settings, width, size = layers.settings, self.width, self._size("multihead_attn.v_layer", 0)
        depth, heads = settings["lstm_layers"], settings["attention_head_size"]
        outputs = np.ravel(settings["output_size"]).tolist()
        targets = [f"output_layer.{number}" for number in range(len(outputs))] if outputs[1:] else ["output_layer"]
        numbers, first = [width, depth, heads, len(targets), int(settings["causal_attention"])], 0
        for number, selection in enumerate(layers.selections):
            numbers += [first, selection.count, *self._weighing(selection, has_context=number > 0)]
            first += selection.count
        parts = [
            *(self.residual(f"static_context_{name}", width, width) for name in CONTEXTS),
            self.residual("static_enrichment", width, width, has_context=True),
            self.residual("pos_wise_ff", width, width),
            self.linear("post_lstm_gate_encoder.fc", 2 * width, width) + self.norm("post_lstm_add_norm_encoder", width),
            *(self.gate(name, width, width) for name in ("post_attn_gate_norm", "pre_output_gate_norm")),
            self.linear("multihead_attn.v_layer", size, width),
            self.linear("multihead_attn.w_h", width, size, has_bias=False),
            *(
                self.linear(f"lstm_{side}", 4 * width, width, suffix=f"_{kind}_l{layer}")
                for layer in range(depth)
                for side in ("encoder", "decoder")
                for kind in ("ih", "hh")
            ),
            *(self.linear(f"multihead_attn.{qk}_layers.{head}", size, width) for head in range(heads) for qk in "qk"),
            *(self.linear(name, count, width) for name, count in zip(targets, outputs, strict=True)),
            *map(self.inputs, layers.selections),
        ]
        return [*numbers, *chain.from_iterable(parts)]

    def inputs(self, selection: Selection) -> list[int]:
        numbers, networks = [], f"{selection.name}.single_variable_grns"
        for name, columns in selection.categoricals.items():
            table = f"input_embeddings.embeddings.{name}"
            numbers += [columns[0], len(columns), int(name in selection.padded)]
            numbers += self.linear(table, self._size(table, 0), self._size(table, 1), has_bias=False)
            numbers += _NO_NETWORK + self.resample(f"{networks}.{name}", self.width)
        for name, column in zip(selection.reals, selection.real_columns.tolist(), strict=True):
            size = self._size(f"prescalers.{name}", 0)
            numbers += [column, 0, 0, *self.linear(f"prescalers.{name}", size, 1)]
            numbers += self.residual(f"{networks}.{name}", self.width, size)
        return numbers

    def residual(self, name: str, outputs: int, inputs: int, has_context: bool = False) -> list[int]:
        hidden = self._size(f"{name}.fc1", 0)
        return [
            *self.linear(f"{name}.fc1", hidden, inputs),
            *(self.linear(f"{name}.context", hidden, self.width, has_bias=False) if has_context else _NO_LINEAR),
            *self.linear(f"{name}.fc2", hidden, hidden),
            *self.gate(f"{name}.gate_norm", outputs, hidden),
            *(_NO_RESAMPLE if inputs == outputs else self.resample(f"{name}.resample_norm", outputs)),
        ]

    def resample(self, name: str, outputs: int) -> list[int]:
        return [self._start(f"{name}.mask", outputs), outputs, *self.norm(name, outputs)]

    def gate(self, name: str, outputs: int, inputs: int) -> list[int]:
        return self.linear(f"{name}.glu.fc", 2 * outputs, inputs) + self.norm(f"{name}.add_norm", outputs)

    def norm(self, owner: str, size: int) -> list[int]:
        return [self._start(f"{owner}.norm.{part}", size) for part in ("weight", "bias")]

    def linear(self, name: str, outputs: int, inputs: int, has_bias: bool = True, suffix: str = "") -> list[int]:
        bias = self._start(f"{name}.bias{suffix}", outputs) if has_bias else -1
        return [self._start(f"{name}.weight{suffix}", outputs, inputs), bias, outputs, inputs]

    def _weighing(self, selection: Selection, has_context: bool) -> list[int]:
        if selection.count < 2:
            return _NO_NETWORK + _NO_RESAMPLE
        total = sum(self._size(f"input_embeddings.embeddings.{name}", 1) for name in selection.categoricals)
        total += sum(self._size(f"prescalers.{name}", 0) for name in selection.reals)
        return self.residual(f"{selection.name}.flattened_grn", selection.count, total, has_context)

    def _size(self, layer: str, axis: int) -> int:
        return self.places[f"{layer}.weight"][1][axis]

    def _start(self, name: str, *shape: int) -> int:
        span, found = self.places[name]
        if tuple(found) != shape or not all(shape):
            raise ValueError(f"{name} has the shape {list(found)}, and the model needs {list(shape)}")
        return span.start
