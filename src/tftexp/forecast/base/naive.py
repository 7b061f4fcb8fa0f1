"""The bases that learn nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tftexp.forecast.base.contract import Base, Lookback, Summary

if TYPE_CHECKING:
    from tftexp.forecast.data.schema import Schema


@dataclass
class SeasonalNaive(Base):
    """The model corrects the latest value at the same point of the season."""

    name: ClassVar[str] = "seasonal_naive"
    title: ClassVar[str] = "seasonal naive forecast"

    def season_of(self, schema: Schema) -> int:
        return schema.season

    def summarise(self, windows: Lookback, length: int) -> Summary:
        summary = self._plain_summary(windows, length)
        places = np.arange(windows.panel.schema.horizon) % self.season_of(windows.panel.schema)
        return replace(summary, adjusted=summary.stats.by_season[:, -1, places])


@dataclass
class LastValue(SeasonalNaive):
    """The model corrects the last value."""

    name: ClassVar[str] = "last_value"
    title: ClassVar[str] = "last value"

    def season_of(self, schema: Schema) -> int:
        return 1


@dataclass
class NoBase(Base):
    """The model forecasts from the history alone. An output of zero is the scaler's centre."""

    name: ClassVar[str] = "none"
    title: ClassVar[str] = "recent level"

    def shown_inputs(self) -> set[str]:
        return set()

    def summarise(self, windows: Lookback, length: int) -> Summary:
        summary = self._plain_summary(windows, length)
        # The model has to make the whole seasonal swing, so its output has the unit of its inputs.
        scale = np.maximum(summary.input_scale, summary.step_scale)
        return replace(summary, adjusted=np.broadcast_to(summary.centre, scale.shape), step_scale=scale)
