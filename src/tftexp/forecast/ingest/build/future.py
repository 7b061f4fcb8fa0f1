"""A second table, which holds the known covariates over the horizon."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.ingest.build.covariates import covariate_values
from tftexp.forecast.ingest.build.newcomers import find_newcomers, id_key, without_trained
from tftexp.forecast.ingest.build.reindex import RowIndex
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.source import Source, read_table
from tftexp.forecast.ingest.infer.frequency import fit_timeline
from tftexp.forecast.ingest.infer.ids import id_texts, row_labels
from tftexp.forecast.ingest.infer.spellings import as_known, respelled
from tftexp.forecast.ingest.infer.time_column import read_time, trained_time
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.text import format_list


def add_future(
    source: Source,
    schema: Schema,
    ids: dict[str, list[Any]],
    row_index: RowIndex,
    arrays: dict[str, np.ndarray],
    main_context: ReadContext,
) -> list[dict[str, Any]]:
    """Copy known covariates into the rows after each history, and return the series that only this table has.

    Without id columns, a row applies to every series.
    """
    if not schema.declared_known:
        raise main_context.refuse(
            "A table of the future was given, but no input is known.", "Name them in data.known.", "Omit it."
        )
    context = main_context.for_another_file(schema)
    table = read_table(source, context)
    timestamps = read_time(trained_time(table, schema, context), table, context)
    dated = np.flatnonzero(timestamps.codes >= 0)
    columns = {name: column for name in schema.declared_known if (column := table.get(name))}
    if not columns or not len(dated):
        raise InputError(
            f"{table.source} must have dated rows with the known inputs: {format_list(schema.declared_known)}."
        )
    points = fit_timeline(timestamps, np.zeros(0), context)[1][timestamps.codes[dated]]

    labels = {name: list(map(str, values)) for name, values in ids.items()}
    shared = {
        name: respelled(column, as_known(id_texts(column), labels[name], main_context.merges_spellings))
        for name in ids
        if (column := table.get(name))
    }
    table = replace(table, columns=table.columns | {column.name: column for column in shared.values()})
    given = [row_labels(column, dated) for column in shared.values()]
    index = pd.MultiIndex.from_arrays([*given, points])
    if not index.is_unique:
        row = int(dated[index.duplicated().argmax()])
        lacking = [name for name in ids if name not in shared]
        raise InputError(
            f"Duplicate rows in {table.source}: {table.where(row)} repeats the series and time of an earlier one. "
            + (f"Add the id columns: {format_list(lacking)}." if lacking else "Remove it.")
        )
    wanted = [np.repeat(labels[name], schema.horizon) for name in shared]
    future_points = ((row_index.starts + row_index.lengths)[:, None] + np.arange(schema.horizon)).ravel()
    matches = index.get_indexer(pd.MultiIndex.from_arrays([*wanted, future_points]))
    if schema.horizon and (matches < 0).all():
        raise InputError(
            f"No row of {table.source} falls in a series' horizon, which starts at "
            f"{schema.timeline.label(future_points[0])} for the first series. Check its ids and times."
        )
    numbers, places = Numbers(table, context), row_index.future.ravel()[matches >= 0]
    unmatched = np.setdiff1d(np.arange(len(dated)), matches)
    taken, origin = set(map(id_key, zip(*ids.values(), strict=True))), int((row_index.starts + row_index.lengths).max())
    newcomers = find_newcomers(table, points[unmatched], dated[unmatched], schema, taken, origin, context)
    if main_context.trained:
        newcomers = without_trained(newcomers, schema, context)
    for name, column in columns.items():
        values = covariate_values(schema, name, column, table, numbers, context)[dated[matches[matches >= 0]]]
        block = "known_cat" if name in schema.categories else "known_real"
        filled = values != 0 if name in schema.categories else ~np.isnan(values)
        arrays[block][places[filled], getattr(schema, block).index(name)] = values[filled]
    return newcomers
