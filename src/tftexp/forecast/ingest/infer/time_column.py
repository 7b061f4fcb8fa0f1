"""Find the column or columns that hold the time, and join the parts."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.data.timeline import DAY, HOUR, SECOND
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.day_periods import find_day_period, periods_in_a_day, with_day_periods
from tftexp.forecast.ingest.infer.unnamed_time import is_unnamed, kinds_of_parts, names_periods, unnamed_parts
from tftexp.forecast.ingest.overrides import override
from tftexp.forecast.ingest.parse.cells import MISSING, MONTHS, fold
from tftexp.forecast.ingest.parse.timestamps import Timestamps, holds_dates, read_clock, read_timestamps
from tftexp.forecast.ingest.table import UNNAMED, Column, Table, coded_column, words
from tftexp.text import format_list

YEAR = r"[12]\d{3}(\.0)?"
_PARTS = {
    "year": "year yr yyyy jahr annee ano anno jaar",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month mon mo mm mnth monat mois mes mese maand",
    "week": "week wk kw woche semaine semana",
    "day": "day dy dd tag jour dia giorno dag",
    "hour": "hour hr hh he stunde heure hora ora uur",
    "minute": "minute min",
}
_PLAIN_NAMES = {"date", "ds", "time", "timestamp", "datetime", "datum", "fecha", "period", "dt", "ts"}
_STEP_NAMES = {"t", "step", "timestep", "idx", "index", "cycle", "epoch", "unix", "yearmonth", "yyyymm", "yyyymmdd"}
_FILLERS = {"of", "the", "no", "nr", "num", "number", "name", "id", "key", "ending", "beginning", "calendar", "iso"}


def part_of_time(name: str) -> str | None:
    """Which of year, month, hour and so on a column's name says it is."""
    named = [word for word in words(fold(name.replace("of year", "").replace("of_year", ""))) if word not in _FILLERS]
    if named in (["day", "month"], ["hour", "day"]):
        named = named[:1]
    return next((part for part, names in _PARTS.items() if len(named) == 1 and named[0] in names.split()), None)


def find_time(table: Table, context: ReadContext) -> list[Column]:
    """The time's columns, the date or the year first; none if the table has no time."""
    if names := context.config.names("time"):
        return [table.find(name, "data.time") for name in names]
    taken = [table.get(name) for key in ("target", "ids", "static", "past") for name in context.config.names(key) or []]
    columns = [column for column in table.columns.values() if column not in taken and column.sample]
    parts = {part_of_time(column.name): column for column in reversed(columns) if _is_part(column)}
    clocks = [column for column in columns if _holds_clocks(column) and len(column.texts) > 1]
    within_day = clocks[:1] or [parts[part] for part in ("hour", "minute") if part in parts and "hour" in parts]

    dates = [column for column in columns if holds_dates(column) and column not in clocks]
    if not dates or max(len(column.coded[1]) for column in dates) == 1:
        years = [column for column in columns[:4] if column.share(YEAR) == 1]
        named = [column for column in columns if _named_as_time(column) and _holds_digits(column)]
        # A price index is no time index.
        named = [column for column in named if "index" not in words(column.name) or _is_whole(column) or not years]
        finer = _within_year(parts, columns) if "year" in parts else []
        dates += [column for column in named if min(map(len, column.sample)) >= 5 and (not finer or _is_whole(column))]
        if not dates and "year" in parts:
            finer = finer or unnamed_parts(parts["year"], columns, context)
            return [parts["year"], *finer, *(within_day if len(finer) == 2 else [])]
        for year in [] if dates else years[:1]:
            if (finer := unnamed_parts(year, columns, context)) or (is_unnamed(year) and not named):
                return [year, *finer]
        dates = dates or named or [column for column in columns[:1] if _counts_up(column)]
    if not dates:
        return []
    date = _choose(dates, table, context)
    has_clock = any(re.search(r"[ T](?!00:00(:00)?\b)\d\d?[:.]\d\d", text) for text in date.sample)
    if has_clock or (_holds_digits(date) and min(map(len, date.sample)) < 5):
        return [date]
    others = [column for column in columns if column is not date]
    targets = [column for name in context.config.names("target") or [] if (column := table.get(name))]
    if not (within_day := within_day or find_day_period(others, targets or others[-1:])):
        return [date]
    # A column with one time of day per date, such as sunrise, is a covariate and not part of the time.
    return [date, *within_day] if len(_pairs(date.codes, within_day[0].codes)[1]) > len(date.coded[1]) else [date]


