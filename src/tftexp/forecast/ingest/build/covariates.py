"""Fill a panel's covariate arrays from the table and the calendar."""

import numpy as np

from tftexp.forecast.data.calendar import calendar_values
from tftexp.forecast.data.schema import BLOCKS, Schema
from tftexp.forecast.ingest.build.reindex import RowIndex
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import id_texts, natural
from tftexp.forecast.ingest.infer.markers import without_markers
from tftexp.forecast.ingest.infer.spellings import as_known
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.table import Column, Table
from tftexp.text import format_list, pluralize

UNSEEN = -1
"""The temporary code of a category that the schema lacks. `assemble` records where these are, then sets them to 0."""


def fill_covariates(
    schema: Schema,
    table: Table,
    series: np.ndarray,
    points: np.ndarray,
    row_index: RowIndex,
    numbers: Numbers,
    context: ReadContext,
) -> dict[str, np.ndarray]:
    """Build the arrays of `BLOCKS`. Each covariate column is freed once copied, and cannot be read again."""
    arrays = {}
    absent = row_index.absent() if context.fill == "zero" and schema.declared_known else None
    for block in BLOCKS:
        role, names = block.split("_")[0], getattr(schema, block)
        dtype = np.float32 if block.endswith("real") else np.int32
        padded = np.empty((1 + (len(row_index.kept) if role == "static" else row_index.size), len(names)), dtype)
        array = arrays[block] = padded[:-1]
        if schema.calendar.keys() & names:
            _fill_calendar(array, names, schema, row_index)
        for place, name in enumerate(names):
            if name in schema.calendar:
                continue
            column = table.find(name, "the model")
            values = covariate_values(schema, name, column, table, numbers, context, series)
            if role == "static":
                array[:, place] = _latest(values, series, points)[row_index.kept]
                if name in schema.categories and (array[:, place] == UNSEEN).any():
                    texts = [None, *id_texts(column)]
                    codes = _latest(column.codes + 1, series, points)[row_index.kept]
                    context.unseen_static[name] = [texts[code] for code in codes]
            else:
                merge = "last" if name in schema.categories or context.config.duplicates == "last" else "mean"
                row_index.spread(values, merge, padded[:, place])
            if role == "known" and absent is not None:
                # Forward-fill: a covariate that is missing exactly where the target is zero would leak the target.
                array[:, place] = array[np.maximum.accumulate(np.where(absent, 0, np.arange(row_index.size))), place]
            del values
            column.release()
        if role == "past":
            array[row_index.future] = np.nan if dtype is np.float32 else 0
    return arrays


def covariate_values(
    schema: Schema,
    name: str,
    column: Column,
    table: Table,
    numbers: Numbers,
    context: ReadContext,
    series: np.ndarray | None = None,
) -> np.ndarray:
    """A number or a category code for each row of the table."""
    if name not in schema.categories:
        return without_markers(name, numbers.read(column, table, strict=False), series, context)
    lookup = {text: code for code, text in enumerate(schema.categories[name], start=1)}
    texts = as_known(id_texts(column), schema.categories[name], context.merges_spellings)
    codes = [lookup.get(text, UNSEEN) for text in texts]
    if new := [text for text, code in zip(texts, codes, strict=True) if code == UNSEEN]:
        context.note(
            f"{name!r} has {pluralize(len(new), 'value')} not seen in training, read as unknown: {format_list(new)}. "
            "`tftexp update` learns them."
        )
    return np.array([*codes, lookup.get("", 0)], np.int32)[column.codes]


def extended_categories(schema: Schema, table: Table, context: ReadContext) -> dict[str, list[str]]:
    """With the table's new values at the end, so that every earlier one keeps its code."""
    categories = dict(schema.categories)
    for name in categories.keys() - schema.calendar.keys():
        texts = as_known(id_texts(table.find(name, "the model")), categories[name], context.merges_spellings)
        new = set(texts) - set(categories[name])
        categories[name] = [*categories[name], *sorted(new, key=natural)]
    return categories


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


def _fill_calendar(array: np.ndarray, names: list[str], schema: Schema, row_index: RowIndex) -> None:
    """Write whole rows of a block, its other columns as zeros."""
    sizes = np.diff(row_index.offsets)
    # Series mostly share their times, so each time is worked out once.
    spans = np.unique(np.stack([row_index.starts, sizes]), axis=1)
    low, high = row_index.starts.min(), (row_index.starts + sizes).max()
    points = (
        np.arange(low, high)
        if high - low <= spans[1].sum()
        else np.unique(np.concatenate([start + np.arange(size) for start, size in spans.T]))
    )
    rows = np.zeros((len(points), len(names)), array.dtype)
    for place, name in enumerate(names):
        if name in schema.calendar:
            rows[:, place] = calendar_values(schema, name, points)
    firsts = np.searchsorted(points, row_index.starts).tolist()
    for offset, first, size in zip(row_index.offsets.tolist(), firsts, sizes.tolist(), strict=False):
        array[offset : offset + size] = rows[first : first + size]
