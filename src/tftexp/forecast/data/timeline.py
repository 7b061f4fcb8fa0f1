"""A regular grid of times, whose points are numbered with integers."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tftexp.errors import InputError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
MONTH_END = 31
_THURSDAY = np.datetime64("1970-01-01")
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_TICKS = {HOUR: "h", 60 * SECOND: "min", SECOND: "s", 1000: "ms", 1: "us"}
_NOUNS = {
    "tick": {SECOND: "second", 60 * SECOND: "minute", HOUR // 2: "half hour", HOUR: "hour"},
    "day": {1: "day", 7: "week"},
    "weekday": {1: "working day"},
    "month": {1: "month", 3: "quarter", 12: "year"},
}


@dataclass(frozen=True)
class Timeline:
    """Point n lies `phase + n * stride` units after the start of 1970. Instants are int64 microseconds since then."""

    unit: str
    """step (plain whole numbers), tick (microseconds), day, weekday or month."""
    stride: int = 1
    phase: int = 0
    reach: int = 0
    """How many units before a point already belong to it: `stride - 1` when points name the end of their period."""
    day: int = 1
    """The day of the month, for monthly units; cut to the month's length."""
    business: bool = False
    """Whether a monthly point that falls on a weekend moves to the nearest weekday in its month."""
    clock: int = 0
    """The time of day in microseconds, for units of a day or more."""
    zone: str | None = None
    """Ticks count in UTC when there is a zone. Longer units always follow the local calendar."""

    @property
    def freq(self) -> str:
        """The pandas alias, or `step`."""
        if self.unit == "tick":
            size, name = next((size, name) for size, name in _TICKS.items() if self.stride % size == 0)
        elif self.unit == "day" and self.stride % 7 == 0:
            size, name = 7, f"W-{_WEEKDAYS[(self.phase + 3) % 7]}"
        elif self.unit == "month":
            size, letter = next(pair for pair in ((12, "Y"), (3, "Q"), (1, "M")) if self.stride % pair[0] == 0)
            ends = self.day == MONTH_END
            name = "B" * self.business + letter + ("E" if ends else "S")
            if self.phase % size != (size - 1 if ends else 0):
                name += f"-{_MONTHS[self.phase % size]}"
        else:
            size, name = 1, {"step": "step", "day": "D", "weekday": "B"}[self.unit]
        return name if self.stride == size else f"{self.stride // size}{name}"

    @property
    def noun(self) -> str:
        """What people call one step."""
        return _NOUNS.get(self.unit, {}).get(self.stride, "step")

    @property
    def days(self) -> float:
        """The mean length of a step in days; 0 for plain steps."""
        return self.stride * {"step": 0, "tick": 1 / DAY, "day": 1, "weekday": 1.4, "month": 365.25 / 12}[self.unit]

    @property
    def season(self) -> int:
        """The steps in a day for shorter steps, in a week for days, and in a year for longer ones."""
        cycle = {"step": 1, "tick": DAY, "day": 7 if self.stride == 1 else 364, "weekday": 5, "month": 12}[self.unit]
        if self.unit == "tick" and self.stride < 60 * SECOND:
            cycle = 60 * SECOND
        return cycle // self.stride if cycle % self.stride == 0 else 1

    def units(self, instants: np.ndarray) -> np.ndarray:
        """Count the units from 1970 to each instant. A weekend counts as its Friday."""
        if self.unit in ("step", "tick"):
            return instants
        days = instants // DAY
        if self.unit == "weekday":
            weeks, weekday = np.divmod(days + 3, 7)
            return weeks * 5 + np.minimum(weekday, 4) - 3
        return days if self.unit == "day" else days.astype("M8[D]").astype("M8[M]").astype(np.int64)

    def points(self, instants: np.ndarray) -> np.ndarray:
        """The point that each instant belongs to."""
        return (self.units(instants) - self.phase + self.reach) // self.stride

    def point(self, time: object, setting: str) -> int:
        """The point that a user's time belongs to. Text must be ISO, which has only one reading."""
        text = str(time).strip()
        if self.unit == "step":
            if not re.fullmatch(r"-?\d{1,18}", text):
                raise InputError(f"{setting} is {text!r}, but the table counts steps. Give a whole number.")
            return int(self.points(np.array([int(text)]))[0])
        try:
            if not re.fullmatch(r"\d{4}(-\d\d(-\d\d([T ].+)?)?)?", text):
                raise ValueError(text)
            stamp = pd.Timestamp(text).as_unit("us")
        except ValueError as error:
            raise InputError(f"{setting} is {text!r}. Write a time as 2024-12-01 or 2024-12-01T09:00.") from error
        if stamp.tz is not None and self.zone is None:
            raise InputError(f"{setting} is {text!r}, but the table's times have no UTC offset. Remove it.")
        if self.zone is not None:
            if stamp.tz is None:
                stamp = stamp.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")
            stamp = stamp.tz_convert("UTC" if self.unit == "tick" else self.zone).tz_localize(None)
        return int(self.points(np.array([stamp.to_datetime64()], "M8[us]").astype(np.int64))[0])

    def instants(self, points: np.ndarray) -> np.ndarray:
        units = np.asarray(points, dtype=np.int64) * self.stride + self.phase
        if self.unit in ("step", "tick"):
            return units
        if self.unit == "month":
            first, following = (months.astype("M8[M]").astype("M8[D]") for months in (units, units + 1))
            dates = np.minimum(first + np.timedelta64(self.day - 1, "D"), following - np.timedelta64(1, "D"))
            if self.business:
                dates = np.busday_offset(dates, 0, roll="modifiedfollowing")
        else:
            dates = np.busday_offset(_THURSDAY, units) if self.unit == "weekday" else _THURSDAY + units
        return dates.astype(np.int64) * DAY + self.clock

    def times(self, points: np.ndarray) -> pd.Index:
        """The points as users see them: whole numbers or timestamps."""
        instants = self.instants(points)
        if self.unit == "step":
            return pd.Index(instants)
        times = pd.DatetimeIndex(instants.astype("M8[us]"))
        if self.zone is None:
            return times
        if self.unit == "tick":
            return times.tz_localize("UTC").tz_convert(self.zone)
        return times.tz_localize(self.zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")

    def label(self, point: int) -> str:
        """One point as ISO text, without the time of day where the grid has none."""
        time = self.times(np.array([point]))[0]
        if self.unit == "step":
            return str(time)
        return str(time) if self.unit == "tick" or self.clock else str(time.date())
