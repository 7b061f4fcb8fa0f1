"""Open a file, a folder or a DataFrame as a table. The content decides the format, never the file's extension."""

import io
import re
import zipfile
from pathlib import Path
from typing import IO, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from xopen import xopen

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats import arrow
from tftexp.forecast.ingest.formats.charset import to_utf8
from tftexp.forecast.ingest.formats.csv import read_delimited
from tftexp.forecast.ingest.formats.excel import read_workbook
from tftexp.forecast.ingest.formats.records import read_json
from tftexp.forecast.ingest.table import Table
from tftexp.text import format_list

Source: TypeAlias = pd.DataFrame | str | Path
MAX_TEXT_BYTES = 8_000_000_000
_ZIP = b"PK\x03\x04"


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
        except (OSError, pa.ArrowException) as error:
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
        if not files or not all(map(_is_parquet, files)):
            raise InputError(
                f"A folder must hold Parquet files and nothing else, but {source} does not. Give one file."
            )
        return arrow.from_parquet(files, path, source)
    if path.is_file() and _is_parquet(path):
        return arrow.from_parquet([path], path.parent, source)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{source} is over {MAX_TEXT_BYTES / 1e9:g} GB, the limit for text. Save it as Parquet.")
    data = _unpacked(path.read_bytes(), source)
    if data.startswith(b"PAR1"):
        return arrow.from_arrow(pq.read_table(pa.BufferReader(data)), source)
    if data.startswith((_ZIP, b"\xd0\xcf\x11\xe0")):
        return read_workbook(data, source, context)
    data = to_utf8(data, source, context)
    if re.match(rb"\s*<[!?a-zA-Z][^,;\t\n]*[>\s]", data) and re.search(rb"(?i)<(html|table|\?xml)", data[:2000]):
        raise InputError(f"{source} is a web page or XML, not a table. Download the raw file, or save it as CSV.")
    if re.match(rb'(\s*(//|```).*\n)*\s*(\[\s*)?\{\s*"', data):
        return read_json(data, source)
    return read_delimited(data, source, context)


def _unpacked(data: bytes, source: str) -> bytes:
    limit = min(max(256_000_000, 300 * len(data)), MAX_TEXT_BYTES)  # Tables compress 3 to 50 times.
    content = io.BytesIO()
    try:
        with _open(data, source) as stream:
            while content.tell() <= limit and (chunk := stream.read(1 << 24)):
                content.write(chunk)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The decompressors' errors have no common base class.
        raise OSError(error) from error
    if content.tell() > limit:
        raise InputError(f"{source} unpacks to over {limit / 1e6:,.0f} MB. If that is right, unpack it first.")
    return content.getvalue()


def _open(data: bytes, source: str) -> IO[bytes]:
    """xopen reads plain and compressed data, but not zip archives. A workbook is a zip file too, and stays one."""
    if not data.startswith(_ZIP):
        return xopen(io.BytesIO(data), "rb", threads=0)
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX|(^|/)\.", name)]
    if {"[Content_Types].xml", "mimetype"} & set(members):
        return io.BytesIO(data)
    if len(members) != 1:
        raise InputError(f"{source} must hold one file, but holds {format_list(members)}. Unpack it.")
    return archive.open(members[0])


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
