"""Write `data.*` overrides that survive both the shell and Hydra."""

import re
import shlex
from typing import Any

_KEYWORDS = {"true", "false", "null", "inf", "nan"}


def override(key: str, value: Any) -> str:
    """One argument, ready to paste."""
    return shlex.quote(f"data.{key}={_literal(value)}")


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"([A-Za-z/]|\.\.?/)[\w./+-]*", value, re.ASCII) and value.lower() not in _KEYWORDS:
        return value
    # OmegaConf would resolve ${...}. Both it and Hydra halve the backslashes that stand before what they escape.
    value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + found[2].replace('"', '\\"'), value) + '"'
