"""Chronos-2, through the package of its makers, as a `ForecastModel`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from chronos import Chronos2Pipeline

from tftexp.forecast.data.public_holidays import HOLIDAYS
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.models.base import saving
from tftexp.forecast.models.chronos2 import FAMILY, Chronos2Config, find_weights
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.stage import to_data

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass(frozen=True)
class Chronos2Model:
    config: Chronos2Config
    pipeline: Any
    mean: MeanRegression | None = None

    @classmethod
    def from_pretrained(cls, config: Chronos2Config, device: str) -> Chronos2Model:
        folder, pinned = find_weights(config)
        pipeline = Chronos2Pipeline.from_pretrained(
            str(folder), use_safetensors=True, dtype=getattr(torch, config.dtype)
        )
        pipeline.model.to(device)
        return cls(pinned, pipeline)

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.pipeline.model.parameters())

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        levels, horizon, size = self.config.levels, panel.schema.horizon, FAMILY.windows_per_chunk
        quantiles = np.empty((len(series), horizon, len(levels.values)))
        for start in range(0, len(series), size):
            pairs = zip(series[start : start + size], origins[start : start + size], strict=True)
            inputs, centres, scales = zip(*(self._window(panel, *pair) for pair in pairs), strict=True)
            found, _ = self.pipeline.predict_quantiles(list(inputs), horizon, list(levels.values))
            for row, (output, centre, scale) in enumerate(zip(found, centres, scales, strict=True), start):
                quantiles[row] = centre + scale * np.sort(output[0].double().numpy(), axis=-1)
        forecast = Forecast(quantiles, levels)
        return forecast if self.mean is None else self.mean.apply(panel, series, origins, forecast)

    def save(self, folder: Path) -> None:
        """The pretrained weights are not copied: the config names them."""
        with saving(folder, self.config.family, config=self.config.to_json(), mean=to_data(self.mean)):
            pass

    def _window(self, panel: Panel, series: int, origin: int) -> tuple[dict[str, Any], float, float]:
        """One window as the pipeline takes it, and the centre and scale of its target.

        The pipeline standardises too, but in float32, which would lose the digits of a large and steady series.
        """
        schema, first = panel.schema, panel.offsets[series]
        context = min(self.config.context_length, self.pipeline.model_context_length)
        past = slice(first + max(origin - context, 0), first + origin)
        future = slice(past.stop, past.stop + schema.horizon)
        target = np.array(panel.target[past])
        if np.isnan(target).all():  # The context is one long gap, so the last value before it stands in.
            earlier = panel.target[first : past.stop]
            target[-1] = earlier[~np.isnan(earlier)][-1]
        centre, scale = float(np.nanmean(target)), float(np.nanstd(target))
        window: dict[str, Any] = {"target": ((target - centre) / (scale or 1)).astype(np.float32)}
        for block in ("known_real", "known_cat", "past_real", "past_cat") if self.config.covariates else ():
            for column, name in enumerate(getattr(schema, block)):
                # The model finds cycles by itself, so of the calendar it needs only the holidays.
                if schema.calendar.get(name, HOLIDAYS) != HOLIDAYS:
                    continue
                parts = {"past_covariates": past} | ({"future_covariates": future} if "known" in block else {})
                for part, rows in parts.items():
                    values = getattr(panel, block)[rows, column]
                    is_real = block.endswith("real")
                    given = np.where(np.isfinite(values), values, np.nan) if is_real else values.astype(str)
                    window.setdefault(part, {})[f"{block} {column}"] = given
        return window, centre, scale
