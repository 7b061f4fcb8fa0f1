"""Write `data.*` overrides that survive both the shell and Hydra."""

import re
import shlex
from dataclasses import fields
from typing import Any

from tftexp.forecast.ingest.context import ReadContext
from tftexp.text import as_override_value


def override(key: str, value: Any) -> str:
    """One argument, ready to paste."""
    return shlex.quote(f"data.{key}={as_override_value(value, literal=True)}")


def pinning_overrides(context: ReadContext) -> dict[str, Any]:
    """What was guessed, and the overrides that read the table the same way with no guess."""
    config, default = context.config, type(context.config)()
    inferred = {key: value for key, value in context.inferred.items() if value is not None}
    for key, usual in (("separator", ","), ("decimal", "point"), ("known", []), ("split", "date")):
        if inferred.get(key) == usual:
            del inferred[key]
    pin, guessed = [], []
    for key in (field.name for field in fields(config) if field.name not in ("name", "batch_size")):
        given = getattr(config, key)
        if key in inferred and given is None:
            guessed.append(key)
        value = inferred.get(key, given)
        if key == "na_values" and given is not None:
            value = [int(text) if re.fullmatch(r"-?[1-9]\d*", text) else text for text in config.names(key) or []]
        elif not isinstance(value, str | int | float | list | None):
            value = str(value) if key in ("path", "future") else config.names(key)
        # A long inferred list, such as the columns of a wide table, is left out to keep the line readable.
        if value != getattr(default, key) and not (isinstance(value, list) and len(value) > 40 and given is None):
            pin.append(override(key, value))
    return {"guessed": guessed, "pin": pin}
