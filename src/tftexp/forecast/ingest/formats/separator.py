"""Find the character between the fields of a text file."""

import re

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.header import TOP_ROWS

_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_SEPARATORS = "\t;|, "
"""Ordered from the least to the most likely to occur inside a value."""
_SAMPLE_BYTES = 50_000


def find_separator(data: bytes, context: ReadContext) -> str:
    if (given := context.config.separator) is not None:
        if len(_NAMED.get(given, given).encode()) != 1 or given in '"\r\n':
            raise InputError(f"data.separator must be one character, tab or space, not {given!r}.")
        return _NAMED.get(given, given)
    from clevercsv import Sniffer  # The import takes a fifth of a second, which other formats need not pay.

    lines = data[:_SAMPLE_BYTES].decode(errors="ignore").replace("\0", "").split("\n")
    lines = [line for line in lines[:-1][:TOP_ROWS] or lines if line]  # The last piece may be an incomplete line.
    trained = context.from_training("separator") or ""
    dialect = Sniffer().sniff("\n".join(lines), delimiters=_candidates(lines) + trained * (trained not in _NAMED))
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _candidates(lines: list[str]) -> str:
    """`Jan 1, 2024;12,5` splits evenly at its commas too, and the sniffer would then make 5 of 12.5."""
    for end, separator in enumerate(_SEPARATORS, start=1):
        before_a_number = rf"{re.escape(separator)} *-?\d"
        if sum(bool(re.search(before_a_number, re.sub('"[^"]*"', "", line))) for line in lines) > 0.75 * len(lines):
            return _SEPARATORS[:end]
    return _SEPARATORS


def separator_name(separator: str) -> str:
    """A separator as `data.separator` spells it."""
    return {"\t": "tab", " ": "space"}.get(separator, separator)
