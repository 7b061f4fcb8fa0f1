"""Known covariates that are computed from the time alone."""

from collections.abc import Collection

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.public_holidays import HOLIDAY_NAME, HOLIDAYS, holiday_values
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.data.timeline import HOUR, Timeline

# Stored in schemas: a kind may be added, but never renamed or redefined.
_SIZES = {"hour of day": 24, "day of week": 7, "month of year": 12, "quarter of year": 4}
_POSITION = "position in season"


def choose_calendar(
    timeline: Timeline, season: int, typical_steps: float, holidays: str | None, taken: Collection[str]
) -> dict[str, str]:
    """Name the covariates that suit the frequency. A cycle seen less than twice is left out, as it would overfit."""
    span = typical_steps * timeline.days
    monthly = timeline.unit == "month"
    suits = {
        _POSITION: season > 1 and (timeline.unit == "step" or season != timeline.season),
        "minute of hour": timeline.unit == "tick" and timeline.stride < HOUR,
        "hour of day": timeline.unit == "tick" and span >= 2,
        "day of week": 0 < timeline.days < 7 and span >= 14,
        "day of month": 1 <= timeline.days < 28 and span >= 180,
        "time of year (sine)": 0 < timeline.days < 28 and span >= 730,
        "time of year (cosine)": 0 < timeline.days < 28 and span >= 730,
        "month of year": monthly and timeline.stride % 3 != 0,
        "quarter of year": monthly and timeline.stride in (3, 6),
        HOLIDAYS: holidays is not None,
        # Every month has the same holidays each year, apart from Easter.
        HOLIDAY_NAME: holidays is not None and timeline.unit != "month",
    }
    if holidays and timeline.unit == "step":
        raise InputError("data.holidays needs dates, but this table's time is a count of steps. Remove it.")
    return {f"{kind} (calendar)" if kind in taken else kind: kind for kind, suited in suits.items() if suited}


def calendar_categories(calendar: dict[str, str], season: int) -> dict[str, list[str]]:
    """The values of those calendar covariates that are categorical."""
    sizes = {**_SIZES, _POSITION: season}
    return {name: [str(n + 1) for n in range(sizes[kind])] for name, kind in calendar.items() if kind in sizes}


def calendar_values(schema: Schema, name: str, points: np.ndarray) -> np.ndarray:
    """One covariate at the given points: codes from 1 if it is categorical, else numbers."""
    kind = schema.calendar[name]
    if kind == _POSITION:
        return points % schema.season + 1
    if kind in (HOLIDAYS, HOLIDAY_NAME):
        return holiday_values(schema, name, points)
    times = schema.timeline.times(points).tz_localize(None)
    if kind.startswith("time of year"):
        return (np.sin if kind.endswith("(sine)") else np.cos)(2 * np.pi * times.day_of_year.to_numpy() / 365.25)
    field, shift = {
        "minute of hour": ("minute", 0),
        "hour of day": ("hour", 1),
        "day of week": ("day_of_week", 1),
        "day of month": ("day", 0),
        "month of year": ("month", 0),
        "quarter of year": ("quarter", 0),
    }[kind]
    return getattr(times, field).to_numpy() + shift
