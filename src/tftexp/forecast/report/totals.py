"""The forecast's totals, over all series and by each id column: as a result file, and as the page shows them."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tftexp.forecast.ensemble.totals import ALL_SERIES, EACH_SERIES, Parts, add_up, number_groups
from tftexp.forecast.evaluate.tables import beside, forecast_columns, write_csv
from tftexp.text import format_list, pluralize

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.ensemble.dependence import Dependence
    from tftexp.forecast.evaluate.bounds import Bounds
    from tftexp.forecast.evaluate.forecast import Forecast

MAX_GROUPS, _MAX_NAMES, _DIGITS = 200, 20, 4
_YEAR_DAYS = 364
"""Whole weeks, so that a Monday is compared with a Monday."""


@dataclass(frozen=True)
class Grouping:
    by: list[str]
    """One id column, or none for all series."""
    over: int
    """The steps in each total."""
    keys: pd.DataFrame
    """Each total's id, and the time of its last step."""
    numbers: pd.DataFrame


@dataclass(frozen=True)
class Totals:
    """Of the series whose forecast begins after the table's end."""

    panel: Panel
    series: np.ndarray
    groupings: list[Grouping]
    """The first is the one total of all series and steps."""

    @classmethod
    def of(
        cls,
        panel: Panel,
        series: np.ndarray,
        forecast: Forecast,
        new: Forecast | None,
        dependence: Dependence,
        bounds: Bounds,
    ) -> Totals:
        """`new` is the forecast of the series without history."""
        schema, horizon, ends = panel.schema, panel.schema.horizon, (panel.starts + panel.lengths)[series]
        current = np.flatnonzero(ends == ends.max())
        parts = Parts.of(panel, series := series[current], forecast.take(current), new, bounds)
        labels, added = parts.labels, ((0, len(parts.labels) - len(series)), (0, 0))
        lags = {"previous": horizon, "year_earlier": math.prod(_years_back(panel))}
        earlier = {name: np.pad(_actuals(panel, series, lag), added) for name, lag in lags.items()}

        def grouping(by: list[str], over: int | None) -> Grouping:
            groups = number_groups(labels[by])
            moments = dependence.moments([schema.group_columns.index(name) for name in by], horizon)
            (total, kept), adds = parts.total(groups, over, moments), parts.adds(groups)[:, None]
            sums = {name: add_up(np.where(adds, past, 0), groups, over).ravel() for name, past in earlier.items()}
            steps = np.array([over - 1]) if over else np.arange(horizon)
            keys = labels[by].take(np.unique(groups, return_index=True)[1]).astype(object)
            keys = keys.merge(pd.DataFrame({schema.time: schema.timeline.times(ends.max() + steps)}), how="cross")
            return Grouping(by, over or 1, keys[kept], pd.DataFrame(forecast_columns(total) | sums)[kept])

        groupings = [
            grouping([], horizon),
            *(grouping([name], horizon) for name in schema.ids if labels[name].nunique() > 1),
        ]
        if len(labels) > 1 and horizon > 1:
            groupings.append(grouping([], None))
        return cls(panel, series, groupings)

    def table(self, most: int | None = None) -> pd.DataFrame:
        """An id is empty where its series are summed. With `most`, only the largest of an id's totals are kept."""
        columns, parts = [*self.panel.schema.ids, self.panel.schema.time], []
        for each in self.groupings:
            part = beside(each.keys.reindex(columns=columns), {"over": each.over, **each.numbers})
            parts.append(part.loc[_shown(each, most)] if most else part)
        return pd.concat(parts, ignore_index=True)


