"""Tables whose cells have types already: Parquet and DataFrames."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tftexp.forecast.ingest.table import Table, as_text, name_columns


def from_parquet(files: list[Path], folder: Path, source: str) -> Table:
    parts = []
    for file in files:
        text = [field.name for field in pq.read_schema(file) if field.type in (pa.string(), pa.large_string())]
        with pq.ParquetFile(file, read_dictionary=text) as parquet:
            part = parquet.read()
        # Partition values stay text, where Arrow's own discovery would turn the store 007 into 7.
        for name, _, value in (piece.partition("=") for piece in file.relative_to(folder).parts[:-1]):
            if value and name not in part.column_names:
                cell = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                cells = pa.repeat(pa.scalar(cell, pa.string()), len(part))
                part = part.append_column(unquote(name), cells.dictionary_encode())
        parts.append(part)
    return from_arrow(pa.concat_tables(parts, promote_options="permissive"), source)


def from_arrow(table: pa.Table, source: str) -> Table:
    written = table.schema.pandas_metadata or {}
    # Only pandas can restore its periods, and a named index that it stored as a range.
    if any("period" in str(column.get("numpy_type")) for column in written.get("columns", [])) or any(
        isinstance(index, dict) and index.get("name") for index in written.get("index_columns", [])
    ):
        return from_frame(table.to_pandas(), source)
    kept = [
        (name, _plain(cells))
        for name, cells in zip(table.column_names, table.columns, strict=True)
        if not (name.startswith("__index_level_") and pa.types.is_integer(cells.type))
    ]
    columns = name_columns([name for name, _ in kept], [cells for _, cells in kept], typed=True)
    return Table(source, columns, range(1, len(table) + 1))


def from_frame(frame: pd.DataFrame, source: str) -> Table:
    series = [
        (level.name, level)
        for level in map(frame.index.get_level_values, range(frame.index.nlevels))
        if not pd.api.types.is_integer_dtype(level) or level.name is not None
        if level.name is None or level.name not in frame.columns
    ]
    series += [(" ".join(map(str, name)) if isinstance(name, tuple) else name, cells) for name, cells in frame.items()]
    columns = name_columns([name for name, _ in series], [to_arrow(cells) for _, cells in series], typed=True)
    return Table(source, columns, range(1, len(frame) + 1))


def to_arrow(cells: pd.Series | pd.Index | list[Any]) -> pa.Array | pa.ChunkedArray:
    if not isinstance(cells, list) and isinstance(cells.dtype, pd.PeriodDtype):
        cells = pd.PeriodIndex(cells).to_timestamp()
    try:
        if len(cells) and isinstance(next(iter(cells)), pd.Timestamp) and getattr(cells, "dtype", None) == "O":
            raise TypeError("Timestamps with several offsets keep them only as text.")
        return _plain(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array(["" if cell is pd.NA else as_text(cell) for cell in cells], pa.string())


def _plain(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Convert any Arrow type to text, a time, an integer or a float."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if pa.types.is_boolean(kind) or pa.types.is_float16(kind):
        return cells.cast(pa.float32())
    if pa.types.is_decimal(kind):
        return cells.cast(pa.string()).cast(pa.float64())
    if pa.types.is_duration(kind) or pa.types.is_time(kind) or pa.types.is_null(kind) or pa.types.is_nested(kind):
        return pa.array(map(as_text, cells.to_pylist()), pa.string())
    if any(test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal)):
        return cells.cast(kind) if pa.types.is_temporal(kind) else cells
    return cells if kind in (pa.string(), pa.large_string()) else cells.cast(pa.string())
