"""The cycles that the inputs follow, and the local clock on which they repeat."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.schema import Schema

_MIN_SEASONS, _MIN_SPAN = 8, 96
"""The history that is summarised has at least this many seasons and steps."""
_WEEKS_IN_A_YEAR = 52


@dataclass(frozen=True)
class Cycles:
    short: int
    """The steps in the cycle that the seasonal profile shows; 1 if there is none."""
    long: int
    """The steps in the week of sub-daily data, or in the 52 weeks of daily and weekly data; 0 if there is none."""
    repeats: int
    """How many long cycles are read."""
    reference: int
    """The steps before a point of the long cycle with which it is compared. They are whole short cycles."""
    span: int
    """The steps that the profile summarises."""

    @classmethod
    def of(cls, schema: Schema) -> Cycles:
        days, short = schema.timeline.days, schema.season
        # A profile of 52 weeks, from two or three years of history, would be mostly noise.
        if days == 7 and short == _WEEKS_IN_A_YEAR:
            short = 1
        long = long_cycle(days, short) or 0
        repeats = 0 if not long else 2 if 1 <= days < 2 else 4
        reference = short * math.ceil((long if days < 1 else long / 13) / short)
        return cls(short, long, repeats, reference, span(short, schema.horizon))

    @property
    def history(self) -> int:
        """The steps before an origin that are read at all."""
        return max(self.span, self.repeats * self.long + self.reference)


def long_cycle(days_in_a_step: float, season: int) -> int | None:
    if not 0 < days_in_a_step <= 7:
        return None
    steps = round((7 if days_in_a_step < 1 else 7 * _WEEKS_IN_A_YEAR) / days_in_a_step)
    return steps if steps > season else None


def span(season: int, horizon: int) -> int:
    return season * max(_MIN_SEASONS, math.ceil(max(_MIN_SPAN, 2 * horizon) / season))


def clock_offsets(panel: Panel, series: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
    """By how many steps the local clock is ahead of UTC at `steps[n, t]`. None if the steps follow it anyway."""
    timeline = panel.schema.timeline
    if timeline.unit != "tick" or timeline.zone in (None, "UTC"):
        return None
    points, places = np.unique(panel.starts[series, None] + steps, return_inverse=True)
    local = timeline.times(points).tz_localize(None).to_numpy().astype("M8[us]").astype(np.int64)
    return ((local - timeline.instants(points)) // timeline.stride)[places].reshape(steps.shape)
