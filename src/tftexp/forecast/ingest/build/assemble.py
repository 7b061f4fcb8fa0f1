"""The steps from a table to a panel, in order."""

from dataclasses import replace
from typing import Any

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.calendar import calendar_categories, choose_calendar
from tftexp.forecast.data.panel import Panel, series_labels
from tftexp.forecast.data.public_holidays import HOLIDAY_NAME, guess_week_label, has_week_steps, holiday_categories
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.data.timeline import Timeline
from tftexp.forecast.ingest.build.censoring import read_flags, uncensored
from tftexp.forecast.ingest.build.covariates import UNSEEN, extended_categories, fill_covariates
from tftexp.forecast.ingest.build.diagnostics import note_series, refuse_zeros_that_may_be_the_future
from tftexp.forecast.ingest.build.future import add_future
from tftexp.forecast.ingest.build.histories import empty_is_absent, history_ends, meaning_of_gaps, omitted_zeros
from tftexp.forecast.ingest.build.newcomers import find_newcomers, labels_of, merge_newcomers
from tftexp.forecast.ingest.build.reindex import RowIndex, index_rows, narrow, with_ends
from tftexp.forecast.ingest.context import LATEST, ReadContext
from tftexp.forecast.ingest.formats.source import Source
from tftexp.forecast.ingest.infer.ended import longest_break
from tftexp.forecast.ingest.infer.frequency import fit_timeline, unfinished_step
from tftexp.forecast.ingest.infer.ids import number_series
from tftexp.forecast.ingest.infer.layout import Rows, check_series_recur, read_rows
from tftexp.forecast.ingest.infer.markers import without_markers
from tftexp.forecast.ingest.infer.planned import Plan
from tftexp.forecast.ingest.infer.roles import Roles, assign_roles
from tftexp.forecast.ingest.infer.season import find_season
from tftexp.forecast.ingest.overrides import pinning_overrides
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.table import Table

KEPT_SETTINGS = ("na_values", "fill", "duplicates", "time_format", "timezone", "max_steps")
"""The settings that a saved model applies to later tables just as they were given."""


