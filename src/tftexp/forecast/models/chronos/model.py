"""A Chronos checkpoint, through the package of its makers, as a `ForecastModel`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import chronos
import numpy as np
import safetensors.torch
import torch

from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.models.base import saving
from tftexp.forecast.models.chronos import PretrainedFamily
from tftexp.forecast.models.chronos.checkpoints import Kind, covariate_columns, find_weights, kind_of
from tftexp.forecast.models.chronos.config import ChronosConfig, PretrainedConfig
from tftexp.forecast.stage import to_data

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.models.mean import MeanRegression

_WEIGHTS = "weights.safetensors"
_ADAPTED_LAYERS = ["q", "k", "v", "o", "output_patch_embedding.output_layer"]


class Window(NamedTuple):
    inputs: Any
    """As the pipeline takes them. It standardises too, but in float32, which loses the digits of a steady series."""
    centre: float
    scale: float


@dataclass(frozen=True)
class ChronosModel:
    config: PretrainedConfig
    kind: Kind
    pipeline: Any
    mean: MeanRegression | None = None

    @classmethod
    def from_pretrained(cls, config: PretrainedConfig, device: str) -> ChronosModel:
        folder, pinned = find_weights(config)
        kind = kind_of(folder, config)
        pipeline = getattr(chronos, kind.pipeline).from_pretrained(
            str(folder), use_safetensors=True, dtype=getattr(torch, config.dtype), dropout_rate=0.0
        )
        if isinstance(config, ChronosConfig) and config.is_tuned and config.lora_rank:
            from peft import LoraConfig, inject_adapter_in_model

            adapters = LoraConfig(r=config.lora_rank, lora_alpha=config.lora_alpha, target_modules=_ADAPTED_LAYERS)
            with torch.random.fork_rng(devices=[]):  # Loading must not move the caller's random state.
                # Wrapped, since peft asks a model of transformers for token embeddings, which Bolt cannot name.
                inject_adapter_in_model(adapters, torch.nn.Sequential(pipeline.model))
        pipeline.model.to(device)
        return cls(pinned, kind, pipeline)

    @classmethod
    def load(cls, folder: Path, config: PretrainedConfig, mean: MeanRegression | None, device: str) -> ChronosModel:
        model = cls.from_pretrained(config, device)
        if config.is_tuned:
            load_trained_weights(model.pipeline.model, safetensors.torch.load_file(folder / _WEIGHTS))
        return replace(model, mean=mean)

    def save(self, folder: Path) -> None:
        """Only what was trained is written. The config names the pretrained weights."""
        with saving(folder, self.config.family, config=self.config.to_json(), mean=to_data(self.mean)) as scratch:
            if self.config.is_tuned:
                weights = {name: tensor.cpu() for name, tensor in trained_weights(self.pipeline.model).items()}
                (scratch / _WEIGHTS).write_bytes(safetensors.torch.save(weights))

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.pipeline.model.parameters())

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        levels, horizon, size = self.config.levels, panel.schema.horizon, PretrainedFamily.windows_per_chunk
        within, stretch = self._trained_levels()
        asked, columns = np.unique(within, return_inverse=True)
        quantiles = np.empty((len(series), horizon, len(asked)))
        for start in range(0, len(series), size):
            pairs = zip(series[start : start + size], origins[start : start + size], strict=True)
            inputs, centres, scales = zip(*(self.window(panel, *pair) for pair in pairs), strict=True)
            outputs, _ = self.pipeline.predict_quantiles(list(inputs), horizon, asked.tolist(), **self.kind.options)
            for row, (output, centre, scale) in enumerate(zip(outputs, centres, scales, strict=True), start):
                quantiles[row] = centre + scale * np.sort(output.reshape(horizon, -1).double().numpy(), axis=-1)
        quantiles = quantiles.take(columns, axis=-1)
        quantiles += (stretch - 1) * (quantiles - Forecast(quantiles, levels).median[..., None])
        forecast = Forecast(quantiles, levels)
        return forecast if self.mean is None else self.mean.apply(panel, series, origins, forecast)

    def window(self, panel: Panel, series: int, origin: int) -> Window:
        first, context = panel.offsets[series], min(self.config.context_length, self.pipeline.model_context_length)
        past = slice(first + max(origin - context, 0), first + origin)
        future = slice(past.stop, past.stop + panel.schema.horizon)
        target = np.array(panel.target[past])
        if np.isnan(target).all():  # The context is one long gap, so the last value before it stands in.
            earlier = panel.target[first : past.stop]
            target[-1] = np.append(0.0, earlier[~np.isnan(earlier)])[-1]
        centre, scale = float(np.nanmean(target)), float(np.nanstd(target))
        standardised = ((target - centre) / (scale or 1)).astype(np.float32)
        if not self.kind.reads_covariates:
            return Window(torch.from_numpy(standardised), centre, scale)
        inputs: dict[str, Any] = {"target": standardised}
        for block, column in covariate_columns(panel.schema) if self.config.covariates else ():
            parts = {"past_covariates": past} | ({"future_covariates": future} if "known" in block else {})
            for part, rows in parts.items():
                values = getattr(panel, block)[rows, column]
                given = np.where(np.isfinite(values), values, np.nan) if block.endswith("real") else values.astype(str)
                inputs.setdefault(part, {})[f"{block} {column}"] = given
        return Window(inputs, centre, scale)

    def _trained_levels(self) -> tuple[list[float], np.ndarray]:
        """For each level, the nearest in the checkpoint's range, and how much further out a normal tail puts it."""
        levels, score = self.config.levels.values, NormalDist().inv_cdf
        within = np.clip(levels, min(self.pipeline.quantiles), max(self.pipeline.quantiles)).tolist()
        pairs = zip(levels, within, strict=True)
        return within, np.array([1.0 if level == near else score(level) / score(near) for level, near in pairs])


def trained_weights(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: weight.detach() for name, weight in network.named_parameters() if weight.requires_grad}


def load_trained_weights(network: torch.nn.Module, weights: Mapping[str, torch.Tensor]) -> None:
    if weights.keys() != trained_weights(network).keys():
        raise ValueError("The trained weights are those of another checkpoint than model.pretrained")
    network.load_state_dict(weights, strict=False)
