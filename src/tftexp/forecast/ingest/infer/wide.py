"""Recognise tables that have time along their header, and turn wide tables into long ones."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import is_named_as_id
from tftexp.forecast.ingest.infer.time_column import YEAR, part_of_time
from tftexp.forecast.ingest.parse.cells import MISSING, MONTHS, TOTAL, fold
from tftexp.forecast.ingest.parse.dates import is_date
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.parse.timestamps import holds_dates, read_clock
from tftexp.forecast.ingest.table import UNNAMED, Column, Table, coded_column, words
from tftexp.text import format_list, pluralize


class HeaderAxis(NamedTuple):
    """A time axis that runs along the header."""

    layout: str
    labels: dict[str, str]
    """The columns that hold values, each with the time or the part of a time that it stands for."""
    part: str = "time"
    down: Column | None = None
    """In a grid, the column with the other part of the time."""


def find_header_axis(table: Table, context: ReadContext) -> HeaderAxis | None:
    layout, targets = context.config.layout, context.config.names("target") or []
    if layout in ("long", "columns") or (layout is None and (context.config.time or len(targets) > 1)):
        return None
    names_column = layout is None and any(table.get(name) for name in targets)
    axis = None if layout == "rows" or names_column else _find_grid(table)
    axis = axis or _find_rows(table, forced=layout is not None)
    if axis and names_column and not any(c.name in axis.labels for name in targets if (c := table.get(name))):
        return None
    if layout and (axis is None or axis.layout != layout):
        needs = "a year column and month names" if layout == "grid" else "dates or numbered steps"
        raise InputError(
            f"The {layout} layout needs {needs} in the header, but {table.source} has "
            f"{format_list(list(table.columns), 8)}."
        )
    return axis


def _find_grid(table: Table) -> HeaderAxis | None:
    names = {name: fold(name).rstrip(".") for name in table.columns}
    years = [
        column
        for column in table.columns.values()
        if (part_of_time(column.name) == "year" or column.name in (next(iter(names)), "unnamed"))
        and column.share(YEAR) > 0.8
    ]
    months = {name: MONTHS[word] for name, word in names.items() if word in MONTHS}
    numbered = {name: int(match[1]) for name, word in names.items() if (match := re.fullmatch(r"m?(\d\d?)", word))}
    quarters = {name: match[1] for name, word in names.items() if (match := re.fullmatch(r"q(?:tr)? ?([1-4])", word))}
    if years and sorted(numbered.values()) == list(range(1, 13)) and not months:
        months = numbered
    if years and len(set(months.values())) == len(months) >= 4:
        order = list(months.values())
        if len(order) == 12 and order[0] != 1 and order == [(order[0] + step - 1) % 12 + 1 for step in range(12)]:
            raise InputError(
                f"The months of {table.source} start at {next(iter(months))}, so a row spans two calendar years and "
                "its year could be either. Save the table with a date for each value."
            )
        return HeaderAxis("grid", {name: str(month) for name, month in months.items()}, "month", years[0])
    if years and len(quarters) == 4:
        return HeaderAxis("grid", quarters, "quarter", years[0])
    hours = [name for name in names if ":" in name and read_clock(name) is not None]
    hours = hours or [name for name, word in names.items() if re.fullmatch(r"(he?|hour|hr)[ _]?\d\d?", word)]
    if len(hours) >= 23 and (dates := [column for column in table.columns.values() if holds_dates(column)]):
        return HeaderAxis("grid", {name: name for name in hours}, "hour", dates[0])
    return None


def _find_rows(table: Table, *, forced: bool) -> HeaderAxis | None:
    least = 1 if forced else 3
    names = [name for name in table.columns if any(char.isdigit() for char in name) and not UNNAMED.fullmatch(name)]
    dated = [name for name in names if is_date(re.sub(r"[ T]\d\d?:\d\d.*| \(copy \d+\)", "", name))]
    plausible = [name for name in dated if not name.isdecimal() or "1500" <= name[:4] <= "2200"]
    numbered = [match for name in names if (match := re.fullmatch(r"(\D*)(\d+)", name))]
    if numbered and not _is_digits(table.columns[numbered[0][0]]):
        numbered = numbered[1:]  # The ids, under a header such as V1.
    if len(plausible) >= max(least, 0.9 * len(dated)):
        labels = {name: re.sub(r" \(copy \d+\)", "", name) for name in dated}
    else:
        prefixes = [match[1] for match in numbered]
        labels = {match[0]: match[2] for match in numbered if match[1] == max(set(prefixes), key=prefixes.count)}
        if len(labels) < (1 if forced else 8) or set(np.abs(np.diff(list(map(int, labels.values()))))) - {1}:
            return None
    others = [column for name, column in table.columns.items() if name not in labels]
    if all(re.fullmatch(r"\d{4}", label) for label in labels.values()):
        for column in others:  # A transposed grid: one row per month, one column per year.
            if column.is_text and len(column.texts) >= 6 and all(fold(t).rstrip(".") in MONTHS for t in column.texts):
                return HeaderAxis("grid", labels, "year", column)
    # Sensors numbered 1 to 20, or stores 2001 to 2005, beside a column of times are series and not steps.
    if not forced and all(label.isdecimal() for label in labels.values()):
        is_years = all(map(is_date, labels.values()))
        for column in others:
            named = part_of_time(column.name) or {"time", "step", "t", "ds", "date"} & set(words(column.name))
            if (holds_dates(column) or (named and _is_digits(column))) and len(column.coded[1]) > min(
                len(table) / 2, 20
            ):
                return None
        if not is_years and not any(is_named_as_id(c) or not _is_digits(c) for c in others):
            return None
    return HeaderAxis("rows", labels)


def _is_digits(column: Column) -> bool:
    return all(re.fullmatch(r"[-+\d.,eE]+", text) or text.lower() in MISSING for text in column.sample)


def melt_header_axis(
    table: Table, axis: HeaderAxis, numbers: Numbers, context: ReadContext
) -> tuple[Table, list[Column], np.ndarray]:
    """A long table, the columns of its time, and its values."""
    values = {name: numbers.read(table.columns[name], table, strict=True) for name in axis.labels}
    names = list(values)
    filled = [place for place, name in enumerate(names) if not np.isnan(values[name]).all()]
    if filled and axis.layout == "rows":
        if empty := names[: filled[0]] + names[filled[-1] + 1 :]:
            context.note(f"Left out, as wholly empty: {format_list(empty)}.")
        names = names[filled[0] : filled[-1] + 1]

    # A number beside a row of values is most likely their total or mean, which would leak future values.
    declared = [table.get(name) for key in ("ids", "static") for name in context.config.names(key) or []]
    others = [column for name, column in table.columns.items() if name not in values]
    before = list(table.columns)[: list(table.columns).index(next(iter(values)))]
    summaries = [
        column.name
        for column in others
        if column is not axis.down and column not in declared and not is_named_as_id(column)
        if (column.name not in before or any(map(TOTAL.fullmatch, words(column.name))) or axis.layout == "grid")
        if numbers.holds_numbers(column)
    ]
    if summaries:
        context.note(f"Left out, as probably totals or averages of their rows: {format_list(summaries, 8)}.")
    flags = [
        other.name for other in others if UNNAMED.fullmatch(other.name) and other.name not in (*before, *summaries)
    ]
    if flags := [name for name in flags if table.columns[name] not in (axis.down, *declared)]:
        context.note(f"Left out, as flags of the values before them: {pluralize(len(flags), 'column')} without a name.")
    kept = table.only(column.name for column in others if column.name not in (*summaries, *flags))
    if axis.layout == "rows" and not kept.columns and len(table) > 1:
        kept = replace(kept, columns={"series": Column("series", pa.array(np.arange(1, len(table) + 1)))})
    long, header = stack(kept, [axis.labels[name] for name in names], axis.part)
    parts = [header] if axis.down is None else [long.columns[axis.down.name], header]
    return long, parts[::-1] if axis.part == "year" else parts, np.concatenate([values[name] for name in names])


def stack(table: Table, labels: list[str], name: str) -> tuple[Table, Column]:
    """The table once for each label, and a column that tells the copies apart."""
    long = table.take(np.tile(np.arange(len(table)), len(labels)))
    return long, coded_column(name, np.repeat(np.arange(len(labels), dtype=np.int32), len(table)), labels)
