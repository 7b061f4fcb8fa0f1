"""Read back a forecast, totals or a backtest that tftexp wrote."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.evaluate.forecast import DECILES, Forecast, Levels
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.source import read_table
from tftexp.forecast.ingest.infer.frequency import fit_timeline
from tftexp.forecast.ingest.infer.ids import row_labels
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.parse.timestamps import read_timestamps
from tftexp.forecast.ingest.table import Column, Table
from tftexp.text import format_list


@dataclass(frozen=True)
class WrittenForecast:
    table: Table
    ids: list[Column]
    time: Column
    origin: Column | None
    """Version 0.1.0 wrote none."""
    over: np.ndarray
    """int[row]: how many steps each row sums."""
    forecast: Forecast
    """A window of one step for each row."""

    @classmethod
    def read(cls, file: Path) -> WrittenForecast:
        context = ReadContext(DataConfig())
        table = read_table(file, context)
        names, numbers = list(table.columns), Numbers(table, context)
        first = next((place for place, name in enumerate(names) if re.fullmatch(r"q0\.1_*", name)), 0)
        first -= 2 * ([name.rstrip("_") for name in names[max(first - 2, 0) : first]] == ["origin", "actual"])
        ours = {name.rstrip("_"): table.columns[name] for name in names[first:]}
        levels = Levels.including(float(name[1:]) for name in ours if re.fullmatch(r"q0\.\d+", name))
        if first < 1 or any(f"q{level}" not in ours for level in DECILES):
            raise InputError(
                f"{file} is no forecast: it must have the ids, the time, and q0.1 to q0.9. Its columns: "
                f"{format_list(names, 20)}. Give the forecast first, and then the table of actual values."
            )

        def read(name: str) -> np.ndarray:
            if np.isnan(values := numbers.read(ours[name], table, strict=True)).any():
                raise InputError(
                    f"{file} has no {name} in {table.where(int(np.isnan(values).argmax()))}. Remove that row."
                )
            return values.astype(np.float64)[:, None]

        quantiles = np.stack([read(f"q{level}") for level in levels.values], axis=-1)
        forecast = Forecast(quantiles, levels, read("mean") if "mean" in ours else None)
        over = read("over")[:, 0].astype(np.int64) if "over" in ours else np.ones(len(table), np.int64)
        *ids, time = (table.columns[name] for name in names[:first])
        return cls(table, ids, time, ours.get("origin"), over, forecast)

    def labels(self) -> list[np.ndarray]:
        """Each id column as text."""
        return [row_labels(column) for column in self.ids]

    def points(self, column: Column, schema: Schema) -> np.ndarray:
        """A column of times, on the timeline of the actual values."""
        context = ReadContext(DataConfig(fill="zero"), schema)
        timestamps = read_timestamps(column, self.table, ReadContext(DataConfig()))
        if (timestamps.codes < 0).any():
            raise InputError(f"{self.table.source} has a row with no {column.name}. Remove it.")
        try:
            _, points, off_grid = fit_timeline(timestamps, np.zeros(0), context)
        except InputError:
            off_grid = True
        if off_grid:
            raise InputError(
                f"The times of {self.table.source} are not steps of the actual values, whose frequency is "
                f"{schema.freq}. Give --model, or data.freq."
            )
        return points[timestamps.codes]
