"""Tell the C++ source where each layer's weights are. Each method gives the integers of the struct of its name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from tftexp.forecast.models.tft.fused.layers import CONTEXTS

if TYPE_CHECKING:
    from tftexp.forecast.models.tft.fused.layers import Layers
    from tftexp.forecast.models.tft.fused.selection import Selection

Places = Mapping[str, tuple[slice, Sequence[int]]]
"""The span in the flat tensor and the shape of each upstream parameter."""


@dataclass(frozen=True)
class Layout:
    places: Places

    def model(self, layers: Layers) -> list[int]:
        settings, attention = layers.settings, "multihead_attn"
        depth, heads = settings["lstm_layers"], settings["attention_head_size"]
        names = [name.removesuffix(".bias") for name in self.places if name.endswith(".bias")]
        targets = [f"output_layer.{number}" for number in range(sum(one.startswith("output_layer.") for one in names))]
        numbers = [settings["hidden_size"], depth, heads, len(targets) or 1, int(settings["causal_attention"])]
        first = 0
        for selection in layers.selections:
            numbers += [first, selection.count, *self.residual(f"{selection.name}.flattened_grn")]
            first += selection.count
        networks = [*(f"static_context_{name}" for name in CONTEXTS), "static_enrichment", "pos_wise_ff"]
        parts = [
            *map(self.residual, networks),
            self.linear("post_lstm_gate_encoder.fc") + self.norm("post_lstm_add_norm_encoder"),
            *map(self.gate, ("post_attn_gate_norm", "pre_output_gate_norm")),
            *(self.linear(f"{attention}.{name}") for name in ("v_layer", "w_h")),
            *(
                self.linear(f"lstm_{side}", f"_{kind}_l{layer}")
                for layer in range(depth)
                for side in ("encoder", "decoder")
                for kind in ("ih", "hh")
            ),
            *(self.linear(f"{attention}.{kind}_layers.{head}") for head in range(heads) for kind in "qk"),
            *map(self.linear, targets or ["output_layer"]),
            *map(self.inputs, layers.selections),
        ]
        return [*numbers, *chain.from_iterable(parts)]

    def inputs(self, selection: Selection) -> list[int]:
        numbers, networks = [], f"{selection.name}.single_variable_grns"
        for name, columns in selection.categoricals.items():
            numbers += [columns[0], len(columns), int(name in selection.padded)]
            numbers += self.linear(f"input_embeddings.embeddings.{name}") + self.residual(f"{networks}.{name}", "")
        for name, column in zip(selection.reals, selection.real_columns.tolist(), strict=True):
            numbers += [column, 0, 0, *self.linear(f"prescalers.{name}"), *self.residual(f"{networks}.{name}")]
        return numbers

    def residual(self, name: str, skip: str = ".resample_norm") -> list[int]:
        layers = chain.from_iterable(self.linear(f"{name}.{part}") for part in ("fc1", "context", "fc2"))
        return [*layers, *self.gate(f"{name}.gate_norm"), *self.resample(name + skip)]

    def resample(self, name: str) -> list[int]:
        return [self._start(f"{name}.mask"), self._shape(f"{name}.mask")[0], *self.norm(name)]

    def gate(self, name: str) -> list[int]:
        return self.linear(f"{name}.glu.fc") + self.norm(f"{name}.add_norm")

    def norm(self, owner: str) -> list[int]:
        return [self._start(f"{owner}.norm.{part}") for part in ("weight", "bias")]

    def linear(self, name: str, suffix: str = "") -> list[int]:
        weight = f"{name}.weight{suffix}"
        return [self._start(weight), self._start(f"{name}.bias{suffix}"), *self._shape(weight)]

    def _start(self, name: str) -> int:
        return self.places[name][0].start if name in self.places else -1

    def _shape(self, name: str) -> Sequence[int]:
        return self.places[name][1] if name in self.places else (0, 0)
