"""A trained network with its preprocessor, as a `ForecastModel`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.torch
import torch

from tftexp.evaluate.forecast import Forecast
from tftexp.features.preprocessor import Preprocessor
from tftexp.features.windows import Batch, Windows, variables
from tftexp.models.base import LoadOptions, saving
from tftexp.models.mean import MeanRegression
from tftexp.models.network import Network, NetworkSpec, unscaled_forecast

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.models.config import ModelConfig
    from tftexp.models.family import NeuralFamily

FORECAST_BATCH_SIZE = 128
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
        shape = preprocessor.context_length, preprocessor.horizon, config.levels.values
        return cls(
            family, config, preprocessor, family.build_network(config, NetworkSpec(*shape, *variables(preprocessor)))
        )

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

    @torch.no_grad()
    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        levels = self.config.levels
        parts = [unscaled_forecast(self.network, batch).cpu().numpy() for batch in self.batches(panel, series, origins)]
        forecast = Forecast(np.concatenate([np.empty((0, panel.schema.horizon, len(levels.values))), *parts]), levels)
        return forecast if self.mean is None else self.mean.apply(panel, series, origins, forecast)

    def batches(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Iterator[Batch]:
        """The windows on the network's device, with the network in evaluation mode."""
        self.network.eval()
        windows, device = Windows(panel, self.preprocessor), self.network._levels.device
        series, origins = np.asarray(series, dtype=np.int64), np.asarray(origins, dtype=np.int64)
        for start in range(0, len(series), FORECAST_BATCH_SIZE):
            part = slice(start, start + FORECAST_BATCH_SIZE)
            yield Batch(*(tensor.to(device) for tensor in windows.make_batch(series[part], origins[part])))

    def save(self, folder: Path) -> None:
        # safetensors refuses shared memory, and the TFT has some layers under two names, so each tensor is copied.
        weights = {name: tensor.cpu().clone().contiguous() for name, tensor in self.network.state_dict().items()}
        content = {"config": self.config.to_json(), "encoding": self.preprocessor.to_json()}
        with saving(folder, self.family.name, **content, mean=self.mean and self.mean.weights) as scratch:
            (scratch / _WEIGHTS).write_bytes(safetensors.torch.save(weights))

    @classmethod
    def load(cls, family: NeuralFamily, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> Self:
        # Building draws initial weights, which must not move the caller's random state.
        with torch.random.fork_rng(devices=[]):
            model = cls.new(
                family, family.read_config(manifest["config"]), Preprocessor.from_json(manifest["encoding"])
            )
        model.network.load_state_dict(safetensors.torch.load((folder / _WEIGHTS).read_bytes()))
        model.network.to(options.device)
        return replace(model, mean=MeanRegression(manifest["mean"]) if manifest.get("mean") else None)
