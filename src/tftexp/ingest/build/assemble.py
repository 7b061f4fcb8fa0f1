"""The steps from a table to a panel, in order."""

from typing import Any

import numpy as np

from tftexp.data.calendar import calendar_categories, choose_calendar
from tftexp.ingest.infer.frequency import fit_timeline
from tftexp.ingest.build.future import add_future
from tftexp.ingest.build.reindex import Grid, lay_out, narrow
from tftexp.ingest.infer.ids import number_series
from tftexp.ingest.build.covariates import UNSEEN, fill_inputs
from tftexp.ingest.infer.layout import Rows, read_rows
from tftexp.ingest.parse.numbers import Numbers
from tftexp.ingest.build.diagnostics import note_marker, note_series
from tftexp.ingest.overrides import pins
from tftexp.data.panel import Panel, series_labels
from tftexp.ingest.context import ReadContext
from tftexp.ingest.infer.roles import Roles, assign_roles
from tftexp.data.schema import Schema
from tftexp.ingest.formats.source import Source
from tftexp.ingest.table import Table
from tftexp.data.timeline import Timeline
from tftexp.errors import InputError

KEPT_SETTINGS = ("na_values", "fill", "duplicates", "time_format", "timezone", "max_steps")
"""The settings that a saved model applies to later tables just as they were given."""


def assemble(table: Table, future: Source | None, reading: ReadContext, *, ids_are_inputs: bool = True) -> Panel:
    config, trained = reading.config, reading.trained
    numbers = Numbers(table, reading)
    rows = read_rows(table, numbers, reading)
    observed = ~np.isnan(rows.target)
    if not observed.any():
        raise InputError(f"The target {rows.target_name!r} has no values in {table.source}.")
    note_marker(rows.target_name, rows.target, reading)
    series, ids = number_series(rows.ids, rows.table)
    labels = series_labels(ids, rows.target_name)
    timeline, points, off_grid = fit_timeline(rows.stamps, series, reading)
    points = narrow(points)[rows.stamps.codes]
    horizon = trained.horizon if trained else config.horizon or 0
    grid = lay_out(
        rows.table, series, points, observed, labels=labels, timeline=timeline, horizon=horizon, reading=reading
    )

    merge = "mean" if config.duplicates == "error" else config.duplicates
    target = grid.spread(rows.target, merge, np.empty(grid.size + 1))
    if config.fill == "zero":
        target[grid.absent()] = 0
    note_series(target, grid, labels, timeline.unit != "step", reading)
    if trained:
        schema = trained
        ids = dict(zip(trained.ids, ids.values(), strict=True)) if len(ids) == len(trained.ids) else ids
    else:
        roles = assign_roles(rows, series, points, labels, numbers, reading) if ids_are_inputs else Roles()
        schema = _schema(rows, ids, roles, timeline, grid, off_grid, reading)
    ids = {name: [values[one] for one in grid.kept] for name, values in ids.items()}
    arrays = fill_inputs(schema, rows.table, series, points, grid, numbers, reading)
    if future is not None:
        add_future(future, schema, ids, grid, arrays, reading)

    facts = {
        "source": table.source,
        "layout": reading.settled["layout"],
        "freq": timeline.freq,
        "series": len(labels),
        "series_with_data": len(grid.kept),
        "rows": len(table),
        "first": timeline.label(grid.first_point),
        "last": timeline.label(grid.last_point),
        "shortest": int(grid.lengths.min()),
        "longest": int(grid.lengths.max()),
        "missing_steps": grid.absent_steps,
        "missing_values": int(len(observed) - np.count_nonzero(observed)),
        "target_sum": float(f"{rows.target.sum(where=observed):.15g}"),
        "unseen_future": _clear_unseen(schema, arrays, grid),
        **({} if trained else pins(reading)),
    }
    return Panel(
        schema, ids, grid.offsets, grid.lengths, grid.starts, target, **arrays, facts=facts, notices=reading.notices
    )


def _schema(
    rows: Rows,
    ids: dict[str, list[Any]],
    roles: Roles,
    timeline: Timeline,
    grid: Grid,
    off_grid: bool,
    reading: ReadContext,
) -> Schema:
    config, typical = reading.config, float(np.median(grid.lengths))
    season = config.season or timeline.season
    if config.season is None and 1 < season >= grid.lengths.max() - 2 * (config.horizon or 0):
        reading.note(
            f"The series are too short to show a cycle of {season} steps, so none is assumed; see data.season."
        )
        season = 1
    elif config.season is None and timeline.unit == "step":
        reading.note("Steps have no calendar. If the series have a cycle, give its length in data.season.")
    reading.settled |= {"freq": timeline.freq, "season": season}
    calendar = choose_calendar(timeline, season, typical, config.holidays, rows.table.columns)
    categories = calendar_categories(calendar, season)
    blocks = {block: list(names) for block, names in roles.blocks.items()}
    for name in calendar:
        blocks["known_cat" if name in categories else "known_real"].append(name)
    kept = {key: config.names(key) if key == "na_values" else getattr(config, key) for key in KEPT_SETTINGS}
    given = {key: value for key in ("decimal", "dayfirst", "encoding") if (value := getattr(config, key)) is not None}
    lone = {name: values[0] for name, values in ids.items() if len(set(values)) == 1}
    return Schema(
        timeline,
        season,
        config.horizon or 0,
        rows.time_name,
        [column.name for column in rows.ids],
        rows.target_name,
        **blocks,
        calendar=calendar,
        categories=roles.categories | categories,
        holidays=config.holidays,
        reading={**reading.settled, **kept, **given, "unused": roles.unused, "off_grid": off_grid, "lone_ids": lone},
    )


def _clear_unseen(schema: Schema, arrays: dict[str, np.ndarray], grid: Grid) -> dict[str, list[int]]:
    """Give unseen categories code 0, and return the series whose future has such values but no missing ones."""
    unseen = {}
    for place, name in enumerate(schema.known_cat):
        ahead = arrays["known_cat"][grid.future, place]
        if len(series := np.flatnonzero((ahead == UNSEEN).any(axis=1) & (ahead != 0).all(axis=1))):
            unseen[name] = series.tolist()
    for block in ("static_cat", "known_cat", "past_cat"):
        np.maximum(arrays[block], 0, out=arrays[block])
    return unseen
