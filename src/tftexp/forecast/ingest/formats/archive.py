"""Decompress a file, within a size limit."""

import io
import re
import zipfile
from typing import IO

from xopen import xopen

from tftexp.errors import InputError
from tftexp.text import format_list

MAX_TEXT_BYTES = 8_000_000_000
MAX_COMPRESSION_RATIO = 300
"""Tables compress 3 to 50 times. Decompression stops beyond this ratio and 256 MB."""


def decompress(data: bytes, source: str) -> bytes:
    """The content of gzip, bzip2, xz or Zstandard data. Anything else is returned unchanged."""
    with xopen(io.BytesIO(data), "rb", threads=0) as stream:
        return _read_limited(stream, len(data), source)


def is_zip_archive(data: bytes) -> bool:
    """Whether the data is a zip file other than an Excel or OpenDocument workbook, which are zip files too."""
    if not data.startswith(b"PK\x03\x04"):
        return False
    return not {"[Content_Types].xml", "mimetype"} & set(zipfile.ZipFile(io.BytesIO(data)).namelist())


def read_zip_member(data: bytes, source: str) -> bytes:
    """The only file of a zip archive. Folders, hidden files and the metadata that macOS adds do not count."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX|(^|/)\.", name)]
    if len(members) != 1 or archive.getinfo(members[0]).flag_bits & 1:
        raise InputError(f"{source} must hold one file and no password, but holds {format_list(members)}. Unpack it.")
    with archive.open(members[0]) as stream:
        return _read_limited(stream, len(data), source)


def _read_limited(stream: IO[bytes], compressed_size: int, source: str) -> bytes:
    limit, content = min(max(256_000_000, MAX_COMPRESSION_RATIO * compressed_size), MAX_TEXT_BYTES), io.BytesIO()
    try:
        while content.tell() <= limit and (chunk := stream.read(1 << 24)):
            content.write(chunk)
    except MemoryError:
        raise
    except Exception as error:  # The decompressors' errors have no common base class.
        raise InputError(f"{source} cannot be read: {error}. If it is damaged, export it again.") from error
    if content.tell() > limit:
        raise InputError(f"{source} unpacks to over {limit / 1e6:,.0f} MB. If that is right, unpack it first.")
    return content.getvalue()