def totals_section(totals: Totals, scores: pd.DataFrame | None) -> dict[str, Any] | None:
    """`scores` says how such totals held in the backtest."""
    panel, schema, series = totals.panel, totals.panel.schema, totals.series
    if totals.groupings[0].numbers.empty:
        return None
    end, (years, _) = int((panel.starts + panel.lengths)[series].max()), _years_back(panel)
    absent = [panel.title(each) for each in np.setdiff1d(np.arange(len(panel)), series)]
    sums = [panel.title(each) for each in series[~panel.adds_to_total(series, np.zeros_like(series))]]
    count = len(panel) + len(panel.newcomers)
    covered = (
        f"Total of {count - len(absent):,} of {count:,} series"
        if absent
        else "Total of all series"
        if count > 1
        else "Total"
    )
    headings = {"mean": "Mean", "q0.1": "Low", "q0.9": "High"}
    earlier = {
        "year_earlier": f"{pluralize(years, 'year')} earlier" if years > 1 else "A year earlier",
        "previous": f"Previous {pluralize(schema.horizon, schema.timeline.noun)}",
    }
    headings |= {
        name: text for name, text in earlier.items() if any(each.numbers[name].count() for each in totals.groupings)
    }

    def section(grouping: Grouping) -> dict[str, Any]:
        by_step, shown = grouping.over < schema.horizon, _shown(grouping, MAX_GROUPS)
        numbers = grouping.numbers.loc[shown]
        numbers = numbers if "mean" in numbers else numbers.assign(mean=numbers["q0.5"])
        columns = [name for name in headings if not (by_step and name == "previous")]
        if grouping.by:
            label, names = grouping.by[0], grouping.keys.loc[shown, grouping.by[0]].tolist()
        elif by_step:
            label, names = schema.timeline.noun.capitalize(), [schema.timeline.label(end + step) for step in shown]
        else:
            label, names = "", [covered]
        head = [label, *map(headings.get, columns)]
        rows = [[name, *rounded(row)] for name, row in zip(names, numbers[columns].to_numpy(), strict=True)]
        if "year_earlier" in columns:
            place = 2 + columns.index("year_earlier")
            head.insert(place, "Change since then")
            for row, mean, then in zip(rows, numbers["mean"], numbers["year_earlier"], strict=True):
                row.insert(place, f"{mean / then - 1:+z,.1%}" if then > 0 else "n/a")
        return {"head": head, "rows": rows, "count": len(grouping.keys), "record": _record(grouping, scores, panel)}

    write_csv(totals.table(MAX_GROUPS), download := io.StringIO())
    return {
        "first": schema.timeline.label(end),
        "last": schema.timeline.label(end + schema.horizon - 1),
        "absent": format_list(absent, _MAX_NAMES),
        "sums": format_list(sums, _MAX_NAMES),
        "tables": [*map(section, totals.groupings)],
        "csv": download.getvalue(),
    }


def rounded(values: np.ndarray) -> list[str]:
    """With the same decimals: whole numbers, unless the largest would then have fewer than four digits."""
    largest = float(np.abs(np.nan_to_num(values)).max())
    decimals = int(np.clip(_DIGITS - 1 - math.floor(math.log10(largest)), 0, 12)) if largest else 0
    return ["n/a" if np.isnan(value) else f"{value:z,.{decimals}f}" for value in values]


def _years_back(panel: Panel) -> tuple[int, int]:
    """The fewest years that cover the horizon, and the steps in a year. Both are 0 where the steps have no dates."""
    days = panel.schema.timeline.days
    steps = round(_YEAR_DAYS / days) if days else 0
    return math.ceil(panel.schema.horizon / steps) if steps else 0, steps


def _actuals(panel: Panel, series: np.ndarray, lag: int) -> np.ndarray:
    """float[series, step]: the horizon's steps, `lag` earlier. A series that began late was 0 until then."""
    steps = panel.lengths[series, None] - lag + np.arange(panel.schema.horizon)
    values = np.where(steps >= 0, panel.actual(panel.offsets[series, None] + steps.clip(0)), 0)
    values[np.isnan(values) & panel.closed_steps(series, steps[:, 0])] = 0
    values[panel.starts[series, None] + steps < panel.starts[series].min()] = np.nan
    return values


def _shown(grouping: Grouping, most: int) -> pd.Index:
    return grouping.numbers.nlargest(most, "q0.5").index if grouping.by else grouping.numbers.index


def _record(grouping: Grouping, scores: pd.DataFrame | None, panel: Panel) -> str:
    """How the intervals of such totals held in the backtest."""
    by = grouping.by[0] if grouping.by else ALL_SERIES
    if number_groups(panel.groups()[grouping.by]).max() + 1 == len(panel):
        by = EACH_SERIES
    rows = [] if scores is None else scores[scores["totals"] > 0].itertuples()
    for row in (row for row in rows if (row.by, row.over) == (by, grouping.over)):
        held = f"{round(row.coverage * row.totals):,} of {pluralize(row.totals, 'such total')}"
        caveat = f" ({row.coverage:.0%})" if row.totals >= 10 else ", which is too few to judge it by"
        return f"In the test, the interval held {held}{caveat}."
    return "The interval of such totals has not been tested."
