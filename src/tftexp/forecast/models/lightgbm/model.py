"""Trained trees as a `ForecastModel`.

One booster forecasts the centre, and a second how large its error will be. The quantiles are the centre plus that
spread times the quantiles of the standardised errors. So any number of levels costs two boosters, and they never cross.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from lightgbm import Booster

from tftexp.forecast.base import Lookback
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.features.preprocessor import Preprocessor
from tftexp.forecast.models.base import saving
from tftexp.forecast.models.lightgbm import LightGBMConfig
from tftexp.forecast.models.lightgbm.features import Table, make_table
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.stage import to_data

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_ROWS_PER_BATCH, _TREES_AT_ONCE = 16_384, 50
_BOOSTERS = ("centre", "spread")
_THREADS = re.compile(r"\[num_threads: \d+\]\n")


@dataclass(frozen=True)
class LightGBMModel:
    config: LightGBMConfig
    preprocessor: Preprocessor
    centre: Booster
    spread: Booster
    error_quantiles: list[float]
    """At each level, in units of the spread."""
    mean: MeanRegression | None = None

    @property
    def leaf_count(self) -> int:
        """A tree has one leaf more than it has splits."""
        return sum(int(one.feature_importance("split").sum()) + one.num_trees() for one in (self.centre, self.spread))

    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        series, origins = np.asarray(series, dtype=np.int64), np.asarray(origins, dtype=np.int64)
        forecast = self.predict_tables(forecast_tables(panel, self.preprocessor, series, origins))
        return forecast if self.mean is None else self.mean.apply(panel, series, origins, forecast)

    def predict_tables(self, tables: Iterator[Table] | list[Table], **options: Any) -> Forecast:
        parts = [np.empty((0, self.preprocessor.horizon, len(self.error_quantiles)))]
        for table in tables:
            rows, shape = table.features.reshape(-1, table.features.shape[-1]), (*table.features.shape[:2], 1)
            centre = sum_of_trees(self.centre, rows, **options).reshape(shape)
            spread = np.reshape(self.spread.predict(rows, **options), shape)
            parts.append(table.base[..., None] + table.scale[..., None] * (centre + spread * self.error_quantiles))
        return Forecast(np.concatenate(parts), self.config.levels)

    def save(self, folder: Path) -> None:
        # The same trees get the same bytes, and so the same digest, on however many threads they were grown.
        texts = {name: _THREADS.sub("", getattr(self, name).model_to_string()).encode() for name in _BOOSTERS}
        with saving(
            folder,
            self.config.family,
            config=self.config.to_json(),
            encoding=self.preprocessor.to_json(),
            error_quantiles=self.error_quantiles,
            mean=to_data(self.mean),
            sha256={name: hashlib.sha256(text).hexdigest() for name, text in texts.items()},
        ) as scratch:
            for name, text in texts.items():
                (scratch / f"{name}.txt").write_bytes(text)

    @classmethod
    def load(cls, folder: Path, config: LightGBMConfig, manifest: dict[str, Any]) -> LightGBMModel:
        boosters = []
        for name in _BOOSTERS:
            text = (folder / f"{name}.txt").read_bytes()
            # LightGBM may abort the process on a file that was cut short.
            if hashlib.sha256(text).hexdigest() != manifest["sha256"][name]:
                raise ValueError(f"{name}.txt has changed")
            boosters.append(Booster(model_str=text.decode()))
        preprocessor, mean = Preprocessor.from_json(manifest["encoding"]), MeanRegression.from_json(manifest["mean"])
        return cls(config, preprocessor, boosters[0], boosters[1], manifest["error_quantiles"], mean)


def sum_of_trees(booster: Booster, rows: np.ndarray, **options: Any) -> np.ndarray:
    """LightGBM takes each row through all trees. A few at a time stay in the CPU's cache, which halves the time."""
    starts = range(0, max(booster.num_trees(), 1), _TREES_AT_ONCE)
    return np.sum([booster.predict(rows, start, _TREES_AT_ONCE, **options) for start in starts], axis=0)


def forecast_tables(
    panel: Panel, preprocessor: Preprocessor, series: np.ndarray, origins: np.ndarray
) -> Iterator[Table]:
    """Every step of these windows, a batch at a time."""
    horizon = panel.schema.horizon
    size = max(1, min(_ROWS_PER_BATCH // horizon, 2048))
    for start in range(0, len(series), size):
        some, their_origins = series[start : start + size], origins[start : start + size]
        ahead = np.tile(np.arange(horizon), (len(some), 1))
        yield make_table(preprocessor, Lookback.whole(panel, some, their_origins), ahead)
