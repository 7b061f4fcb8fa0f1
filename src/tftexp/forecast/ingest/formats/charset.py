"""Turn a text file's bytes into UTF-8."""

import codecs
import re

from charset_normalizer import from_bytes
from charset_normalizer.utils import iana_name

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# The code pages that spreadsheets write, the most likely first. A few accented letters would fit dozens of others.
_CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"]
_CODE_PAGES += ["cp932", "gb18030", "cp949", "cp950"]
# Chaos is charset_normalizer's measure of how garbled a text looks. Its default limit of 0.2 suits prose, and rejects
# valid tables that are rich in symbols.
_MAX_CHAOS = 3.0
_CHAOS_TIE = 0.02


def to_utf8(data: bytes, source: str, context: ReadContext) -> bytes:
    encoding = context.config.encoding or _detect(data, source, context)
    try:
        if codecs.lookup(encoding).name != "utf-8":
            data = data.decode(encoding).encode()
        elif not data.isascii():
            data.decode()
    except LookupError as error:
        raise InputError(f"data.encoding={encoding} is not known. Try utf-8, cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise InputError(
            f"{source} is not valid {encoding}: {error}. Set data.encoding, or save it as UTF-8."
        ) from error
    top = data[:4096]
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", top)) > 0.01 * len(top) or top.count(0) > len(top) / 2:
        raise InputError(f"{source} is not a table. Give CSV, TSV, Parquet, Excel or JSON Lines.")
    if not context.config.encoding and encoding not in _UNICODE:
        context.inferred["encoding"] = encoding
        context.note(
            f"The file is not UTF-8. Read as {encoding}, it has {_first_non_ascii_cell(data)!r}; if that is garbled, "
            "set data.encoding."
        )
    return data.removeprefix(codecs.BOM_UTF8)


def _detect(data: bytes, source: str, context: ReadContext) -> str:
    candidates = ["utf_8", *_likely_code_pages(data, context), *_UNICODE]
    matches = from_bytes(data, cp_isolation=candidates, threshold=_MAX_CHAOS, preemptive_behaviour=False)
    if not matches:
        raise context.refuse(
            f"{source} is not a table, or its encoding is unusual.",
            "Give CSV, TSV, Parquet, Excel or JSON Lines, or set data.encoding.",
            "Save it as CSV in UTF-8.",
        )
    # Valid UTF-8 always wins, and near ties go to the earlier candidate. `matches.best()` would decide by letter
    # frequencies, for which a table has too few words: it reads Logroño as Logrońo.
    chaos = {name: match.chaos // _CHAOS_TIE for match in matches for name in match.could_be_from_charset}
    return min(chaos, key=lambda name: (name != "utf_8", chaos[name], candidates.index(name)))


def _likely_code_pages(data: bytes, context: ReadContext) -> list[str]:
    # A saved model keeps the code page of its training table: another one would spell its categories differently.
    trained = iana_name(context.from_training("encoding") or "utf_8", strict=False)
    if not trained.startswith(("utf", "ascii")):
        return [trained]
    names, top = [name for name in context.named_columns() if not name.isascii()], data[:100_000]
    return [page for page in _CODE_PAGES if any(name.encode(page, "replace") in top for name in names)] or _CODE_PAGES


def _first_non_ascii_cell(data: bytes) -> str:
    position = found.start() if (found := re.search(rb"[\x80-\xff]", data)) else 0
    start = re.split(rb"[,;\t\r\n]", data[max(position - 200, 0) : position])[-1]
    end = re.split(rb"[,;\t\r\n]", data[position : position + 200])[0]
    return (start + end).decode(errors="ignore").strip()[:40]
