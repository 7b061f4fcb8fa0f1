"""Recognise the month, quarter, week, day and hour beside a year by their values, where no header names them."""

import re
from collections.abc import Sequence

import numpy as np

from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.overrides import override
from tftexp.forecast.ingest.parse.cells import MONTHS, fold
from tftexp.forecast.ingest.table import UNNAMED, Column

_RANGES = {"quarter": (1, 4), "month": (1, 12), "week": (1, 53), "day": (1, 31), "hour": (0, 24), "minute": (0, 59)}
_FOLLOWING = {"year": ("quarter", "month", "week"), "month": ("day",), "day": ("hour",), "hour": ("minute",)}
_LEAST_VALUES = {"quarter": 4, "month": 6, "week": 26, "day": 28, "hour": 2, "minute": 2}


def is_unnamed(column: Column) -> bool:
    return bool(UNNAMED.fullmatch(column.name) or re.fullmatch(r"column \d+|[VX]?\d", column.name))


def names_periods(column: Column) -> bool:
    return all(fold(text).rstrip(".") in MONTHS or re.fullmatch(r"M[01]\d|Q0?[1-4]", text) for text in column.sample)


def unnamed_parts(year: Column, columns: Sequence[Column], context: ReadContext) -> list[Column]:
    """The columns after the year that divide it, for as long as rows share their time without them."""
    parts, kinds = [year], ["year"]
    for column in columns[columns.index(year) + 1 :]:
        kind = _kind(column, kinds[-1]) if is_unnamed(column) or names_periods(column) else None
        rows = np.column_stack([part.codes for part in parts])
        if kind is None or len(np.unique(rows, axis=0)) == len(rows):
            break
        parts.append(column)
        kinds.append(kind)
    if any(is_unnamed(part) and not names_periods(part) for part in parts[1:]):
        context.note(
            f"By their values, {', '.join(repr(part.name) for part in parts)} are taken as the {', '.join(kinds)}. "
            f"If they are not, name the time, as in {override('time', year.name)}."
        )
    return parts[1:]


def kinds_of_parts(parts: Sequence[Column], context: ReadContext) -> list[str]:
    """Of those after the year. A saved model's table may be too short to show it, so the training table decides."""
    if len(parts) > 2:
        return ["month", "day", "hour", "minute", "second"][: len(parts) - 1]
    kind = context.from_training("time_part") if context.trained else _kind(parts[1], "year")
    if kind in ("quarter", "week"):
        context.inferred["time_part"] = kind
        return [kind]
    return ["month"]


def _kind(column: Column, after: str) -> str | None:
    if after == "year" and names_periods(column):
        return "quarter" if column.sample[0].startswith("Q") else "month"
    if not all(text.isdecimal() for text in column.sample) or len(column.coded[1]) > 60:
        return None
    numbers = {int(text) for text in column.texts if text.isdecimal()}
    for kind in _FOLLOWING.get(after, ()):
        low, high = _RANGES[kind]
        if low <= min(numbers) and max(numbers) <= high and len(numbers) >= _LEAST_VALUES[kind]:
            return kind
    return None
