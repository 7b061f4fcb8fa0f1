"""Decide which columns are covariates, and of what kind."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.schema import BLOCKS
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import id_texts, is_named_as_id, natural
from tftexp.forecast.ingest.infer.layout import Rows
from tftexp.forecast.ingest.infer.planned import Plan
from tftexp.forecast.ingest.overrides import override
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.parse.timestamps import holds_dates
from tftexp.forecast.ingest.table import UNNAMED, Column
from tftexp.text import format_list

MAX_CATEGORIES = 1000
"""Varying text with more values than this is taken for free text, unless the user gives it a role."""


@dataclass
class Roles:
    blocks: dict[str, list[str]] = field(default_factory=lambda: {block: [] for block in BLOCKS})
    categories: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)


def assign_roles(
    rows: Rows,
    series: np.ndarray,
    points: np.ndarray,
    labels: list[str],
    numbers: Numbers,
    plan: Plan,
    context: ReadContext,
) -> Roles:
    """Follow the user's lists. Any other column is static if it is fixed within each series, and else known or past."""
    table, config = rows.table, context.config
    declared = _declared(rows, config)
    categorical = [table.find(name, "data.categorical") for name in config.names("categorical") or ()]
    roles = Roles()
    unused: dict[str, str] = {}
    # Rows for the future often leave the other columns empty, so only rows with a target are examined.
    observed = slice(None) if not np.isnan(rows.target).any() else np.flatnonzero(~np.isnan(rows.target))
    # By name, so that the order of the columns has no effect on the model.
    for name, column in sorted(table.columns.items(), key=lambda item: (item[0].casefold(), item[0])):
        role = "static" if column in rows.ids else declared.get(name)
        if role == "censored":
            continue
        if role is None and None not in (config.static, config.known, config.past):
            unused[name] = "given no role"
            continue
        if column in rows.ids and len(column.texts) == 1:
            continue
        is_real = column not in (*rows.ids, *categorical) and _is_real(column, numbers)
        values = numbers.read(column, table, strict=False) if is_real else column.codes
        if role is None:
            role, reason = _guess_role(column, values[observed], series[observed], len(labels), is_real=is_real)
            if role == "past" and config.known is None and plan.covers(column, values, context):
                role = "known"
                if is_real and len(column.texts) == 1:  # A flag that is blank where it does not apply.
                    is_real = False
            if role is None or getattr(config, role) is not None:
                unused[name] = reason or "given no role"
                continue
        elif role == "static" and column not in rows.ids:
            present = np.flatnonzero(~np.isnan(values) if is_real else values >= 0)
            if (row := _varies(values[present], series[present], len(labels))) is not None:
                raise InputError(
                    f"{name!r} is in data.static, but changes within series {labels[series[present[row]]]}. Move it to "
                    "data.known or data.past."
                )
        if role == "past" and not is_real and config.ids is None and name not in declared and is_named_as_id(column):
            if config.duplicates == "sum" and context.inferred["layout"] == "long":
                ids = [other.name for other in rows.ids]
                raise InputError(
                    f"Rows that differ in {name!r} would be merged. Add {override('ids', [*ids, name])} to forecast "
                    f"each on its own, or {override('ids', ids)} to forecast them together."
                )
            context.note(f"{name!r} is taken as an input. If it tells series apart, name it in data.ids.")
        roles.blocks[f"{role}_{'real' if is_real else 'cat'}"].append(name)
        if not is_real:
            roles.categories[name] = _categories(column, points, role)

    roles.unused = list(unused)
    for reason in dict.fromkeys(unused.values()):
        names = [name for name in unused if unused[name] == reason]
        context.note(
            f"Not used, as {reason}: {format_list(names, 8)}. To use one, list it in data.static, known or past."
        )
    ids = [column.name for column in rows.ids]
    for role in ("static", "known", "past"):
        names = sorted(roles.blocks[f"{role}_real"] + roles.blocks[f"{role}_cat"], key=list(table.columns).index)
        context.inferred[role] = [name for name in names if name not in ids]
    return roles


def _declared(rows: Rows, config: DataConfig) -> dict[str, str]:
    """The role that the user gave each column."""
    table = rows.table
    declared: dict[str, str] = {}
    for key in ("static", "known", "past", "censored"):
        for name in config.names(key) or []:
            if table.get(name) is None and name.strip().casefold() in (
                rows.target_name.casefold(),
                rows.time_name.casefold(),
            ):
                raise InputError(f"{name!r} is the target or the time, so it cannot be in data.{key}. Remove it there.")
            column = table.find(name, f"data.{key}")
            if declared.setdefault(column.name, key) != key or (column in rows.ids and key != "static"):
                other = "ids" if column in rows.ids else declared[column.name]
                raise InputError(f"{column.name!r} is in both data.{other} and data.{key}. Give it one role.")
    return declared


def _is_real(column: Column, numbers: Numbers) -> bool:
    if pa.types.is_dictionary(column.cells.type) and not column.is_text:
        return False  # A pandas Categorical.
    return not any(re.fullmatch(r"0\d+", text) for text in column.sample) and numbers.holds_numbers(column)


def _guess_role(
    column: Column, values: np.ndarray, series: np.ndarray, n_series: int, *, is_real: bool
) -> tuple[str | None, str | None]:
    """A role, or else the reason for leaving the column out."""
    present = ~np.isnan(values) if is_real else values >= 0
    if not present.any():
        return None, "wholly empty"
    if (values == values[0]).all():
        return None, "the same in every row"
    if not is_real and holds_dates(column):
        return None, "further dates"
    if _varies(values, series, n_series) is None:
        distinct = np.sort(pd.unique(values))
        numbered = not is_real or (np.diff(distinct) == 1).all()
        is_alias = numbered and len(distinct) == len(pd.unique(series)) >= 10
        return (None, "another name for the series") if is_alias else ("static", None)
    if is_real and values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1 and (np.diff(values) == 1).all():
        return None, "row numbers"
    if UNNAMED.fullmatch(column.name):
        return None, "having no name"
    if not is_real and len(column.coded[1]) > min(MAX_CATEGORIES, max(len(values) / 2, 12)):
        return None, "free text"
    return "past", None


def _varies(values: np.ndarray, series: np.ndarray, n_series: int) -> int | None:
    """A row whose value differs from another of its series, if there is one."""
    for end in (10_000, len(values)):  # The first rows are enough for most columns that vary.
        by_series = np.zeros(n_series, values.dtype)
        by_series[series[:end]] = values[:end]
        usual = by_series[series[:end]]
        differs = usual != values[:end]
        if values.dtype.kind == "f":
            differs &= ~(np.isnan(usual) & np.isnan(values[:end]))
        if differs.any():
            return int(differs.argmax())
    return None


def _categories(column: Column, points: np.ndarray, role: str) -> list[str]:
    texts = id_texts(column)
    if role == "static":
        return sorted(set(texts), key=natural)
    # In order of first appearance, so that a value first seen in a later period changes no earlier code.
    first = np.full(len(texts) + 1, never := points.max() + 1)
    np.minimum.at(first, column.codes, points)
    # In a known covariate such as a holiday's name, an empty cell is a category of its own: no holiday.
    texts = [*texts, ""] if role == "known" and first[-1] < never else texts
    return list(dict.fromkeys(text for _, text in sorted(zip(first.tolist(), texts, strict=False))))
