"""The report's totals of the forecast: over all series, and by each id column."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.ensemble.totals import add_up, limits_of, number_groups, total_forecast

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.ensemble.dependence import Dependence
    from tftexp.forecast.evaluate.bounds import Bounds
    from tftexp.forecast.evaluate.forecast import Forecast

MAX_GROUPS = 200
_DIGITS = 4


def totals_section(
    panel: Panel, series: np.ndarray, forecast: Forecast, dependence: Dependence, bounds: Bounds
) -> dict[str, Any]:
    """Of those among `series` whose forecast begins after the table's end."""
    schema, horizon, ends = panel.schema, panel.schema.horizon, (panel.starts + panel.lengths)[series]
    current = np.flatnonzero(ends == ends.max())
    series, forecast = series[current], forecast.take(current)
    labels, limits = panel.groups().take(series), limits_of(panel, series, panel.lengths[series], bounds)
    steps = panel.lengths[series, None] + np.arange(-horizon, 0)
    before = np.where(steps >= 0, panel.actual(panel.offsets[series, None] + steps.clip(0)), 0)
    before[np.isnan(before) & panel.closed_steps(series, steps[:, 0])] = 0
    occurs = ~panel.closed_steps(series, panel.lengths[series])

    def rows(by: list[str], over: int | None) -> list[list[str]]:
        groups = number_groups(labels[by])
        moments = dependence.moments([schema.group_columns.index(name) for name in by], horizon)
        counted = occurs & panel.adds_to_total(series, groups)[:, None]
        total, earlier = (
            total_forecast(forecast, groups, over, moments, limits, counted),
            before * counted.any(axis=1)[:, None],
        )
        columns = [total.expected, total.at(0.1), total.at(0.9), *([add_up(earlier, groups, over)] if over else [])]
        numbers = np.stack([column.ravel() for column in columns], axis=1)
        if over is None:
            names = [schema.timeline.label(int(ends.max()) + step) for step in range(horizon)]
            return [[name, *rounded(row)] for name, row in zip(names, numbers, strict=True)]
        names = [str(one) for one in labels[by[0]].unique()] if by else ["All series" if len(panel) > 1 else "Total"]
        return [[names[one], *rounded(numbers[one])] for one in np.argsort(-numbers[:, 0], kind="stable")[:MAX_GROUPS]]

    return {
        "first": schema.timeline.label(int(ends.max())),
        "last": schema.timeline.label(int(ends.max()) + horizon - 1),
        "left_out": len(panel) + len(panel.newcomers) - len(series),
        "has_gaps": bool(np.isnan(before).any()),
        "overall": rows([], horizon),
        "steps": rows([], None) if len(series) > 1 and horizon > 1 else [],
        "by": [
            (name, labels[name].nunique(), rows([name], horizon)) for name in schema.ids if labels[name].nunique() > 1
        ],
    }


def rounded(values: np.ndarray) -> list[str]:
    """With the same decimals: whole numbers, unless the largest would then have fewer than four digits."""
    largest = float(np.abs(np.nan_to_num(values)).max())
    decimals = int(np.clip(_DIGITS - 1 - math.floor(math.log10(largest)), 0, 12)) if largest else 0
    return ["n/a" if np.isnan(value) else f"{value:z,.{decimals}f}" for value in values]
