"""Lists, counts and lengths of time, as messages spell them."""

import re
from collections.abc import Sequence
from typing import Any, SupportsInt


def some(names: Sequence[Any], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    shown = printable(", ".join(map(str, names[:limit])))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def count(number: SupportsInt, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 or noun == 'series' else 's'}"


def printable(text: str) -> str:
    """Spell out control characters, so that a cell cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
