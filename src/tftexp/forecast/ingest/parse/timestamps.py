"""Read one column as points in time: typed, as text with a clock and an offset, or as numbers."""

import re
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tftexp.forecast.data.timeline import DAY, HOUR, SECOND
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.overrides import override
from tftexp.forecast.ingest.parse.cells import MISSING, TOTAL
from tftexp.forecast.ingest.parse.dates import NotADate, is_date, period_months, read_dates
from tftexp.forecast.ingest.parse.decimal_years import decimal_years
from tftexp.forecast.ingest.table import Column, Table, words

_CLOCK = r"\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|h\d\d|\.\d\d(?:\.\d\d)?)(?: ?[ap]\.?m\.?)?|\d\d? ?[ap]m"
_TIMESTAMP = (
    rf"(?i)^(?P<date>.*?[\pL\d]{{2}}.*?[\d日일])(?:(?:T|,? +|_| at | - )(?P<clock>{_CLOCK})"
    r" ?(?P<offset>(?:[a-z]{1,4})? ?(?:[-+]\d\d?(?::?\d\d)?)?))?\.?$"
)
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_DATE_IN_DIGITS = re.compile(r"(1[6-9]|2[01])\d\d(0[1-9]|1[0-2])([0-3]\d([0-2]\d(\d\d){0,2})?)?")
_DATE_WORDS = {"date", "datum", "fecha", "data", "datetime", "timestamp"}
_PERIODS = {1: ("months", "MS"), 3: ("quarters", "QS"), 6: ("half years", "2QS"), 12: ("years", "YS")}
_MOST_PERIODS = 20_000
OTHER_PERIOD = -2
"""The code of a row that is left out because it covers a period of another length."""


@dataclass(frozen=True)
class Timestamps:
    """A time for each row, held once for each distinct value."""

    codes: np.ndarray
    """An index into the other arrays for each row; -1 where the row has no time, or `OTHER_PERIOD`."""
    wall: np.ndarray
    """Microseconds since 1970 on the local clock, or the numbers themselves if not `dated`."""
    dated: bool = True
    offsets: np.ndarray | None = None
    """How far the local clock is ahead of UTC, if the table says."""
    zone: str | None = None


def holds_dates(column: Column) -> bool:
    """Whether a column is plainly one of dates, whatever its name."""
    if not column.is_text:
        return column.is_time
    filled = [text for text in column.sample[:: len(column.sample) // 40 + 1] if text.lower() not in MISSING]
    texts = [text for text in filled if not re.fullmatch(r"[-+($€£ ]*\d*[.,]?\d*[-)%€ ]*|[\d ]+,\d+|[\d,]+\.\d+", text)]
    if 2 * len(texts) <= len(filled):
        return False
    dates = _split(pa.array(texts))["date"]
    return bool(np.array(list(map(is_date, dates.texts)))[dates.codes].mean() > 0.7)


def read_timestamps(column: Column, table: Table, context: ReadContext) -> Timestamps:
    codes, values = column.coded
    if column.is_time:
        return _from_index(codes, pd.DatetimeIndex(values.to_pandas(date_as_object=False)))
    texts = values if column.is_text else pa.array(column.texts, pa.string())
    absent = pc.or_(
        pc.is_in(pc.utf8_lower(texts), pa.array(sorted(MISSING))),
        pc.match_substring_regex(texts, f"(?i)(^| )({TOTAL.pattern})$"),
    ).to_numpy(zero_copy_only=False)
    other = _other_periods(texts, absent, column.name, context)
    if (absent := absent | other).any():
        places = np.where(other, OTHER_PERIOD, np.where(absent, -1, np.cumsum(~absent) - 1))
        texts, codes = texts.filter(pa.array(~absent)), np.append(places, -1)[codes]
    if other.any():  # A year's total may be called 2020 M13.
        texts = pc.replace_substring_regex(texts, r"(?i)^(\d{4})\W*(m13|a01|annual|year)$", r"\1")
    if not len(texts):
        return Timestamps(codes, np.zeros(0, np.int64))
    try:
        if context.config.time_format and not (context.trained and _is_iso(texts)):
            return _by_format(codes, texts.to_pylist(), context.config.time_format)
        if pc.all(pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$")).as_py():
            return _from_numbers(codes, texts.to_pylist(), column.name, context)
        return _from_text(codes, texts, column.name, context)
    except NotADate as error:
        row = int(np.argmax(codes == error.index))
        raise context.refuse(
            f"{column.cell(row)[:60]!r} in {column.name!r}, on {table.where(row)} of {table.source}, {error.why}.",
            "Correct it, or set data.time or data.time_format.",
            "Correct it.",
        ) from None


def _other_periods(texts: pa.Array, absent: np.ndarray, name: str, context: ReadContext) -> np.ndarray:
    """Where a column mixes years, quarters and months: all but the shortest, or those that `data.freq` names."""
    nothing = np.zeros(len(texts), bool)
    if context.config.time_format or len(texts) > _MOST_PERIODS or absent.all():
        return nothing
    months = list(takewhile(bool, map(period_months, texts.filter(pa.array(~absent)).to_pylist())))
    if len(months) < np.count_nonzero(~absent) or len(lengths := sorted({length for length in months if length})) < 2:
        return nothing
    freq = context.trained.freq if context.trained else context.config.freq or ""
    asked = {"M": 1, "Q": 3, "2": 6, "6": 6, "Y": 12, "A": 12}.get(freq[:1].upper())
    kept = asked if asked in lengths else lengths[0]
    others = [_PERIODS[length] for length in lengths if length != kept]
    if 4 * months.count(kept) < len(months) and kept != asked:
        return nothing  # A few stray cells, which the reading of the whole column reports.
    choice = "" if context.trained else f" For the {others[0][0]}, add {override('freq', others[0][1])}."
    context.note(
        f"{name!r} mixes periods, so its {_PERIODS[kept][0]} are read, and its "
        f"{' and '.join(word for word, _ in others)} are left out.{choice}"
    )
    nothing[~absent] = np.array(months) != kept
    return nothing


def read_clock(text: str) -> int | None:
    """Microseconds since midnight; None if the text is no time of day. Of a range, the start counts."""
    text = re.sub(r" ?- ?\d\d?:\d\d$|^(1899-12-3[01]|1900-01-01) ", "", text.lower()).replace("1 day, 0:", "24:")
    if not re.fullmatch(_CLOCK, text):
        return None
    hour, minute, second, fraction, *_ = [*re.findall(r"\d+", text), "0", "0", "0"]
    hours = int(hour)
    if half := re.search("[ap]", text):
        hours = hours % 12 + 12 * (half[0] == "p") if hours <= 12 else 99
    clock = hours * HOUR + (int(minute) * 60 + int(second)) * SECOND + int(fraction.ljust(6, "0")[:6])
    return clock if clock <= DAY and int(minute) < 60 and int(second) < 60 else None


def _is_iso(texts: pa.Array) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, r"^[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?$")).as_py())


