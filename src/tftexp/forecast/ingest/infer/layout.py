"""Bring any layout to one form: rows that each have a series, a time and a target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.timeline import DAY
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import find_ids, is_named_as_id, only_in
from tftexp.forecast.ingest.infer.outline import filled_down
from tftexp.forecast.ingest.infer.spellings import merge_spellings
from tftexp.forecast.ingest.infer.time_column import find_time, part_of_time, read_time
from tftexp.forecast.ingest.infer.wide import find_header_axis, melt_header_axis, stack
from tftexp.forecast.ingest.overrides import override
from tftexp.forecast.ingest.parse.cells import TOTAL
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.parse.timestamps import OTHER_PERIOD, Timestamps
from tftexp.forecast.ingest.table import UNNAMED, Column, Table
from tftexp.text import format_list, pluralize


@dataclass(frozen=True)
class Rows:
    table: Table
    """The ids, and the columns that may become covariates."""
    ids: list[Column]
    timestamps: Timestamps
    target: np.ndarray
    time_name: str
    target_name: str
    undated: dict[str, list[Any]]
    """The ids of the series that are not among these rows, since none of theirs has a time."""


def read_rows(table: Table, numbers: Numbers, context: ReadContext) -> Rows:
    config = context.config
    given = config.names("target") or []
    if axis := find_header_axis(table, context):
        table, parts, values = melt_header_axis(table, axis, numbers, context)
        timestamps, targets = read_time(parts, table, context), []
        context.inferred["layout"] = axis.layout
    else:
        parts, values = find_time(table, context), None
        if not parts:
            raise context.refuse(
                f"No column of {table.source} holds dates or steps. Its columns: "
                f"{format_list(list(table.columns), 20)}.{table.format_hint}",
                "Name the time column with data.time, and add data.time_format if its spelling is unusual.",
                "Add the time column.",
            )
        table = filled_down(table, parts, context)
        parts = [table.columns[part.name] for part in parts]
        timestamps = read_time(parts, table, context)
        context.inferred["time"] = [part.name for part in parts] if len(parts) > 1 else parts[0].name
        names_values = config.layout == "columns" and len(given) == 1 and not table.get(given[0])
        targets = [] if names_values else [table.find(name, "data.target") for name in dict.fromkeys(given)]
        if clash := [column.name for column in targets if column in parts]:
            raise InputError(f"{clash[0]!r} cannot be both the time and the target. Set data.time or data.target.")
    whole, all_values = table, values
    # A part of the time, such as the hour, may also be declared a known covariate.
    known = [table.get(name) for name in config.names("known") or []] if len(parts) > 1 else []
    table = table.only(name for name, column in table.columns.items() if column not in parts or column in known)

    if (undated := timestamps.codes < 0).all():
        raise InputError(f"The time column {parts[0].name!r} of {table.source} is empty. Set data.time.")
    timeless = undated & (timestamps.codes != OTHER_PERIOD) & ~_at_clock_changes(timestamps, whole, context)
    if undated.any():
        dated = np.flatnonzero(~undated)
        table, timestamps = table.take(dated), replace(timestamps, codes=timestamps.codes[dated])
        targets = [table.columns[column.name] for column in targets]
        values = None if values is None else values[dated]

    ids = _ids(table, targets, timestamps, context)
    categories = _categories(table, [*ids, *targets], numbers)
    table = merge_spellings(table, ids, categories, timestamps.wall[timestamps.codes], context)
    ids = [table.columns[column.name] for column in ids]
    lost = only_in(whole, timeless, [column.name for column in ids])[0]
    simple = len(parts) == 1 and axis is None and not UNNAMED.fullmatch(parts[0].name)
    time_name = parts[0].name if simple else table.only(column.name for column in ids).fresh_name("time")
    target_name = given[0] if len(given) == 1 and not targets else "value"
    if all_values is not None and values is not None:
        _check_timeless(whole, timeless, all_values, [], context)
        return Rows(table, ids, timestamps, values, time_name, target_name, lost)

    targets = targets or _find_targets(table, ids, timestamps, numbers, context)
    covariates = table.only(name for name, column in table.columns.items() if column not in targets)
    for column in targets if timeless.any() else ():
        cells = numbers.read(whole.columns[column.name], whole, strict=False)
        _check_timeless(whole, timeless, cells, [column.name for column in ids], context)
    read = {column.name: numbers.read(column, table, strict=True) for column in targets}
    if len(targets) == 1 and config.layout != "columns":
        context.inferred |= {"layout": "long", "target": targets[0].name}
        return Rows(covariates, ids, timestamps, read[targets[0].name], time_name, targets[0].name, lost)
    if config.layout == "long":
        raise InputError("data.layout=long takes one data.target. Remove data.layout to forecast several columns.")
    empty = [name for name, cells in read.items() if np.isnan(cells).all()]
    if empty and len(empty) < len(read):
        context.note(f"Left out, as wholly empty: {format_list(empty)}.")
        read = {name: cells for name, cells in read.items() if name not in empty}
    context.inferred |= {"layout": "columns", "target": list(read) if target_name == "value" else target_name}
    long, label = stack(covariates, list(read), covariates.fresh_name("series"))
    long = replace(long, columns={**long.columns, label.name: label})
    timestamps = replace(timestamps, codes=np.tile(timestamps.codes, len(read)))
    ids = [*(long.columns[column.name] for column in ids), label]
    return Rows(long, ids, timestamps, np.concatenate(list(read.values())), time_name, target_name, lost)


def _at_clock_changes(timestamps: Timestamps, table: Table, context: ReadContext) -> np.ndarray:
    """The rows without a time that stand where a clock change repeats or skips an hour. pandas leaves those empty."""
    at_change = np.zeros(len(table), bool)
    if timestamps.offsets is None:
        return at_change
    dated, rows = np.flatnonzero(timestamps.codes >= 0), np.flatnonzero(timestamps.codes < 0)
    above, below = (timestamps.codes[dated.take(np.searchsorted(dated, rows) - back, mode="clip")] for back in (1, 0))
    wall, offsets = timestamps.wall, timestamps.offsets
    are_midnights = (wall[above] % DAY == 0) & (wall[below] % DAY == 0)
    at_change[rows] = (offsets[above] != offsets[below]) & (abs(wall[below] - wall[above]) <= 2 * DAY) & ~are_midnights
    if at_change.any():
        context.note(
            f"Gaps, as hours that a clock change repeats or skips: {pluralize(at_change.sum(), 'row')} without a time, "
            f"first {table.where(int(at_change.argmax()))}."
        )
    return at_change


def _check_timeless(
    table: Table, timeless: np.ndarray, values: np.ndarray, ids: list[str], context: ReadContext
) -> None:
    """A row without a time may be left out only if it has no value, or is a total."""
    rows = np.flatnonzero(timeless & ~np.isnan(values))
    if not len(rows):
        return
    some, dated = table.take(rows), values[~timeless]
    is_total = np.isclose(values[rows], np.nansum(dated), rtol=1e-6)
    for column in some.columns.values():
        named = [any(map(TOTAL.fullmatch, text.split())) for text in column.texts]
        is_total |= np.array([*named, False])[column.codes]
    # A saved model answers for a series without any time on its own, so that the others keep their forecasts.
    is_reported = np.isin(rows, np.flatnonzero(only_in(table, timeless, ids)[1])) & (context.trained is not None)
    if len(unplaced := rows[~is_total & ~is_reported]):
        raise InputError(
            f"{table.source} has a value but no time in {pluralize(len(unplaced), 'row')}, first on "
            f"{table.where(unplaced[0])}. Give each its time, or remove it."
        )
    if is_total.any():
        context.note(
            f"Left out, as totals: {pluralize(is_total.sum(), 'row')}, first {table.where(rows[is_total][0])}."
        )


def _ids(table: Table, targets: list[Column], timestamps: Timestamps, context: ReadContext) -> list[Column]:
    config = context.config
    if (names := config.names("ids")) is not None:
        ids = list(dict.fromkeys(table.find(name, "data.ids") for name in names))
        if clash := [column.name for column in ids if column in targets]:
            raise InputError(f"{clash[0]!r} cannot be both an id and the target. Change data.ids or data.target.")
    elif nixtla := table.get("unique_id"):
        ids = [nixtla]
    else:
        taken = [
            *targets,
            *(table.get(name) for key in ("known", "past", "censored") for name in config.names(key) or []),
        ]
        columns = [column for column in table.columns.values() if column not in taken]
        instants = timestamps.wall if timestamps.offsets is None else timestamps.wall - timestamps.offsets
        ranks = np.unique(instants, return_inverse=True)[1].astype(np.int32)
        ids = find_ids(columns, ranks[timestamps.codes])
        for column in (column for column in ids if part_of_time(column.name)):
            context.note(f"{column.name!r} is taken as an id. If it is part of the time, list it in data.time.")
    context.inferred["ids"] = [column.name for column in ids]
    return ids


def _categories(table: Table, taken: list[Column], numbers: Numbers) -> list[Column]:
    """The columns that may hold categories: neither numbers, nor text that hardly repeats."""
    texts = [column for column in table.columns.values() if column not in taken and not numbers.holds_numbers(column)]
    return [column for column in texts if column.is_text and len(column.coded[1]) <= len(table) / 2]


def check_series_recur(rows: Rows, n_series: int, context: ReadContext) -> None:
    """Only an order's number or its customer keeps transactions apart, and those are no series to forecast."""
    is_guess = context.config.ids is None and context.inferred["layout"] == "long"
    if is_guess and len(rows.timestamps.wall) >= 20 and len(rows.table) < 2.5 * n_series:
        raise InputError(
            f"{rows.table.source} seems to have a row for each transaction. Name the columns that tell its series "
            "apart, as in data.ids=[sku], or data.ids=[] for one total. Add data.freq=D data.duplicates=sum for days."
        )


