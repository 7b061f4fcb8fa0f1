"""Turn a text file's bytes into UTF-8."""

import codecs
import io
import re
from itertools import islice

import chardet

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.text import format_list

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CODE_PAGES = [*(f"cp{number}" for number in range(1250, 1258)), "cp932", "gb18030", "cp949", "cp950"]
_SAMPLE_LINES = 20_000


def to_utf8(data: bytes, source: str, context: ReadContext) -> bytes:
    encoding = context.config.encoding or _detect(data, source, context)
    try:
        text = data if encoding == "utf-8" and data.isascii() else data.decode(encoding).encode()
    except LookupError as error:
        raise InputError(f"data.encoding={encoding} is not known. Try utf-8, cp1252 or utf-16.") from error
    except UnicodeError as error:
        cause = f"{source} is not valid {encoding}: {error}."
        raise context.refuse(cause, "Set data.encoding, or save it as UTF-8.", "Save it as UTF-8.") from error
    if not context.config.encoding and not encoding.startswith("utf"):
        context.inferred["encoding"] = encoding
        shown = format_list([word.decode()[:40] for word in _words(text) if not word.isascii()])
        context.note(f"The file is not UTF-8. Read as {encoding}, it has {shown}; if garbled, set data.encoding.")
    return text.removeprefix(codecs.BOM_UTF8)


def _detect(data: bytes, source: str, context: ReadContext) -> str:
    # chardet judges prose, and a table's digits and repeats mislead it. UTF-16 has zero bytes, and cannot be split.
    sample = data if 0 in data[:100] else b" ".join(_words(data))
    names, top = [name for name in context.named_columns() if not name.isascii()], data[:100_000]
    pages = [page for page in _CODE_PAGES if any(name.encode(page, "replace") in top for name in names)] or _CODE_PAGES
    encoding = chardet.detect(sample, include_encodings=[*_UNICODE, *pages], compat_names=False)["encoding"]
    if encoding is None:
        raise InputError(f"{source} is not a table. Give CSV, TSV, Parquet, Excel or JSON.")
    # A saved model keeps the code page of its training table: another one would spell its categories differently.
    trained = codecs.lookup(context.from_training("encoding") or "utf-8").name
    return encoding if encoding.startswith("utf") or trained.startswith(("utf", "ascii")) else trained


def _words(data: bytes) -> list[bytes]:
    """The distinct words of the first line and of the lines that are not ASCII. An ASCII file gives none."""
    lines = (line for number, line in enumerate(io.BytesIO(data)) if not number or not line.isascii())
    sample = b"" if data.isascii() else b"".join(islice(lines, _SAMPLE_LINES))
    return list(dict.fromkeys(re.findall(rb"[@-\xff]+", sample)))
