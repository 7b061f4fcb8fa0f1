"""Fill a panel's input arrays from the table and the calendar."""

import numpy as np

from tftexp.data.calendar import calendar_values
from tftexp.ingest.build.reindex import Grid
from tftexp.ingest.infer.ids import id_texts, unpadded
from tftexp.ingest.parse.numbers import Numbers
from tftexp.ingest.build.diagnostics import note_marker
from tftexp.ingest.context import ReadContext
from tftexp.data.schema import BLOCKS, Schema
from tftexp.ingest.table import Column, Table
from tftexp.text import pluralize, format_list

UNSEEN = -1
"""The code of a category that the schema lacks, until `fill_inputs`' caller has told it from a missing one."""


def fill_inputs(
    schema: Schema, table: Table, series: np.ndarray, points: np.ndarray, grid: Grid, numbers: Numbers, reading: ReadContext
) -> dict[str, np.ndarray]:
    """The six blocks. The table's input columns are released on the way, and cannot be read again."""
    arrays = {}
    absent = grid.absent() if reading.config.fill == "zero" and schema.declared_known else None
    for block in BLOCKS:
        role, names = block.split("_")[0], getattr(schema, block)
        dtype = np.float32 if block.endswith("real") else np.int32
        padded = np.empty((1 + (len(grid.kept) if role == "static" else grid.size), len(names)), dtype)
        array = arrays[block] = padded[:-1]
        if schema.calendar.keys() & names:
            _fill_calendar(array, names, schema, grid)
        for place, name in enumerate(names):
            if name in schema.calendar:
                continue
            column = table.find(name, "the model")
            values = input_values(schema, name, column, table, numbers, reading)
            if role == "static":
                array[:, place] = _latest(values, series, points)[grid.kept]
            else:
                merge = "last" if name in schema.categories or reading.config.duplicates == "last" else "mean"
                grid.spread(values, merge, padded[:, place])
            if role == "known" and absent is not None:
                # Left missing, a known input would mark exactly the future steps whose target is zero.
                array[:, place] = array[np.maximum.accumulate(np.where(absent, 0, np.arange(grid.size))), place]
            del values
            column.release()
        if role == "past":
            array[grid.future] = np.nan if dtype is np.float32 else 0
    if absent is not None and absent.any():
        reading.note("On the steps filled with zero, known inputs keep their previous value.")
    return arrays


def input_values(
    schema: Schema, name: str, column: Column, table: Table, numbers: Numbers, reading: ReadContext
) -> np.ndarray:
    """A number or a category code for each row of the table."""
    if name not in schema.categories:
        values = numbers.read(column, table, strict=False)
        note_marker(name, values, reading)
        return values
    known = {text: code for code, text in enumerate(schema.categories[name], start=1)}
    short = {unpadded(text): code for text, code in known.items()}
    lookup = {**short, **known} if len(short) == len(known) else known
    texts = id_texts(column)
    codes = [lookup.get(text, UNSEEN) for text in texts]
    if new := [text for text, code in zip(texts, codes, strict=True) if code == UNSEEN]:
        reading.note(f"{name!r} has {pluralize(len(new), 'value')} not seen in training, read as unknown: {format_list(new)}.")
    return np.array([*codes, known.get("", 0)], np.int32)[column.codes]


def _latest(values: np.ndarray, series: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each series' last filled value."""
    is_real = values.dtype.kind == "f"
    latest = np.full(series.max() + 1, np.nan if is_real else 0, values.dtype)
    if not (filled := ~np.isnan(values) if is_real else values != 0).all():
        values, series, points = values[filled], series[filled], points[filled]
    latest[series] = values
    if (latest[series] != values).any():
        order = np.argsort(points, kind="stable")
        latest[series[order]] = values[order]
    return latest


def _fill_calendar(array: np.ndarray, names: list[str], schema: Schema, grid: Grid) -> None:
    """Write whole rows of a block, its other columns as zeros."""
    sizes = np.diff(grid.offsets)
    # Series mostly share their times, so each time is worked out once.
    spans = np.unique(np.stack([grid.starts, sizes]), axis=1)
    low, high = grid.starts.min(), (grid.starts + sizes).max()
    points = (
        np.arange(low, high)
        if high - low <= spans[1].sum()
        else np.unique(np.concatenate([start + np.arange(size) for start, size in spans.T]))
    )
    rows = np.zeros((len(points), len(names)), array.dtype)
    for place, name in enumerate(names):
        if kind := schema.calendar.get(name):
            rows[:, place] = calendar_values(kind, schema.timeline, points, schema.season, schema.holidays)
    firsts = np.searchsorted(points, grid.starts).tolist()
    for offset, first, size in zip(grid.offsets.tolist(), firsts, sizes.tolist(), strict=False):
        array[offset : offset + size] = rows[first : first + size]
