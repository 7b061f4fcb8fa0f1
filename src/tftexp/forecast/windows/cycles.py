"""The cycles that the inputs follow, and the local clock on which they repeat."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.config import require

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.schema import Schema

_DAYS_IN_A_WEEK, _WEEKS_IN_A_YEAR = 7, 52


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
    skipped: int = 0
    """The steps of each long cycle that are not read, and that `long` does not count. What is left lies before the
    origin's place in the cycle, and over the horizon after it."""

    def offsets(self, horizon: int) -> np.ndarray:
        """int[history]: how far from the origin each step of the shortened long cycles lies."""
        steps = np.arange(-self.history, 0)
        return steps - self.skipped * ((horizon - 1 - steps) // self.long)

    @property
    def history(self) -> int:
        """The steps before an origin that are read at all."""
        return max(self.span, self.repeats * self.long + self.reference)


@dataclass
class CycleRules:
    weekly_profile: bool = False
    """Whether weekly data get a profile of 52 weeks. From two or three years of history it is mostly noise."""
    most_season: int = 288
    """A longer season gets no profile, unless the horizon covers much of it. It takes the place of the long cycle, and
    is read only around the steps to forecast, so that its length costs nothing. So is a long cycle of over
    seven times this. 0 is no limit."""
    least_seasons: int = 8
    """The history that is summarised has at least this many seasons."""
    least_steps: int = 96
    """It has at least this many steps."""
    least_horizons: int = 2
    """It has at least this many horizons."""
    daily_repeats: int = 2
    """How many earlier years of daily data are read."""
    repeats: int = 4
    """How many earlier long cycles of other data are read."""
    reference_parts: int = 13
    """A point of the year is compared with the steps before it, over the year divided by this."""

    def __post_init__(self) -> None:
        require("base.cycles", self, "least_seasons", self.least_seasons >= 4, "4 or more")

    def of(self, schema: Schema) -> Cycles:
        days, short = schema.timeline.days, schema.season
        if days == 7 and short == _WEEKS_IN_A_YEAR and not self.weekly_profile:
            short = 1
        if 0 < self.most_season < short and (cycles := self._shortened(1, short, self.repeats, schema.horizon)):
            return cycles
        long = long_cycle(days, short) or 0
        repeats = 0 if not long else self.daily_repeats if 1 <= days < 2 else self.repeats
        is_costly = 0 < _DAYS_IN_A_WEEK * self.most_season < long
        if is_costly and (cycles := self._shortened(short, long, repeats, schema.horizon)):
            return cycles
        reference = short * math.ceil((long if days < 1 else long / self.reference_parts) / short)
        return Cycles(short, long if repeats else 0, repeats, reference, self.span(short, schema.horizon))

    def _shortened(self, short: int, long: int, repeats: int, horizon: int) -> Cycles | None:
        """With a long cycle that is read only around the horizon. None if that would skip nothing."""
        span = self.span(short, horizon)
        read = span + short * math.ceil(horizon / short)
        if not repeats or read >= long:
            return None
        return Cycles(short, read, repeats, short * math.ceil(read / self.reference_parts / short), span, long - read)

    def span(self, season: int, horizon: int) -> int:
        steps = max(self.least_steps, self.least_horizons * horizon)
        return season * max(self.least_seasons, math.ceil(steps / season))


def long_cycle(days_in_a_step: float, season: int) -> int | None:
    if not 0 < days_in_a_step <= 7:
        return None
    steps = round((7 if days_in_a_step < 1 else 7 * _WEEKS_IN_A_YEAR) / days_in_a_step)
    return steps if steps > season else None


def clock_offsets(panel: Panel, series: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
    """By how many steps the local clock is ahead of UTC at `steps[n, t]`. None if the steps follow it anyway."""
    timeline = panel.schema.timeline
    if timeline.unit != "tick" or timeline.zone in (None, "UTC"):
        return None
    points, places = np.unique(panel.starts[series, None] + steps, return_inverse=True)
    local = timeline.times(points).tz_localize(None).to_numpy().astype("M8[us]").astype(np.int64)
    return ((local - timeline.instants(points)) // timeline.stride)[places].reshape(steps.shape)
