"""Open a file, a folder or a DataFrame as a table. The content decides the format, never the file's extension."""

import bz2
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tftexp.data.delimited import read_delimited
from tftexp.data.encoding import to_utf8
from tftexp.data.reading import Reading
from tftexp.data.summary import some
from tftexp.data.table import Table, as_text, name_columns
from tftexp.data.workbook import read_workbook
from tftexp.errors import InputError

Source: TypeAlias = pd.DataFrame | str | Path

MAX_TEXT_BYTES = 8_000_000_000
MAX_PACKING = 300
"""Tables pack 3 to 50 times. Beyond this ratio, and 256 MB, unpacking stops."""
_PACKED: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}


def read_table(source: Source, reading: Reading) -> Table:
    if isinstance(source, pd.Series):
        source = source.to_frame(source.name or "value")
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source, "the DataFrame")
    elif isinstance(source, str | Path):
        try:
            table = _from_path(Path(source).expanduser(), str(source), reading)
        except FileNotFoundError as error:
            raise InputError(f"There is no file {source}; a relative path starts from {Path.cwd()}.") from error
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
            raise InputError(f"{source} cannot be read: {error}. If it is damaged, export it again.") from error
    else:
        raise InputError(f"A table must be a pandas DataFrame or a path, not {type(source).__name__}.")
    if not len(table):
        raise InputError(f"There are no rows of data in {table.source}.")
    pa.default_memory_pool().release_unused()
    return table


def _from_path(path: Path, source: str, reading: Reading) -> Table:
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if file.is_file() and file.name[0] not in "._"]
        others = [file.name for file in files if not _is_parquet(file)]
        if others or not files:
            found = f"also holds {some(others, 3)}" if others else "is empty"
            raise InputError(f"A folder must hold only Parquet files, but {source} {found}. Give one file.")
        return _from_parquet(files, path, source)
    if path.is_file() and _is_parquet(path):
        return _from_parquet([path], path.parent, source)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{source} is over {MAX_TEXT_BYTES / 1e9:g} GB, the limit for text. Save it as Parquet.")
    data = _unpack(path.read_bytes(), source)
    if data.startswith(b"PAR1"):
        return _from_arrow(pq.read_table(pa.BufferReader(data)), source)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_workbook(data, source, reading)
    data = to_utf8(data, source, reading)
    if re.match(rb"\s*<[!?a-zA-Z][^,;\t\n]*[>\s]", data) and re.search(rb"(?i)<(html|table|\?xml)", data[:2000]):
        raise InputError(f"{source} is a web page or XML, not a table. Download the raw file, or save it as CSV.")
    if re.match(rb'(\s*(//|```).*\n)*\s*(\[\s*)?\{\s*"', data):
        return _from_json(data.decode(), source)
    return read_delimited(data, source, reading)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _unpack(data: bytes, source: str) -> bytes:
    opener = next((opener for mark, opener in _PACKED.items() if data.startswith(mark)), None)
    if opener:
        stream = opener(io.BytesIO(data))
    elif data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            return data
        members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX|(^|/)\.", name)]
        if len(members) != 1 or archive.getinfo(members[0]).flag_bits & 1:
            raise InputError(f"{source} must hold one file and no password, but holds {some(members)}. Unpack it.")
        stream = archive.open(members[0])
    else:
        return data
    limit, unpacked = min(max(256_000_000, MAX_PACKING * len(data)), MAX_TEXT_BYTES), io.BytesIO()
    with stream:
        while chunk := stream.read(1 << 24):
            if unpacked.tell() + len(chunk) > limit:
                raise InputError(f"{source} unpacks to over {limit / 1e6:,.0f} MB. If that is right, unpack it first.")
            unpacked.write(chunk)
    return unpacked.getvalue()


def _from_parquet(files: list[Path], folder: Path, source: str) -> Table:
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
    return _from_arrow(pa.concat_tables(parts, promote_options="permissive"), source)


def _from_arrow(table: pa.Table, source: str) -> Table:
    written = table.schema.pandas_metadata or {}
    # Only pandas can restore its periods, and a named index that it stored as a range.
    if any("period" in str(column.get("numpy_type")) for column in written.get("columns", [])) or any(
        isinstance(index, dict) and index.get("name") for index in written.get("index_columns", [])
    ):
        return _from_frame(table.to_pandas(), source)
    kept = [
        (name, _plain(cells))
        for name, cells in zip(table.column_names, table.columns, strict=True)
        if not (name.startswith("__index_level_") and pa.types.is_integer(cells.type))
    ]
    columns = name_columns([name for name, _ in kept], [cells for _, cells in kept], typed=True)
    return Table(source, columns, range(1, len(table) + 1))


def _from_frame(frame: pd.DataFrame, source: str) -> Table:
    series = [
        (level.name, level)
        for level in map(frame.index.get_level_values, range(frame.index.nlevels))
        if not pd.api.types.is_integer_dtype(level) or level.name is not None
        if level.name is None or level.name not in frame.columns
    ]
    series += [(" ".join(map(str, name)) if isinstance(name, tuple) else name, cells) for name, cells in frame.items()]
    columns = name_columns([name for name, _ in series], [_to_arrow(cells) for _, cells in series], typed=True)
    return Table(source, columns, range(1, len(frame) + 1))


def _to_arrow(cells: pd.Series | pd.Index | list[Any]) -> pa.Array | pa.ChunkedArray:
    if not isinstance(cells, list) and isinstance(cells.dtype, pd.PeriodDtype):
        cells = pd.PeriodIndex(cells).to_timestamp()
    try:
        if len(cells) and isinstance(next(iter(cells)), pd.Timestamp) and getattr(cells, "dtype", None) == "O":
            raise TypeError("Timestamps with several offsets keep them only as text.")
        return _plain(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array(["" if cell is pd.NA else as_text(cell) for cell in cells], pa.string())


def _plain(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Leave only text, times, whole numbers and floats."""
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


def _from_json(text: str, source: str) -> Table:
    text = re.sub(r"(?m)^[ \t]*(//|```).*", "", text)
    line = 0
    try:
        if text.lstrip().startswith("["):
            records = json.loads(text)
        else:
            records = []
            for line, record in enumerate(re.split(r"\r\n?|\n", text)):  # noqa: B007
                if record := record.strip().removesuffix(","):
                    records.append(json.loads(record))
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {line + error.lineno:,} of {source} is not valid JSON: {error.msg}. Give one object for each row."
        ) from error
    if not all(isinstance(record, dict) for record in records) or (
        len(records) == 1 and any(isinstance(value, list | dict) for value in records[0].values())
    ):
        raise InputError(f"{source} must hold one flat JSON object for each row, as orient='records' writes in pandas.")
    names = list(dict.fromkeys(name for record in records for name in record))
    cells = [_to_arrow([record.get(name) for record in records]) for name in names]
    return Table(source, name_columns(names, cells, typed=True), range(1, len(records) + 1), "record")