def trained_time(table: Table, schema: Schema, context: ReadContext) -> list[Column]:
    """The time columns of a later table: those trained on, or the one that results have."""
    names = schema.reading.get("time", [])
    for option in ([names] if isinstance(names, str) else names, [schema.time], ["unnamed"]):
        parts = [column for name in option if (column := table.get(name))]
        if option and len(parts) == len(option):
            return parts
    if schema.time != names and (parts := find_time(table, context)):
        return parts
    return [table.find(schema.time, "the model")]


def _within_year(parts: dict[str | None, Column], columns: list[Column]) -> list[Column]:
    for names in (["month", "day"], ["week"], ["month"], ["quarter"]):
        if set(names) <= set(parts):
            return [parts[name] for name in names]
    return [column for column in columns if names_periods(column)][:1]


def _is_whole(column: Column) -> bool:
    return all(text.isdecimal() for text in column.sample)


def read_time(parts: list[Column], table: Table, context: ReadContext) -> Timestamps:
    if len(parts) == 1:
        return read_timestamps(parts[0], table, context)
    if context.config.time_format:
        return read_timestamps(_join(parts, "{} " * len(parts)), table, context)
    kinds = ["clock" if _holds_clocks(part) else part_of_time(part.name) for part in parts]
    if not any(kinds[1:]) and parts[0].share(YEAR) > 0.8:
        kinds = ["year", *kinds_of_parts(parts, context)]
    split = next((place for place, kind in enumerate(kinds) if kind in ("clock", "hour") and place), len(parts))
    if len(parts) == 2 and holds_dates(parts[0]) and kinds[0] != "year":
        split = 1
    if split == 1:
        timestamps = read_timestamps(parts[0], table, context)
    else:
        order = sorted(range(split), key=lambda place: [*_PARTS, None, "clock"].index(kinds[place]))
        order = order if all(kinds[:split]) else list(range(split))
        mark = {"week": "W", "quarter": "Q"}.get(kinds[order[1]] or "", "")
        timestamps = read_timestamps(
            _join([parts[place] for place in order], "{} " + mark + "{}" + " {}" * (split - 2)), table, context
        )
    for part, unit in zip(parts[split:], (HOUR, 60 * SECOND, SECOND), strict=False):
        timestamps = _add_clock(timestamps, part, unit, table, context)
    return timestamps


def _choose(dates: list[Column], table: Table, context: ReadContext) -> Column:
    plain = [column for column in dates if "".join(words(column.name)) in _PLAIN_NAMES and len(column.coded[1]) > 1]
    dates = sorted(plain or dates, key=lambda column: -len(column.coded[1]))
    # Ignore columns that follow from the best one (its month) or have few values (a launch date).
    best, size = dates[0], len(dates[0].coded[1])
    alternatives = [
        column
        for column in dates[1:]
        if len(column.coded[1]) > size / 2 and len(_pairs(best.codes, column.codes)[1]) > 1.01 * size + 1
    ]
    if alternatives:
        names = [column.name for column in (best, *alternatives)]
        raise context.refuse(
            f"{table.source} has several columns of dates: {format_list(names)}.",
            f"Choose one, such as {override('time', best.name)}.",
            "Remove all but one.",
        )
    return best


def _is_part(column: Column) -> bool:
    part = part_of_time(column.name)
    if part == "year":
        return column.share(YEAR) > 0.8
    return bool(part) and (column.share(r"[a-zA-Z]{0,2}\d\d?(\.0)?") > 0.8 or fold(column.sample[0]) in MONTHS)


def _holds_clocks(column: Column) -> bool:
    if not column.is_text:
        return False
    # 18.00 is a price unless the column's name says otherwise.
    named = bool({"time", "zeit", "uhrzeit"} & set(words(column.name))) or part_of_time(column.name) == "hour"
    texts = [text for text in column.sample if text.lower() not in MISSING]
    fits = [(named or ":" in text or text.count(".") == 2) and read_clock(text) is not None for text in texts]
    return sum(fits) > 0.9 * len(fits)