def assemble(table: Table, future: Source | None, context: ReadContext) -> Panel:
    config, trained = context.config, context.trained
    numbers = Numbers(table, context)
    rows = read_rows(table, numbers, context)
    series, ids = number_series(rows.ids, rows.table)
    rows = replace(rows, target=without_markers(rows.target_name, rows.target, series, context))
    observed = ~np.isnan(rows.target)
    if not observed.any():
        raise InputError(f"The target {rows.target_name!r} has no values in {table.source}.")
    labels = series_labels(ids, rows.target_name)
    check_series_recur(rows, len(labels), context)
    timeline, points, off_grid = fit_timeline(rows.timestamps, series, context)
    context.inferred["split"] = "series" if timeline.unit == "step" and config.test_start is None else "date"
    points = narrow(points)[rows.timestamps.codes]
    if (unfinished := unfinished_step(rows.timestamps, timeline, observed, context)) is not None:
        observed &= points != unfinished
    horizon = trained.horizon if trained else config.horizon or 0
    last = int(points.max(where=observed, initial=points.min()))
    cutoff = None if context.origin is None else _cutoff(timeline, points, observed, last, horizon, context)
    if cutoff is not None:
        observed &= points <= cutoff
    if cutoff is not None or unfinished is not None:
        rows = replace(rows, target=np.where(observed, rows.target, np.nan))
    row_index = index_rows(
        rows.table, series, points, observed, labels=labels, timeline=timeline, horizon=horizon, context=context
    )

    merge = "mean" if config.duplicates == "error" else config.duplicates
    target = row_index.spread(rows.target, merge, np.empty(row_index.size + 1))
    context.inferred["empty_is_absent"] = empty_is_absent(row_index, target, points, context)
    context.inferred["longest_break"] = longest_break(row_index, target)
    if meaning := meaning_of_gaps(row_index, target, points, timeline, table.source, context):
        context.inferred["fill"] = meaning.fill
    ends = history_ends(row_index, target, (series[~observed], points[~observed]), timeline, last, cutoff, context)
    if (ends != row_index.ends).any():
        row_index = with_ends(row_index, ends, series, points, horizon, context)
        target = row_index.spread(rows.target, merge, np.empty(row_index.size + 1))
    if context.fill == "zero":
        target[omitted_zeros(row_index, target, last, min(timeline.season, 24), context)] = 0
        for row, end, length in zip(row_index.offsets[1:] - horizon, ends, row_index.lengths, strict=True):
            target[row - np.clip(end - 1 - last, 0, length) : row] = np.nan  # Nothing is known beyond the table.
    flags = read_flags(rows.table, context)
    # Rows of a series without any target, from the end of the table's history on.
    origin = int(ends.max())
    planned = np.flatnonzero((row_index.places == row_index.size) & (points >= origin) & (points < origin + horizon))
    planned = planned[~np.isin(series[planned], row_index.kept) & (context.inferred["layout"] == "long")]
    empty = np.setdiff1d(np.arange(len(labels)), np.union1d(row_index.kept, series[planned]))
    context.note_series(
        "Left out, with no observed target",
        [labels[at] for at in empty],
        " To forecast one, add its rows for the horizon.",
    )
    if trained:
        schema = trained
        if cutoff is not None:  # An origin puts the series on one calendar.
            schema = replace(schema, reading=schema.reading | {"split": "date"})
        ids = dict(zip(trained.ids, ids.values(), strict=True)) if len(ids) == len(trained.ids) else ids
        if context.learn:
            reading = schema.reading | {"lone_ids": _lone_ids(ids)}
            schema = replace(schema, categories=extended_categories(schema, rows.table, context), reading=reading)
    else:
        plan = Plan.of(rows, series, points, row_index, future, context)
        roles = assign_roles(rows, series, points, labels, numbers, plan, context)
        schema = _schema(rows, ids, roles, timeline, row_index, target, off_grid, context)
    left_out, ids = (
        {name: [values[at] for at in some] for name, values in ids.items()} for some in (empty, row_index.kept)
    )
    newcomers = find_newcomers(rows.table, points[planned], planned, schema, (), origin, context)
    arrays = fill_covariates(schema, rows.table, series, points, row_index, numbers, context)
    if not trained:
        schema.reading.update(markers=context.markers, closed_slots=meaning.closed_slots if meaning else "")
    if future is not None:
        newcomers = merge_newcomers(newcomers, add_future(future, schema, ids, row_index, arrays, context))
    context.note_series(
        "With no history, so forecast from similar series", labels_of(newcomers), " Static columns improve the match."
    )

    facts = {
        "source": table.source,
        "layout": context.inferred["layout"],
        "freq": timeline.freq,
        "series": len(labels),
        "series_with_data": len(row_index.kept),
        "rows": len(table),
        "first": timeline.label(row_index.first_point),
        "last": timeline.label(row_index.last_point),
        "shortest": int(row_index.lengths.min()),
        "longest": int(row_index.lengths.max()),
        "missing_steps": row_index.absent_steps,
        "fill": context.fill,
        "fill_reason": meaning and meaning.reason,
        "missing_values": int(len(observed) - np.count_nonzero(observed)),
        "target_sum": float(f"{rows.target.sum(where=observed):.15g}"),
        "unseen_future": _clear_unseen(schema, arrays, row_index),
    }
    if trained:
        facts |= {
            "unseen_static": context.unseen_static,
            "left_out": {"observed target": left_out, "time": rows.undated},
        }
    else:
        facts |= pinning_overrides(context)
    panel = Panel(
        schema,
        ids,
        row_index.offsets,
        row_index.lengths,
        row_index.starts,
        target,
        **arrays,
        facts=facts,
        notices=context.notices,
        newcomers=newcomers,
    )
    if flags is not None:
        panel = uncensored(panel, row_index.spread(flags, "max", np.empty(row_index.size + 1)) > 0, context)
    refuse_zeros_that_may_be_the_future(panel, context)
    note_series(panel, context)
    if not trained:  # A later table may be too short to show them.
        schema.reading["sums"] = [panel.labels[at] for at in np.flatnonzero(panel.is_sum)]
    return panel


