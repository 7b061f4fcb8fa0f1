"""Turn a text file's bytes into UTF-8."""

import codecs
import re
import unicodedata

from tftexp.errors import InputError
from tftexp.ingest.context import ReadContext

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What spreadsheets write. Among all of Python's encodings, a few accented letters would fit dozens.
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"]
_LEGACY += ["mac_roman", "cp850", "latin_1"]


def to_utf8(data: bytes, source: str, context: ReadContext) -> bytes:
    encoding = context.config.encoding or _guess(data, context)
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
    return data.removeprefix(codecs.BOM_UTF8)


def _guess(data: bytes, context: ReadContext) -> str:
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    top = data[:400]
    for zeros, name in ((top[1::2], "utf-16-le"), (top[::2], "utf-16-be")):
        if len(top) / 4 < zeros.count(0) >= 0.9 * top.count(0):
            return name
    if data.isascii() or _decode(data, "utf-8"):
        return "utf-8"

    fields = re.findall(rb"[^,;\t\r\n]*[\x80-\xff][^,;\t\r\n]*", _around_accents(data))
    sample = b"\n".join(dict.fromkeys(fields))
    fitting = {encoding: text for encoding in _LEGACY if (text := _decode(sample, encoding))}
    wanted = [name.casefold() for name in context.named_columns() if not name.isascii()]
    proven = [encoding for encoding, text in fitting.items() if any(name in text.casefold() for name in wanted)]
    encoding: str | None
    if context.from_training("encoding") in fitting:
        encoding = context.from_training("encoding")
    elif proven:
        encoding = proven[0]
    else:
        encoding = next((name for name in ("cp1252", "cp1250") if _reads_as_latin(fitting.get(name))), None)
    if encoding is None:
        from charset_normalizer import from_bytes

        best = from_bytes(sample, cp_isolation=list(fitting)).best()
        encoding = best.encoding if best else next(iter(fitting))
    context.inferred["encoding"] = encoding
    example = sample.split(b"\n")[0].decode(encoding, "replace").strip()[:40]
    context.note(
        f"The file is not UTF-8. Read as {encoding}, it has {example!r}; if that is garbled, set data.encoding."
    )
    return encoding


def _around_accents(data: bytes) -> bytes:
    """The first few hundred lines that are not plain ASCII."""
    lines: list[bytes] = []
    start, accent = 0, re.compile(rb"[\x80-\xff]")
    while len(lines) < 300 and (found := accent.search(data, start)):
        begin = max(data.rfind(b"\n", start, found.start()) + 1, start, found.start() - 200)
        end = data.find(b"\n", found.start(), found.start() + 2000)
        start = end if end >= 0 else found.start() + 2000
        lines.append(data[begin:start])
    return b"\n".join(lines)


def _decode(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeError:
        return None


def _reads_as_latin(text: str | None) -> bool:
    """Whether accents are scattered through words. Other scripts come out as runs of them, or symbols inside words."""
    if text is None or re.search(r"[^\x00-\x7f]{3}", text.replace("\xa0", " ")):
        return False
    inner = re.findall(r"(?<=[a-z])[^\x00-\x7f](?=[a-z])", text)
    return all(unicodedata.category(char) in ("Ll", "Zs", "Pf", "Pd") for char in inner)