def _split(texts: pa.Array) -> dict[str, Column]:
    """The date, clock and offset of each text. There are few distinct ones of each, however long the table."""
    for pattern, replacement in (
        (r"^(.{8,}?)(?: - |/)(?:\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}).*", r"\1"),  # A range: its start.
        (r"^([12]\d{7})[T ]?(\d\d):?(\d\d):?(\d\d)", r"\1 \2:\3:\4"),
        (r"^([12]\d{7})[T ]?(\d\d)(\d\d)$", r"\1 \2:\3"),
        (r"^([12]\d{7}|\d{4}-\d\d-\d\d)[T ]?(\d\d)$", r"\1 \2:00"),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    parts = pc.extract_regex(texts, _TIMESTAMP)
    fields = {name: pc.struct_field(parts, name) for name in ("date", "clock", "offset")}
    fields["date"] = pc.coalesce(fields["date"], texts)
    return {name: Column(name, cells) for name, cells in fields.items()}


def _from_text(codes: np.ndarray, texts: pa.Array, name: str, context: ReadContext) -> Timestamps:
    if _is_iso(texts):
        try:
            return Timestamps(codes, texts.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy())
        except pa.ArrowInvalid:
            pass  # 24:00, or an impossible date, which the general parser below reads or reports.
    parts = _split(texts)
    date, clock, offset = parts["date"], parts["clock"], parts["offset"]
    try:
        wall = read_dates(date.texts, name, context)[date.codes] * DAY
    except NotADate as error:
        raise NotADate(int(np.argmax(date.codes == error.index)), error.why) from None
    clocks, shifts = list(map(read_clock, clock.texts)), list(map(_read_offset, offset.texts))
    for part, values, why in ((clock, clocks, "has no valid time of day"), (offset, shifts, "has an unknown zone")):
        if None in values:
            raise NotADate(int(np.argmax(part.codes == values.index(None))), why)
    wall += np.array([*clocks, 0])[clock.codes]
    if not shifts:
        return Timestamps(codes, wall)
    if (bare := offset.codes < 0).any():
        raise NotADate(
            int(np.argmax(bare == (bare.mean() < 0.5))), "differs from other rows in having a UTC offset or not"
        )
    return _with_offsets(codes, wall, np.array(shifts)[offset.codes])


def _read_offset(text: str) -> int | None:
    match = re.fullmatch(r"([a-z]*) ?(?:([-+])(\d\d?):?(\d\d)?)?", text.lower())
    if match and match[2]:
        return int(f"{match[2]}1") * (int(match[3]) * HOUR + int(match[4] or 0) * 60 * SECOND)
    return _ZONES[match[1]] * HOUR if match and match[1] in _ZONES else None


def _with_offsets(codes: np.ndarray, wall: np.ndarray, offsets: np.ndarray) -> Timestamps:
    hours, minutes = divmod(abs(int(offsets[0])) // (60 * SECOND), 60)
    fixed = f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}" if offsets[0] else "UTC"
    return Timestamps(codes, wall, offsets=offsets, zone=fixed if (offsets == offsets[0]).all() else None)


def _from_index(codes: np.ndarray, times: pd.DatetimeIndex) -> Timestamps:
    times = times.as_unit("us")
    if times.tz is None:
        return Timestamps(codes, times.asi8)
    wall = times.tz_localize(None).asi8
    zone = getattr(times.tz, "key", None) or getattr(times.tz, "zone", None)
    offsets = wall - times.asi8
    if zone or not len(wall):
        return Timestamps(codes, wall, offsets=offsets, zone=zone)
    return _with_offsets(codes, wall, offsets)


def _by_format(codes: np.ndarray, texts: list[str], form: str) -> Timestamps:
    if form == "%Y.%m" and any(".0" in text for text in texts):  # As a number, October's .10 has lost its zero.
        texts = [text.ljust(7, "0") for text in texts]
    try:
        times = pd.to_datetime(texts, format=form, errors="coerce", utc="%z" in form.lower())
    except (ValueError, re.error) as error:
        raise NotADate(0, f"cannot be read with data.time_format: {error}") from error
    if times.hasnans:
        raise NotADate(int(times.isna().argmax()), f"does not fit data.time_format={form!r}")
    return _from_index(codes, times)


def _from_numbers(codes: np.ndarray, texts: list[str], name: str, context: ReadContext) -> Timestamps:
    """Years, digits such as 20240131, Unix times, spreadsheet serials, or else plain steps."""
    numbers = np.array(texts, dtype=np.float64)
    low, high, whole = numbers.min(), numbers.max(), bool((numbers % 1 == 0).all())
    named = set(words(name))
    steps = context.trained.timeline.unit == "step" if context.trained else (context.config.freq or "").endswith("step")
    if not steps and not named & {"step", "idx", "index"}:
        digits = [text.partition(".")[0] for text in texts] if whole else texts
        if low >= 1500 and high < 2200 and (not whole or context.from_training("decimal_years")):
            return Timestamps(codes, decimal_years(texts, context).astype("M8[us]").astype(np.int64))
        yearly = named & {"year", "yr", "jahr", "année", "año", "ano", "anno", "jaar"}
        is_year = low >= (1000 if yearly else 1700) and high < (10000 if yearly else 2101)
        spelt = np.mean([bool(_DATE_IN_DIGITS.fullmatch(text)) for text in digits])
        if is_year or spelt > 0.9 or (whole and low > 1e6 and high < 32e6 and named & _DATE_WORDS):
            padded = [text.zfill(8) if len(text) == 7 else text for text in digits]
            return _from_text(codes, pa.array(padded), name, context)
        if whole and low >= 170001 and high <= 210053 and (numbers % 100 <= 53).all() and (numbers % 100).min() > 0:
            return _from_text(codes, pa.array([f"{text[:4]}-W{text[4:]}" for text in digits]), name, context)
        if low > 15_000 and high < 75_000 and (named & _DATE_WORDS or not whole or low > 30_000):
            context.note(f"{name!r} is read as spreadsheet serial dates. If it counts steps, add data.freq=step.")
            return Timestamps(codes, np.round((numbers - 25_569) * 86_400).astype(np.int64) * SECOND)
        for scale, unit in ((1, "seconds"), (1e3, "milliseconds"), (1e6, "microseconds"), (1e9, "nanoseconds")):
            if 1e8 < max(high, -low) / scale < 5e9:
                context.note(f"{name!r} is read as {unit} since 1970. If it counts steps, add data.freq=step.")
                return Timestamps(codes, np.round(numbers * (SECOND / scale)).astype(np.int64))
    if not whole or max(high, -low) > 2**53:
        raise NotADate(
            int(np.argmax((numbers % 1 != 0) | (np.abs(numbers) > 2**53))), "is neither a date nor a whole step"
        )
    return Timestamps(codes, numbers.astype(np.int64), dated=False)
