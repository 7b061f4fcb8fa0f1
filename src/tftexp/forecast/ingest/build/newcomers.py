"""Find the series that have no history yet, but rows for the steps to forecast: a product about to be launched."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from tftexp.forecast.data.schema import Schema
from tftexp.forecast.ingest.build.covariates import covariate_values
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import row_labels, unpadded
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.table import Table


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
    groups: dict[tuple[str, ...], list[int]] = {}
    for place, ids in enumerate(zip(*(row_labels(column, rows) for column in columns), strict=True)):
        if id_key(ids) not in taken:
            groups.setdefault(ids, []).append(place)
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
    labels = {name: row_labels(column, rows) for name in schema.static_cat if (column := table.get(name))}
    newcomers = []
    for ids, places in sorted(groups.items()):
        covariates = {}
        for name, column_values in values.items():
            by_step = np.full(schema.horizon, np.nan)
            by_step[steps[places]] = column_values[places]
            is_given = by_step >= 1 if name in schema.categories else ~np.isnan(by_step)
            covariates[name] = [
                value if given else None for value, given in zip(by_step.tolist(), is_given, strict=True)
            ]
        static = {name: next(filter(None, cells[places]), None) for name, cells in labels.items()}
        newcomers.append({"ids": list(ids), "origin": int(origin), "covariates": covariates, "static": static})
    return newcomers


def without_trained(newcomers: list[dict[str, Any]], schema: Schema, context: ReadContext) -> list[dict[str, Any]]:
    """A saved model may be given part of the history with the whole plan. Series with familiar ids are then not new."""
    familiar = [
        set(id_key(schema.categories.get(name) or [schema.reading.get("lone_ids", {}).get(name)]))
        for name in schema.ids
    ]

    def is_familiar(newcomer: dict[str, Any]) -> bool:
        return all(value in values for value, values in zip(id_key(newcomer["ids"]), familiar, strict=True))

    advice = " To forecast one as a new series, add its future rows to the table itself, with an empty target."
    old = labels_of(filter(is_familiar, newcomers))
    context.note_series("Left out, with familiar ids but no history in this table", old, advice)
    return [newcomer for newcomer in newcomers if not is_familiar(newcomer)]


def merge_newcomers(first: list[dict[str, Any]], second: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One that both tables have gets the covariates of both."""
    merged = {id_key(newcomer["ids"]): newcomer for newcomer in first}
    for newcomer in second:
        earlier = merged.get(id_key(newcomer["ids"]), newcomer)
        merged[id_key(newcomer["ids"])] = earlier | {
            key: earlier[key] | newcomer[key] for key in ("covariates", "static")
        }
    return list(merged.values())


def id_key(ids: Collection[Any]) -> tuple[str, ...]:
    return tuple(unpadded(str(value)) for value in ids)


def labels_of(newcomers: Iterable[dict[str, Any]]) -> list[str]:
    return [" / ".join(newcomer["ids"]) for newcomer in newcomers]
