"""How a task's return value is converted. This runs in rank 0, so that no trial sends a tensor to the driver."""

from typing import Any

from tftexp.errors import InputError


def unchanged(value: Any) -> Any:
    return value


def to_values(result: Any, count: int) -> list[float] | None:
    if result is None:
        return None
    try:
        items = result.reshape(-1).tolist() if hasattr(result, "reshape") else result
        values = [float(item) for item in (items if isinstance(items, list | tuple) else [items])]
    except (TypeError, ValueError):
        raise InputError(f"the task must return a number for each objective, not {type(result).__name__}") from None
    if len(values) != count:
        raise InputError(f"the task returned {len(values)} value(s), but the search has {count} direction(s)")
    return values
