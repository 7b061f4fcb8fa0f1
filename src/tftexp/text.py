"""Format values for messages, and make users' text safe for terminals, logs and spreadsheets."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, SupportsInt

_BARE = re.compile(r"(?!(true|false|null|inf|nan)\Z)([a-z_/]|\.\.?/)[\w./+-]*", re.IGNORECASE | re.ASCII)
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def format_list(names: Sequence[Any], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    shown = printable(", ".join(map(str, names[:limit])))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(format_value, value))
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def format_params(params: Mapping[str, object]) -> str:
    return " ".join(f"{key}={format_value(value)}" for key, value in params.items())


def as_override_value(value: Any, *, literal: bool = False) -> str:
    """A value in Hydra's override grammar. With `literal`, a `${...}` in it is text and not an interpolation."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{as_override_value(item, literal=literal)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(as_override_value(item, literal=literal) for item in value)}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    if _BARE.fullmatch(value):
        return value
    text = without_interpolation(value) if literal else value
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + found[2].replace('"', '\\"'), text) + '"'


def without_interpolation(text: str) -> str:
    """Escape each `${`. OmegaConf and Hydra both halve the backslashes that stand before what they escape."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 8]}...[cut]"


def pluralize(number: SupportsInt, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 or noun == 'series' else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that a cell cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula; leave any other value."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    is_formula = len(text) > 1 and text[0] in "=+-@" and not _NUMBER.fullmatch(text)
    return f"'{value}" if is_formula else value
