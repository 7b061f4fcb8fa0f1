"""Work out the grid that a table's times lie on, and put each time on it."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.timeline import DAY, HOUR, MONTH_END, SECOND, Timeline
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.parse.timestamps import Timestamps
from tftexp.text import pluralize

# Older pandas aliases and plain words. They name no weekday or month, so that is taken from the table.
_LOOSE = {"w": "W", "m": "MS", "q": "QS", "y": "YS", "a": "YS", "h": "h", "t": "min", "d": "D", "b": "B", "s": "s"}
_LOOSE |= {"weekly": "W", "monthly": "MS", "quarterly": "QS", "yearly": "YS", "hourly": "h", "daily": "D"}
_ROUND_STEPS = np.array([1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 10800, 21600]) * SECOND


def fit_timeline(timestamps: Timestamps, series: np.ndarray, context: ReadContext) -> tuple[Timeline, np.ndarray, bool]:
    """The grid, the point of each distinct time, and whether some times lay off the grid."""
    if context.trained:
        timeline = context.trained.timeline
        if timestamps.dated == (timeline.unit == "step"):
            kinds = ("dates", "whole-number steps") if timestamps.dated else ("whole-number steps", "dates")
            raise InputError(f"The time column holds {kinds[0]}, but the model was trained on {kinds[1]}.")
        if timeline.unit == "tick" and timeline.zone and timestamps.offsets is None and not context.config.timezone:
            raise InputError("The times have no UTC offset, but the model's had one. Add it, as in 2024-01-31 09:00Z.")
    else:
        timeline = _choose(timestamps, series, context)
    instants = _instants(timestamps, timeline.zone, utc=timeline.unit == "tick" and timeline.zone is not None)
    points = timeline.points(instants)
    off_grid = timeline.instants(points) != instants
    if off_grid.any():
        index = int(off_grid.argmax())
        example = pd.Timestamp(timestamps.wall[index], unit="us") if timestamps.dated else timestamps.wall[index]
        example = str(example).removesuffix(" 00:00:00")
        if timeline.unit == "weekday" and ((instants // DAY + 3) % 7 >= 5).any():
            weekend = np.datetime64(int(instants[np.argmax((instants // DAY + 3) % 7 >= 5)] // DAY), "D")
            raise context.refuse(
                f"{weekend} is on a weekend, but the frequency is B.", "Use data.freq=D.", "Remove it."
            )
        coarse = timeline.unit in ("month", "weekday") or timeline.freq == "D"
        if context.trained and not coarse and not context.from_training("off_grid"):
            raise InputError(
                f"{example} is not on the model's grid, which has frequency {timeline.freq} and a step at "
                f"{timeline.label(points[index])}. Give times on that grid."
            )
        context.note(
            f"Moved onto the {timeline.freq} grid: {pluralize(np.count_nonzero(off_grid), 'distinct time')}, such as "
            f"{example} to {timeline.label(points[index])}. If that is wrong, set data.freq."
        )
    # A few rows with their zeros left out may look sparse by chance, but not a whole history.
    if context.trained and (context.config.fill != "zero" or context.learn):
        steps = np.diff(np.unique(points))
        if len(steps) >= 3 and steps.min() > 1 and (np.gcd.reduce(steps) > 1 or steps.min() > 4):
            raise InputError(
                f"The rows are at least {steps.min()} steps apart, but the model was trained on every step of "
                f"frequency {timeline.freq}. Give a table of that frequency."
            )
    return timeline, points, bool(off_grid.any())


def unfinished_step(
    timestamps: Timestamps, timeline: Timeline, observed: np.ndarray, context: ReadContext
) -> int | None:
    """The last point, if it sums only part of its period. A model would take that sum for a real drop."""
    if context.config.duplicates != "sum" or context.from_training("whole_steps") is False:
        return None
    instants = _instants(timestamps, timeline.zone, utc=timeline.unit == "tick" and timeline.zone is not None)
    instants = instants[pd.unique(timestamps.codes[observed])]
    points = timeline.points(instants)
    reached = pd.Series(instants - timeline.instants(points)).groupby(points)
    covered = reached.max() - reached.min().min()
    if len(covered) < 3 or covered.iloc[-1] >= 0.85 * covered.iloc[:-1].quantile(0.25):
        return None
    context.note(
        f"The rows of {timeline.label(points.max())} stop before that step does, so it is forecast and not summed."
    )
    return int(points.max())


def _instants(timestamps: Timestamps, zone: str | None, *, utc: bool) -> np.ndarray:
    """Each distinct time in UTC, or on the clock of `zone`."""
    if timestamps.offsets is None:
        if not utc:
            return timestamps.wall
        naive = pd.DatetimeIndex(timestamps.wall.astype("M8[us]"))
        return naive.tz_localize(zone, ambiguous=np.ones(len(naive), bool), nonexistent=pd.Timedelta(hours=1)).asi8
    if utc:
        return timestamps.wall - timestamps.offsets
    if zone is None or not re.search("/", zone):
        return timestamps.wall
    in_utc = pd.DatetimeIndex((timestamps.wall - timestamps.offsets).astype("M8[us]"), tz="UTC")
    return in_utc.tz_convert(zone).tz_localize(None).asi8


def _choose(timestamps: Timestamps, series: np.ndarray, context: ReadContext) -> Timeline:
    alias, zone = context.config.freq, context.config.timezone or timestamps.zone
    try:
        pd.Timestamp(0, tz=zone)
    except (KeyError, ValueError, OSError) as error:
        raise InputError(f"data.timezone={zone} is not known. Give a name such as Europe/Berlin or UTC.") from error
    wanted, anchored = _parse_alias(alias) if alias else (None, False)
    if not timestamps.dated:
        distinct = np.unique(timestamps.wall)
        stride = int(np.gcd.reduce(np.diff(distinct))) or 1
        if wanted and wanted.unit != "step":
            raise InputError(
                f"data.freq={alias} needs dates, but the time column counts steps. Remove it, and give the length of "
                f"the seasonal cycle instead, such as data.season={wanted.season}."
            )
        stride = wanted.stride if wanted else stride
        return Timeline("step", stride, int(distinct[0] % stride))
    if wanted and wanted.unit == "step":
        raise InputError("data.freq=step is for whole numbers, but the time column holds dates. Remove it.")

    wall = _instants(timestamps, zone, utc=False)
    steps = _steps_within(wall[timestamps.codes[few := _some_rows(series)]], series[few])
    aware = zone is not None or timestamps.offsets is not None
    instants = _instants(timestamps, zone, utc=aware)
    if len(steps) and np.median(steps) < 20 * HOUR:
        grid = _ticks(np.unique(instants), steps)
    else:
        grid = _days(np.unique(wall), np.round(steps / DAY).astype(np.int64))
        clocks = set(np.unique(wall % DAY).tolist())
        if zone == "UTC" and not context.config.timezone and clocks in ({22 * HOUR, 23 * HOUR}, {23 * HOUR, 0}):
            raise InputError(
                "The times move by an hour with summer time, so they are probably local midnights written in UTC, a "
                "day early. Name their zone, such as data.timezone=Europe/Berlin."
            )

    if wanted is None and isinstance(grid, str):
        raise InputError(
            f"The frequency cannot be worked out: {grid}. Correct the times, or name the grid with data.freq (such as "
            "15min, h, D, W or MS) and add data.duplicates=sum or mean for rows that then share a step."
        )
    same = isinstance(grid, Timeline) and wanted and (grid.unit, grid.stride) == (wanted.unit, wanted.stride)
    if isinstance(grid, Timeline) and (wanted is None or (same and (not anchored or grid.freq == wanted.freq))):
        timeline = grid
    else:
        assert wanted is not None
        timeline = wanted
        if wanted.unit == "tick":  # Count from local midnight.
            timeline = replace(wanted, phase=int((instants[0] - wall[0]) % wanted.stride))
    if timeline.unit == "tick" and aware and zone is None:
        zone = "UTC"
        context.note("The times have several UTC offsets, so results and calendar inputs use UTC; see data.timezone.")
    return replace(timeline, zone=zone)


def _some_rows(series: np.ndarray) -> np.ndarray:
    """All rows of the first series, enough of them to show the step."""
    return np.flatnonzero(series < max(1, (int(series.max()) + 1) * 200_000 // len(series)))


def _steps_within(instants: np.ndarray, series: np.ndarray) -> np.ndarray:
    order = np.lexsort((instants, series))
    steps = np.diff(instants[order])[np.diff(series[order]) == 0]
    return steps[steps > 0]


def _mode(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _ticks(instants: np.ndarray, steps: np.ndarray) -> Timeline | str:
    """A grid finer than a day, or the reason why there is none."""
    usual, gaps = _mode(steps), np.diff(instants)
    phase = _mode(instants % usual)
    stray = instants % usual != phase
    if not stray.any():
        return Timeline("tick", usual, phase)
    finest = int(np.gcd.reduce(gaps))
    if stray.mean() > 0.2 and usual <= 12 * finest and (steps == finest).mean() > 0.05:
        return Timeline("tick", finest, int(instants[0] % finest))
    # Allow timestamp jitter of up to a fifth of a round step.
    stride = int(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / np.median(steps))).argmin()])
    for phase in (0, int(instants[0] % stride)):
        if (np.abs((instants - phase + stride // 2) % stride - stride // 2) <= stride // 5).all():
            return Timeline("tick", stride, phase, reach=stride // 2)
    first = pd.Timestamp(instants[stray.argmax()], unit="us")
    return f"most rows are {pd.Timedelta(usual, unit='us').to_pytimedelta()} apart, but {first} is off that grid"


def _days(wall: np.ndarray, steps: np.ndarray) -> Timeline | str:
    """A grid of days, weekdays, weeks or months, or the reason why there is none."""
    clock = int(wall[0] % DAY) if (wall % DAY == wall[0] % DAY).all() else 0
    days = np.unique(wall // DAY)
    if len(days) < 2 or not len(steps):
        return "no series has two different times"
    months = Timeline("month").units(days * DAY)
    day_of_month = days - months.astype("M8[M]").astype("M8[D]").astype(np.int64) + 1
    stride = int(np.gcd.reduce(np.diff(months))) or 1
    monthly = Timeline("month", stride, int(months[0] % stride), clock=clock)
    ends = replace(monthly, day=MONTH_END, reach=stride - 1)
    business = [replace(monthly, business=True), replace(ends, business=True)]
    for timeline in (monthly, ends, replace(monthly, day=int(day_of_month.max())), *business):
        if (timeline.instants(timeline.points(days * DAY)) // DAY == days).all():
            return timeline

    gaps, typical = np.diff(days), np.median(steps)
    every = int(np.gcd.reduce(gaps))
    if typical >= 27 and every < 28 and len(days) <= 5 * len(np.unique(months)) and np.mean(steps >= 25) > 0.9:
        return ends if np.median(day_of_month) > 23 else monthly
    if every > 1:
        return Timeline("day", every, int(days[0] % every), clock=clock)
    if typical in (7, 14) and np.mean(steps % 7 == 0) > 0.6:
        # Weeks whose date moves for a holiday, or differs between series.
        return Timeline("day", int(typical), _mode(days % int(typical)), reach=int(typical) // 2, clock=clock)
    if gaps.min() > 3:
        return f"the dates are between {gaps.min()} and {gaps.max()} days apart"
    weekdays_only = ((days + 3) % 7 < 5).all() and len(days) > 5
    return Timeline("weekday" if weekdays_only else "day", clock=clock)


def _parse_alias(alias: str) -> tuple[Timeline, bool]:
    """The grid that an alias names, and whether the alias fixes its anchor."""
    parts = re.fullmatch(r"([1-9]\d*)?([a-zA-Z]+)(-[a-zA-Z]{3})?", alias.strip())
    try:
        if not parts:
            raise ValueError(alias)
        if parts[2] == "step":
            return Timeline("step", int(parts[1] or 1)), True
        with warnings.catch_warnings(action="ignore"):
            name = _LOOSE.get(parts[2].lower(), parts[2])
            offset = pd.tseries.frequencies.to_offset(f"{parts[1] or ''}{name}{(parts[3] or '').upper()}")
        anchored = bool(parts[3]) or parts[2].lower() not in _LOOSE
        code, _, anchor = offset.rule_code.partition("-")
        if code == "W":
            stride = 7 * offset.n
            return Timeline("day", stride, (offset.weekday - 3) % 7, reach=stride - 1), anchored
        if code in ("D", "B") and (code == "D" or offset.n == 1):
            return Timeline("day" if code == "D" else "weekday", offset.n), False
        if match := re.fullmatch(r"(B?)([MQY])([SE])", code):
            size, ends = {"M": 1, "Q": 3, "Y": 12}[match[2]], match[3] == "E"
            phase = (pd.Timestamp(f"1 {anchor} 2000").month - 1) % size if anchor else 0
            stride = size * offset.n
            reach, day = (stride - 1, MONTH_END) if ends else (0, 1)
            return Timeline("month", stride, phase, reach, day, bool(match[1])), anchored
        if offset.nanos < 1000:
            raise ValueError(alias)
        return Timeline("tick", offset.nanos // 1000), False
    except ValueError as error:
        raise InputError(
            f"data.freq={alias} is not supported. Give a pandas alias such as 15min, h, D, B, W-MON, MS, ME, QS or YS, "
            "or step."
        ) from error
