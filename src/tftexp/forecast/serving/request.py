"""What a caller may ask of a forecast besides each series' steps: a common origin, and totals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from tftexp.errors import InputError
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.ingest.context import LATEST
from tftexp.forecast.ingest.table import loose
from tftexp.text import format_list


@dataclass(frozen=True)
class Request:
    origin: object = None
    by: list[str] | None = None
    over: int | None = None

    @classmethod
    def checked(cls, schema: Schema, origin: object, by: str | Sequence[str] | None, over: int | None) -> Request:
        if over is not None and (
            isinstance(over, bool) or not isinstance(over, Integral) or not 1 <= over <= schema.horizon
        ):
            raise InputError(
                f"Cannot sum over {over!r} steps: the model forecasts {schema.horizon}. Give a whole number from 1 to "
                f"{schema.horizon}, or train with a larger data.horizon."
            )
        if by is None:
            return cls(origin, None, over and int(over))
        names = [_column(schema, name) for name in (by if isinstance(by, list | tuple) else [by])]
        # Only forecasts of the same times can be added.
        return cls(LATEST if origin is None else origin, list(dict.fromkeys(names)), over and int(over))

    @property
    def wants_totals(self) -> bool:
        return self.by is not None or self.over is not None


def _column(schema: Schema, name: object) -> str:
    columns = schema.group_columns
    matches = [one for one in columns if one == name] or [one for one in columns if loose(one) == loose(str(name))]
    if len(matches) != 1:
        choices = f"Use any of {format_list(columns, 20)}, or no" if columns else "The model has none, so give no"
        raise InputError(
            f"Cannot sum by {name!r}, which is no id or static column. {choices} name for the grand total."
        )
    return matches[0]