def _cutoff(
    timeline: Timeline, points: np.ndarray, observed: np.ndarray, last: int, horizon: int, context: ReadContext
) -> int:
    """The point of `context.origin`. `last` is that of the table's last target."""
    if isinstance(context.origin, str) and context.origin == LATEST:
        return last
    point, first = timeline.point(context.origin, "The origin"), int(points.min(where=observed, initial=last))
    if not first <= point <= last + horizon:
        raise InputError(
            f"The origin {timeline.label(point)} lies outside the table, whose targets run from "
            f"{timeline.label(first)} to {timeline.label(last)}. Give the last time that the forecast may see."
        )
    if point > last:
        context.note(f"The last target is at {timeline.label(last)}, so the steps up to the origin are masked.")
    return point


def _schema(
    rows: Rows,
    ids: dict[str, list[Any]],
    roles: Roles,
    timeline: Timeline,
    row_index: RowIndex,
    target: np.ndarray,
    off_grid: bool,
    context: ReadContext,
) -> Schema:
    config, typical = context.config, float(np.median(row_index.lengths))
    season = config.season or timeline.season
    if config.season is None and 1 < season >= row_index.lengths.max() - 2 * (config.horizon or 0):
        context.note(
            f"The series are too short to show a cycle of {season} steps, so none is assumed; see data.season."
        )
        season = 1
    elif config.season is None and timeline.unit == "step":
        season = find_season(row_index, target)
    context.inferred |= {"freq": timeline.freq, "season": season}
    calendar = choose_calendar(timeline, season, typical, config.holidays, rows.table.columns)
    categories = calendar_categories(calendar, season)
    for name in (name for name, kind in calendar.items() if kind == HOLIDAY_NAME):
        span = (str(config.holidays), timeline, row_index.first_point, row_index.last_point)
        categories[name], context.inferred["holiday_dates"] = holiday_categories(*span)
    week_label = _week_label(timeline, context)
    blocks = {block: list(names) for block, names in roles.blocks.items()}
    for name in calendar:
        blocks["known_cat" if name in categories else "known_real"].append(name)
    kept = {key: config.names(key) if key == "na_values" else getattr(config, key) for key in KEPT_SETTINGS}
    optional = ("decimal", "dayfirst", "encoding", "spellings")
    given = {key: value for key in optional if (value := getattr(config, key)) is not None}
    if config.censored is not None:
        given["censored"] = rows.table.find(config.censored, "data.censored").name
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
        reading={
            **context.inferred,
            **kept,
            **given,
            "split": config.split or context.inferred["split"],
            "fill": context.fill,
            "unused": roles.unused,
            "off_grid": off_grid,
            "lone_ids": _lone_ids(ids),
        },
        week_label=week_label,
    )


def _lone_ids(ids: dict[str, list[Any]]) -> dict[str, Any]:
    return {name: values[0] for name, values in ids.items() if len(set(values)) == 1}


def _week_label(timeline: Timeline, context: ReadContext) -> str | None:
    config = context.config
    if config.week_label and not has_week_steps(timeline):
        raise InputError(f"data.week_label is for weekly data, but the frequency is {timeline.freq}. Remove it.")
    if config.week_label or not (config.holidays and has_week_steps(timeline)):
        return config.week_label
    # A frequency such as W-SAT has already put the rows into weeks that end on that day.
    label = "end" if timeline.reach == timeline.stride - 1 else guess_week_label(timeline)
    context.inferred["week_label"] = label
    other = "start" if label == "end" else "end"
    context.note(
        f"For the holidays, each date is taken as the {label} of its week. If not, set data.week_label={other}."
    )
    return label


def _clear_unseen(schema: Schema, arrays: dict[str, np.ndarray], row_index: RowIndex) -> dict[str, list[int]]:
    """Give unseen categories code 0, and return the series whose future has such values but no missing ones."""
    unseen = {}
    for place, name in enumerate(schema.known_cat):
        future_codes = arrays["known_cat"][row_index.future, place]
        if len(series := np.flatnonzero((future_codes == UNSEEN).any(axis=1) & (future_codes != 0).all(axis=1))):
            unseen[name] = series.tolist()
    for block in ("static_cat", "known_cat", "past_cat"):
        np.maximum(arrays[block], 0, out=arrays[block])
    return unseen
