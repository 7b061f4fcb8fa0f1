"""Format values for messages, and make users' text safe for terminals, logs and spreadsheets."""

import re
from collections.abc import Sequence
from typing import Any, SupportsInt

_USERINFO = re.compile(r"(://[^\s/:]*:)[^\s/]*@")
_QUERY = re.compile(r"([?&;](?:password|passwd|pwd|token|secret)\\?=)[^\s&;'\"]+", re.IGNORECASE)
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def format_list(names: Sequence[Any], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    shown = printable(", ".join(map(str, names[:limit])))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def pluralize(number: SupportsInt, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 or noun == 'series' else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that a cell cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def redact(text: str) -> str:
    """Remove the passwords of URIs, before text is shown or stored."""
    return _QUERY.sub(r"\1***", _USERINFO.sub(r"\1***@", text))


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula; leave any other value."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    is_formula = len(text) > 1 and text[0] in "=+-@" and not _NUMBER.fullmatch(text)
    return f"'{value}" if is_formula else value
