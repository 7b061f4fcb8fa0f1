"""The number of a period within its day, as markets and meters give it: half-hour 1 to 48, beside a date."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tftexp.forecast.data.timeline import DAY, HOUR
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import is_named_as_id
from tftexp.forecast.ingest.parse.cells import fold
from tftexp.forecast.ingest.parse.timestamps import Timestamps
from tftexp.forecast.ingest.table import Column, words

_PERIODS_IN_A_DAY = (24, 48, 96, 144, 288)
_NAMES = {"period", "periode", "periodo", "interval", "slot", "sp", "halfhour", "half", "ptu", "isp", "mtu", "block"}


def periods_in_a_day(column: Column) -> int | None:
    """If the column counts from 0 or 1 through a day, which may have an hour more when the clock changes."""
    if column.share(r"\d{1,3}") < 1 or not all(text.isdecimal() for text in column.texts):
        return None
    numbers = sorted(set(map(int, column.texts)))
    counts_up = numbers[0] <= 1 and numbers[-1] - numbers[0] + 1 == len(numbers)
    return next((size for size in _PERIODS_IN_A_DAY if counts_up and len(numbers) in (size, size * 25 // 24)), None)


def find_day_period(columns: list[Column], values: list[Column]) -> list[Column]:
    """The column that numbers periods, and not series: by its name, or as the `values` make a smooth daily cycle."""
    for column in columns:
        if column.sample and not is_named_as_id(column) and periods_in_a_day(column):
            is_named = _NAMES & set(words(fold(column.name)))
            if is_named or any(_makes_a_cycle(column, other) for other in values if other is not column):
                return [column]
    return []


def _makes_a_cycle(period: Column, values: Column) -> bool:
    numbers = pd.to_numeric(pd.Series([*values.texts, ""]).str.replace(",", "."), errors="coerce").to_numpy()
    periods = np.array([*map(float, period.texts), np.nan])[period.codes]
    profile = pd.Series(numbers[values.codes]).groupby(periods).mean().to_numpy()[: periods_in_a_day(period)]
    changes = np.diff(profile, append=profile[0]) ** 2
    return bool(changes.mean() < 0.4 * profile.var() and changes[-1] <= 2 * changes[:-1].max())


def with_day_periods(days: Timestamps, numbers: np.ndarray, size: int, first: int, context: ReadContext) -> Timestamps:
    """`days` has a midnight for each of `numbers`, and each period is dated by its start."""
    elapsed = (numbers - first) * (DAY // size)
    if context.config.timezone:
        midnights = pd.DatetimeIndex(days.wall.astype("M8[us]")).tz_localize(
            context.config.timezone, nonexistent="shift_forward"
        )
        times = midnights + pd.to_timedelta(elapsed, unit="us")
        wall = times.tz_localize(None).as_unit("us").asi8
        return replace(days, wall=wall, offsets=wall - times.as_unit("us").asi8)
    # Clocks change early on a Sunday. Such a day has an hour more or less, which moves the periods after it.
    dates = pd.DatetimeIndex(days.wall.astype("M8[us]"))
    length = pd.Series(elapsed + DAY // size).groupby(days.wall).transform("max").to_numpy()
    is_short = (length == 23 * HOUR) & (dates.dayofweek == 6) & dates.month.isin((3, 4, 9, 10)) & (dates < dates.max())
    goes_back = (length > DAY) & (elapsed >= np.where(dates.month > 6, 2, 3) * HOUR)
    return replace(days, wall=days.wall + elapsed + HOUR * (is_short & (elapsed >= HOUR)) - HOUR * goes_back)
