"""Open a file, a folder or a DataFrame as a table. The content decides the format, never the file's extension."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats import arrow
from tftexp.forecast.ingest.formats.archive import MAX_TEXT_BYTES, decompress, is_zip_archive, read_zip_member
from tftexp.forecast.ingest.formats.charset import to_utf8
from tftexp.forecast.ingest.formats.csv import read_delimited
from tftexp.forecast.ingest.formats.excel import read_workbook
from tftexp.forecast.ingest.table import Table
from tftexp.text import format_list

Source: TypeAlias = pd.DataFrame | str | Path


def read_table(source: Source, context: ReadContext) -> Table:
    if isinstance(source, pd.Series):
        source = source.to_frame(source.name or "value")
    if isinstance(source, pd.DataFrame):
        table = arrow.from_frame(source, "the DataFrame")
    elif isinstance(source, str | Path):
        try:
            table = _from_path(Path(source).expanduser(), str(source), context)
        except FileNotFoundError as error:
            raise InputError(f"There is no file {source}; a relative path starts from {Path.cwd()}.") from error
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
            raise InputError(f"{source} cannot be read: {error}. If it is damaged, export it again.") from error
    else:
        raise InputError(f"A table must be a pandas DataFrame or a path, not {type(source).__name__}.")
    if not len(table):
        raise InputError(f"There are no rows of data in {table.source}.")
    pa.default_memory_pool().release_unused()
    return table


def _from_path(path: Path, source: str, context: ReadContext) -> Table:
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if file.is_file() and file.name[0] not in "._"]
        others = [file.name for file in files if not _is_parquet(file)]
        if others or not files:
            found = f"also holds {format_list(others, 3)}" if others else "is empty"
            raise InputError(f"A folder must hold only Parquet files, but {source} {found}. Give one file.")
        return arrow.from_parquet(files, path, source)
    if path.is_file() and _is_parquet(path):
        return arrow.from_parquet([path], path.parent, source)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{source} is over {MAX_TEXT_BYTES / 1e9:g} GB, the limit for text. Save it as Parquet.")
    data = path.read_bytes()
    data = read_zip_member(data, source) if is_zip_archive(data) else decompress(data, source)
    if data.startswith(b"PAR1"):
        return arrow.from_arrow(pq.read_table(pa.BufferReader(data)), source)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_workbook(data, source, context)
    data = to_utf8(data, source, context)
    if re.match(rb"\s*<[!?a-zA-Z][^,;\t\n]*[>\s]", data) and re.search(rb"(?i)<(html|table|\?xml)", data[:2000]):
        raise InputError(f"{source} is a web page or XML, not a table. Download the raw file, or save it as CSV.")
    if re.match(rb'(\s*(//|```).*\n)*\s*(\[\s*)?\{\s*"', data):
        return arrow.from_json(data.decode(), source)
    return read_delimited(data, source, context)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
