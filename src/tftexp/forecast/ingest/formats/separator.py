"""Find the character between the fields of a text file."""

import re

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.header import TOP_ROWS

_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_SEPARATORS = "\t;|, "
"""Ordered from the least to the most likely to occur inside a value."""
_SAMPLE_BYTES = 50_000
_NOT_SPECIAL = b"'~`\\\0"
"""Removed from the sniffer's sample. Only the double quote quotes a field here, and nothing escapes one."""


def find_separator(data: bytes, context: ReadContext) -> str:
    if (given := context.config.separator) is not None:
        if len(_NAMED.get(given, given).encode()) != 1 or given in '"\r\n':
            raise InputError(f"data.separator must be one character, tab or space, not {given!r}.")
        return _NAMED.get(given, given)
    from clevercsv import Sniffer  # The import takes a fifth of a second, which other formats need not pay.

    lines = data[:_SAMPLE_BYTES].translate(None, _NOT_SPECIAL).decode(errors="ignore").split("\n")
    lines = [line for line in lines[:-1][:TOP_ROWS] or lines if line]  # The last piece may be an incomplete line.
    trained = _NAMED.get(name := context.from_training("separator"), name)
    dialect = Sniffer().sniff("\n".join(lines), delimiters=_candidates(lines, trained))
    return dialect.delimiter if dialect and dialect.delimiter else ","


def separator_name(separator: str) -> str:
    """A separator as `data.separator` spells it."""
    return {"\t": "tab", " ": "space"}.get(separator, separator)


def _candidates(lines: list[str], trained: str | None) -> str:
    """The separators that the sniffer may choose from."""
    # A saved model takes no overrides, so a table that has its training table's separator must be split at it.
    if trained is not None and 2 * sum(trained in line for line in lines) > len(lines):
        if trained not in _SEPARATORS:
            return _SEPARATORS + trained
        # Commas and spaces also occur in the values of a table that has another separator.
        return _SEPARATORS[: _SEPARATORS.index(trained) + 1] if trained in ", " else trained
    # `2024-01;12,5` also splits evenly at the comma, and would then read as a date and the value 5.
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    for end, separator in enumerate(_SEPARATORS, start=1):
        if sum(bool(re.search(rf"{re.escape(separator)} *-?\d", line)) for line in unquoted) > 0.75 * len(lines):
            return _SEPARATORS[:end]
    return _SEPARATORS
