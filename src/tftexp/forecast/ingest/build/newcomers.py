"""Find the series that have no history yet, but rows for the steps to forecast: a product about to be launched."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from tftexp.forecast.data.schema import Schema
from tftexp.forecast.ingest.build.covariates import covariate_values
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import id_texts, unpadded
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.table import Table
from tftexp.text import format_list, pluralize


def find_newcomers(
    table: Table,
    points: np.ndarray,
    candidates: np.ndarray,
    schema: Schema,
    taken: Collection[tuple[str, ...]],
    origin: int,
    context: ReadContext,
) -> list[dict[str, Any]]:
    """Those among the table's rows `candidates` whose ids are not `taken`, as `Panel.newcomers` holds them.

    `points` are those rows' times, and `origin` is the first point after the table's history.
    """
    columns = [column for name in schema.ids if (column := table.get(name))]
    ahead = (points >= origin) & (points < origin + schema.horizon)
    if not columns or len(columns) < len(schema.ids) or not ahead.any():
        return []
    rows, steps = candidates[ahead], points[ahead] - origin
    texts = pd.DataFrame(
        {place: np.array([*id_texts(one), ""], object)[one.codes[rows]] for place, one in enumerate(columns)}
    )
    groups = {
        ids: places
        for key, places in texts.groupby(list(texts), sort=True).indices.items()
        if id_key(ids := key if isinstance(key, tuple) else (key,)) not in taken
    }
    if not groups:
        return []

    numbers, names = Numbers(table, context), [*schema.static_real, *schema.static_cat, *schema.declared_known]
    # A new id is no surprise here, so notices about unseen categories are dropped.
    quiet = ReadContext(context.config, schema)
    values = {
        name: covariate_values(schema, name, column, table, numbers, quiet)[rows]
        for name in names
        if (column := table.get(name))
    }
    labels = {
        name: np.array([*id_texts(column), None], object)[column.codes[rows]]
        for name in schema.static_cat
        if (column := table.get(name))
    }
    found = []
    for ids, places in groups.items():
        covariates = {}
        for name, column_values in values.items():
            by_step = np.full(schema.horizon, np.nan)
            by_step[steps[places]] = column_values[places]
            # Codes below 1 are missing or unseen, and JSON has no NaN.
            covariates[name] = [
                None if np.isnan(one) or (name in schema.categories and one < 1) else one for one in by_step.tolist()
            ]
        static = {name: next((one for one in cells[places] if one), None) for name, cells in labels.items()}
        found.append({"ids": list(ids), "origin": int(origin), "covariates": covariates, "static": static})
    return found


def without_trained(newcomers: list[dict[str, Any]], schema: Schema, context: ReadContext) -> list[dict[str, Any]]:
    """A saved model may be given part of the history with the whole plan. Series with familiar ids are then not new."""
    familiar = [
        set(id_key(schema.categories.get(name) or [schema.reading.get("lone_ids", {}).get(name)]))
        for name in schema.ids
    ]
    new: list[dict[str, Any]] = []
    old: list[dict[str, Any]] = []
    for one in newcomers:
        is_old = all(value in values for value, values in zip(id_key(one["ids"]), familiar, strict=True))
        (old if is_old else new).append(one)
    if old:
        names = format_list([" / ".join(one["ids"]) for one in old])
        context.note(
            f"Left out, with familiar ids but no history in this table: {pluralize(len(old), 'series')} ({names}). "
            "To forecast one as a new series, add its future rows to the table itself, with an empty target."
        )
    return new


def merge_newcomers(first: list[dict[str, Any]], second: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One that both tables have gets the covariates of both."""
    merged = {id_key(one["ids"]): one for one in first}
    for one in second:
        earlier = merged.get(id_key(one["ids"]), one)
        merged[id_key(one["ids"])] = earlier | {key: earlier[key] | one[key] for key in ("covariates", "static")}
    return list(merged.values())


def id_key(ids: Collection[Any]) -> tuple[str, ...]:
    return tuple(unpadded(str(one)) for one in ids)


def note_newcomers(newcomers: list[dict[str, Any]], context: ReadContext) -> None:
    if newcomers:
        names = format_list([" / ".join(one["ids"]) for one in newcomers])
        context.note(
            f"With no history, so forecast from similar series: {pluralize(len(newcomers), 'series')} ({names})."
        )