def _find_targets(
    table: Table, ids: list[Column], timestamps: Timestamps, numbers: Numbers, context: ReadContext
) -> list[Column]:
    config = context.config
    roles = ("static", "known", "past", "censored")
    covariates = [table.get(name) for key in roles for name in config.names(key) or []]
    unused = [table.get(name) for name in context.from_training("unused") or []]
    columns = [column for column in table.columns.values() if column not in (*ids, *covariates, *unused)]
    numeric = [column for column in columns if numbers.holds_numbers(column)]
    numeric = [column for column in numeric if not is_named_as_id(column) or column.share(r"\d+") < 1] or numeric
    numeric = [column for column in numeric if not UNNAMED.fullmatch(column.name)] or numeric
    if config.layout != "columns":
        numeric = [column for column in numeric if column.name.lower() in ("y", "target")] or numeric
        numeric = [column for column in numeric if not part_of_time(column.name)] or numeric
    if not numeric:
        raise context.refuse(
            f"No column of {table.source} holds numbers to forecast. Beside the time it has: "
            f"{format_list(list(table.columns), 20) or 'nothing'}.",
            "Name one with data.target, or check data.separator.",
            "Add the series' values.",
        )
    unplanned = _empty_over_the_horizon(numeric, timestamps, config.horizon) if config.layout is None else []
    numeric = unplanned or numeric
    if len(numeric) == 1 and config.layout != "columns":
        return numeric
    names = [column.name for column in numeric]
    if config.layout is None and not unplanned and not any(len(column.texts) > 1 for column in ids):
        context.note("With no data.target, each column of numbers is a series. Name one to make the others its inputs.")
    elif config.layout != "columns":
        raise InputError(
            f"{table.source} has several columns of numbers: {format_list(names, 20)}. Name the one to forecast, "
            "such as "
            f"{override('target', names[0])}."
        )
    return [column for column in columns if column in numeric or not column.sample]


def _empty_over_the_horizon(columns: list[Column], timestamps: Timestamps, horizon: int | None) -> list[Column]:
    """Those that stop one horizon before the others. The others are then a plan, and no series to forecast."""
    if len(columns) < 2 or not horizon or horizon == 1:
        return []
    times = np.unique(timestamps.wall[pd.unique(timestamps.codes)])
    ends = [timestamps.wall[pd.unique(timestamps.codes[column.codes >= 0])].max() for column in columns]
    stopping = [column for column, end in zip(columns, ends, strict=True) if np.count_nonzero(times > end) == horizon]
    return stopping if len(stopping) < len(columns) else []
