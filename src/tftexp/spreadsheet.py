"""Keep users' text from running as a formula when a CSV file is opened in a spreadsheet."""

import re
from typing import Any

_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that would run as a formula; return everything else as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    is_formula = len(text) > 1 and text[0] in "=+-@" and not _NUMBER.fullmatch(text)
    return f"'{value}" if is_formula else value
