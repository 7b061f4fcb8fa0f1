"""A saved TFT that can only forecast. Importing the upstream library and Lightning would take most of the time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from tftexp.forecast.models.network import Network, NetworkSpec
from tftexp.forecast.models.tft.arguments import layer_settings, upstream_input
from tftexp.forecast.models.tft.fused.flat_params import nested
from tftexp.forecast.models.tft.fused.layers import INPUTS, Layers
from tftexp.forecast.models.tft.native.passes import CompiledLayers

if TYPE_CHECKING:
    from tftexp.forecast.features.batches import Batch
    from tftexp.forecast.models.tft import TFTConfig

_VARIABLES = ("static_{}", "time_varying_{}_encoder", "time_varying_{}_decoder")


class FrozenTFT(Network):
    """On the CPU. `weights` is the upstream state dict."""

    def __init__(self, spec: NetworkSpec, config: TFTConfig, weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__(spec)
        settings: dict[str, Any] = layer_settings(config, spec)
        sizes = dict.fromkeys(settings["x_reals"], config.hidden_continuous_size)
        for name in settings["x_categoricals"]:
            sizes[name] = weights[f"input_embeddings.embeddings.{name}.weight"].shape[1]
        groups = ([*settings[one.format("categoricals")], *settings[one.format("reals")]] for one in _VARIABLES)
        self.layers = Layers(settings, [{name: sizes[name] for name in one} for one in groups], settings["x_reals"])
        self.layers.returns_attention = False
        stacked = {
            stack + part: torch.stack([weights[module + part] for module in modules])
            for stack, modules in self.layers.stacks.items()
            for part in (name.removeprefix(modules[0]) for name in weights if name.startswith(f"{modules[0]}."))
        }
        self._weights = nested({**weights, **stacked})
        self._flat, places, end = torch.cat([weight.flatten() for weight in weights.values()]), {}, 0
        for name, weight in weights.items():
            places[name] = slice(end, end := end + weight.numel()), weight.shape
        self._compiled = CompiledLayers(self.layers, places)

    def forecast(self, batch: Batch) -> torch.Tensor:
        inputs = list(map(upstream_input(batch).__getitem__, INPUTS))
        if self._compiled.suits(self._flat, inputs):
            return self._compiled(self._flat, 0.0, *inputs)[0]
        return self.layers(self._weights, 0.0, *inputs)[0]