def _holds_digits(column: Column) -> bool:
    return column.share(r"-?\d+(\.\d+)?") > 0.9


def _named_as_time(column: Column) -> bool:
    named = [word for word in words(fold(column.name)) if word not in _FILLERS]
    return bool(named) and (
        set(named) <= _PLAIN_NAMES | _STEP_NAMES | {"year", "month", "week", "day", "hour", "utc"}
        or "date" in named
        or bool(part_of_time(column.name))
    )


def _counts_up(column: Column) -> bool:
    """Whether a column holds years, dates as digits or the numbers of its rows, whatever its name."""
    if not _is_whole(column):
        return False
    years = all(len(text) == 4 and "1700" <= text <= "2100" for text in column.sample)
    digits = all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d(\d\d){0,3})?", text) for text in column.sample)
    if years or digits or len(column.texts) < len(column.cells):
        return years or digits
    if UNNAMED.fullmatch(column.name):
        return True
    return all(text.isdecimal() for text in column.texts) and set(np.diff(list(map(int, column.texts)))) in ({1}, {-1})


def _pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A code for each distinct pair of codes, -1 if either is missing; and a row that has each pair."""
    present = (first >= 0) & (second >= 0)
    codes = np.full(len(first), -1, np.int32)
    codes[present], distinct = pd.factorize((first.astype(np.int64) * (int(second.max()) + 1) + second)[present])
    rows = np.zeros(len(distinct) + 1, np.int64)
    rows[codes] = np.arange(len(codes))
    return codes, rows[:-1]


def _join(parts: list[Column], template: str) -> Column:
    codes = parts[0].codes
    for part in parts[1:]:
        codes, rows = _pairs(codes, part.codes)
    cells = [[part.texts[code].removesuffix(".0") for code in part.codes[rows]] for part in parts]
    texts = [re.sub(r"[QW](?=[a-zA-Z])", "", template.format(*row)).strip() for row in zip(*cells, strict=True)]
    return coded_column(" and ".join(part.name for part in parts), codes, texts or [""])


def _day_periods(part: Column, context: ReadContext) -> tuple[int, int] | None:
    """How many a day has, and the number of the first. Plain hours are read by the clock instead."""
    if context.trained:
        stored = context.from_training("day_periods")
        return tuple(stored) if stored and all(text.isdecimal() for text in part.texts) else None
    size = periods_in_a_day(part)
    if size is None or (part_of_time(part.name) == "hour" and len(part.texts) == 24):
        return None
    context.inferred["day_periods"] = [size, first := min(map(int, part.texts))]
    return size, first


def _add_clock(timestamps: Timestamps, part: Column, unit: int, table: Table, context: ReadContext) -> Timestamps:
    if unit == HOUR and timestamps.dated and (periods := _day_periods(part, context)):
        codes, rows = _pairs(timestamps.codes, part.codes)
        days = Timestamps(codes, timestamps.wall[timestamps.codes[rows]])
        return with_day_periods(days, np.array(list(map(int, part.texts)))[part.codes[rows]], *periods, context=context)
    counts = [re.fullmatch(r"(?:he?|hour|hr)?[ _]?(\d{1,4})(?:\.0)?", text.lower()) for text in part.texts]
    if all(counts):
        numbers = np.array([int(count[1]) for count in counts if count])
        is_military = unit == HOUR and numbers.max(initial=0) >= 100
        clocks = list(numbers // 100 * HOUR + numbers % 100 * 60 * SECOND if is_military else numbers * unit)
    else:
        clocks = [read_clock(text) for text in part.texts]
    for code, clock in enumerate(clocks):
        if clock is None or clock > DAY or not timestamps.dated:
            where = table.where(int(np.argmax(part.codes == code)))
            raise InputError(
                f"{part.texts[code]!r} in {part.name!r}, on {where} of {table.source}, is not the time of day of a "
                "date. Correct it, or set data.time and data.time_format."
            )
    codes, rows = _pairs(timestamps.codes, part.codes)
    days = timestamps.codes[rows]
    return replace(
        timestamps,
        codes=codes,
        wall=timestamps.wall[days] + np.array(clocks, np.int64)[part.codes[rows]],
        offsets=None if timestamps.offsets is None else timestamps.offsets[days],
    )
