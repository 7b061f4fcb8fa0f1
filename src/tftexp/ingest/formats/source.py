"""Open a file, a folder or a DataFrame as a table. The content decides the format, never the file's extension."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tftexp.errors import InputError
from tftexp.ingest.context import ReadContext
from tftexp.ingest.formats import arrow
from tftexp.ingest.formats.charset import to_utf8
from tftexp.ingest.formats.csv import read_delimited
from tftexp.ingest.formats.excel import read_workbook
from tftexp.ingest.table import Table
from tftexp.text import format_list

Source: TypeAlias = pd.DataFrame | str | Path

MAX_TEXT_BYTES = 8_000_000_000
MAX_PACKING = 300
"""Tables pack 3 to 50 times. Beyond this ratio, and 256 MB, unpacking stops."""
_PACKED: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, b"\xfd7zXZ": lzma.open}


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
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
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
    data = _unpack(path.read_bytes(), source)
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


def _unpack(data: bytes, source: str) -> bytes:
    opener = next((opener for mark, opener in _PACKED.items() if re.match(mark, data)), None)
    if opener:
        stream = opener(io.BytesIO(data))
    elif data.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            return data
        members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX|(^|/)\.", name)]
        if len(members) != 1 or archive.getinfo(members[0]).flag_bits & 1:
            raise InputError(
                f"{source} must hold one file and no password, but holds {format_list(members)}. Unpack it."
            )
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
