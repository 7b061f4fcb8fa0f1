"""A trained network with its preprocessor, as a `ForecastModel`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.torch
import torch

from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.features.batches import Batch, Windows, variables
from tftexp.forecast.features.preprocessor import Preprocessor
from tftexp.forecast.models.base import LoadOptions, saving
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.models.network import Network, NetworkSpec, unscaled_forecast
from tftexp.forecast.stage import to_data

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.models.config import ModelConfig
    from tftexp.forecast.models.family import NeuralFamily

_MOST_WINDOWS, _BATCH_BYTES = 128, 250_000_000
_BYTES_PER_INPUT = 500
"""About what a network of the default width needs for each variable and step, without gradients."""
_WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class NeuralModel:
    family: NeuralFamily
    config: ModelConfig
    preprocessor: Preprocessor
    network: Network
    mean: MeanRegression | None = None

    @classmethod
    def new(cls, family: NeuralFamily, config: ModelConfig, preprocessor: Preprocessor) -> Self:
        """With random weights."""
        return cls(family, config, preprocessor, family.build_network(config, _spec(config, preprocessor)))

    def with_preprocessor(self, preprocessor: Preprocessor) -> Self:
        """A copy for `Preprocessor.extended`. New categories get weights of zero, as the unknown one has."""
        grown = self.new(self.family, self.config, preprocessor)
        weights, wanted = self.network.state_dict(), grown.network.state_dict()
        for name, weight in weights.items():
            if weight.shape != wanted[name].shape:
                weights[name] = torch.zeros_like(wanted[name])
                weights[name][tuple(map(slice, weight.shape))] = weight
        grown.network.load_state_dict(weights)
        return grown

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    def batch_size(self, with_attention: bool = False) -> int:
        """For forecasting. It follows from the model alone, so every machine cuts the same batches."""
        spec = self.network.spec
        per_step = _BYTES_PER_INPUT * (len(spec.reals) + len(spec.categoricals))
        per_step += self.family.attention_bytes(self.config, with_attention) * spec.horizon
        return int(np.clip(_BATCH_BYTES // (per_step * (spec.context_length + spec.horizon)), 1, _MOST_WINDOWS))

    def chunk_size(self) -> int:
        """The windows that a rank forecasts in one call."""
        return self.batch_size()

    @torch.no_grad()
    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        levels = self.config.levels
        parts = [unscaled_forecast(self.network, batch).cpu().numpy() for batch in self.batches(panel, series, origins)]
        forecast = Forecast(np.concatenate([np.empty((0, panel.schema.horizon, len(levels.values))), *parts]), levels)
        return forecast if self.mean is None else self.mean.apply(panel, series, origins, forecast)

    def batches(
        self, panel: Panel, series: np.ndarray, origins: np.ndarray, with_attention: bool = False
    ) -> Iterator[Batch]:
        """The windows on the network's device, with the network in evaluation mode."""
        self.network.eval()
        windows, device = Windows(panel, self.preprocessor), self.network._levels.device
        series, origins = np.asarray(series, dtype=np.int64), np.asarray(origins, dtype=np.int64)
        for start in range(0, len(series), size := self.batch_size(with_attention)):
            part = slice(start, start + size)
            yield Batch(*(tensor.to(device) for tensor in windows.make_batch(series[part], origins[part])))

    def save(self, folder: Path) -> None:
        # safetensors refuses shared memory, and the TFT has some layers under two names, so each tensor is copied.
        weights = {name: tensor.cpu().clone().contiguous() for name, tensor in self.network.state_dict().items()}
        content = {"config": self.config.to_json(), "encoding": self.preprocessor.to_json()}
        with saving(folder, self.family.name, **content, mean=to_data(self.mean)) as scratch:
            (scratch / _WEIGHTS).write_bytes(safetensors.torch.save(weights))

    @classmethod
    def load(cls, family: NeuralFamily, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> Self:
        def build(spec: NetworkSpec, config: ModelConfig, weights: Mapping[str, torch.Tensor]) -> Network:
            # Building draws initial weights, which must not move the caller's random state.
            with torch.random.fork_rng(devices=[]):
                network = family.build_network(config, spec)
            network.load_state_dict(weights)
            return network.to(options.device)

        return cls.read(family, folder, manifest, build)

    @classmethod
    def read(cls, family: NeuralFamily, folder: Path, manifest: dict[str, Any], build: Callable[..., Network]) -> Self:
        """With the network that `build(spec, config, weights)` makes."""
        config, preprocessor = family.read_config(manifest["config"]), Preprocessor.from_json(manifest["encoding"])
        network = build(_spec(config, preprocessor), config, safetensors.torch.load((folder / _WEIGHTS).read_bytes()))
        return cls(family, config, preprocessor, network, MeanRegression.from_json(manifest["mean"]))


def _spec(config: ModelConfig, preprocessor: Preprocessor) -> NetworkSpec:
    shape = preprocessor.context_length, preprocessor.horizon, config.levels.values
    return NetworkSpec(*shape, *variables(preprocessor))
