"""Estimate demand on the steps that a column marks as censored, such as stock-outs.

Such a step shows only that demand was at least what was sold. Keeping the sales would teach a model too little demand.
Dropping the step would too, because it is the busy days that sell out. So each gets a value from the part of its
usual distribution that lies above the sales, as in a Tobit model. Only earlier steps are read, so nothing leaks.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.table import Table
from tftexp.text import pluralize

_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y"), 1.0) | dict.fromkeys(("0", "0.0", "false", "no", "n", ""), 0.0)
_SEASONS, _LEAST_STEPS, _MOST_STEPS = 8, 28, 1500
"""The usual distribution is that of so many earlier seasons, within these numbers of steps."""
_UNINFORMATIVE = 0.05
"""Sales below this quantile, as from an empty shelf, say next to nothing about demand. The step is masked."""
_EXTREME = 0.99


def read_flags(table: Table, context: ReadContext) -> np.ndarray | None:
    """1 for each row that `data.censored` marks, and otherwise 0. A later table may do without the column."""
    name = context.config.censored
    if name is None:
        return None
    if context.trained and table.get(name) is None:
        context.note(f"There is no column {name!r}, so no step is taken as censored.")
        return None
    column = table.find(name, "data.censored")
    if stray := [text for text in column.texts if text.lower() not in _FLAGS]:
        raise InputError(
            f"{column.name!r} marks censored steps, but holds {stray[0]!r}. Use 1, true or yes for a censored step, "
            "and 0, false, no or an empty cell for any other."
        )
    return np.array([*(_FLAGS[text.lower()] for text in column.texts), 0.0])[column.codes]


def uncensored(panel: Panel, marked: np.ndarray, context: ReadContext) -> Panel:
    """With an estimate of demand in place of the target in the panel rows that are `marked`."""
    rows = np.flatnonzero(marked & ~np.isnan(panel.target))
    if 2 * len(rows) > np.count_nonzero(~np.isnan(panel.target)) and not context.trained:
        raise InputError(
            f"{context.config.censored!r} marks most steps as censored, which leaves too few to learn demand from. "
            "It must be 1 for a stock-out. If it is 1 when in stock, invert it."
        )
    if not len(rows):
        return panel
    context.note(
        f"Censored, so estimated from earlier steps and left out of all scores: {pluralize(len(rows), 'step')}."
    )
    target, series = np.array(panel.target), np.searchsorted(panel.offsets, rows, side="right") - 1
    steps = rows - panel.offsets[series]
    order = np.argsort(steps, kind="stable")
    # In order of time, so that a long run of stock-outs builds on the estimates before it.
    for same in np.split(order, np.flatnonzero(np.diff(steps[order])) + 1):
        if step := int(steps[same[0]]):
            points = panel.starts[series[same]] + step
            target[rows[same]] = _demand(target, rows[same], step, points, panel.schema.season)
    return replace(panel, target=target, censored=rows)


def _demand(target: np.ndarray, rows: np.ndarray, step: int, points: np.ndarray, season: int) -> np.ndarray:
    from scipy.special import ndtr, ndtri

    back = np.arange(1, min(step, np.clip(_SEASONS * season, _LEAST_STEPS, _MOST_STEPS)) + 1)
    past, sold = target[rows[:, None] - back], target[rows]
    mean = _mean(past)
    if len(back) >= 3 * season:
        usual = np.stack([_mean(past[:, back % season == place]) for place in range(season)], axis=1)
        usual = np.where(np.isnan(usual), mean[:, None], usual)
        mean, past = usual[:, 0], past - usual[:, back % season]
        deviation = np.sqrt(_mean(past**2) * (len(back) + season) / (len(back) - season))
    else:
        deviation = np.sqrt(_mean((past - mean[:, None]) ** 2))
    score = np.divide(sold - mean, deviation, out=np.where(sold >= mean, np.inf, -np.inf), where=deviation > 0)
    below = np.minimum(ndtr(score), _EXTREME)
    # Estimates that are all means would narrow the intervals. The golden ratio spreads these evenly, with no seed.
    share = 0.02 + 0.96 * (points * 0.6180339887498949 % 1)
    informative = (below >= _UNINFORMATIVE) & (sold != 0)
    below = np.where(informative, below, 0.5)
    return np.where(informative, sold + deviation * (ndtri(below + (1 - below) * share) - ndtri(below)), np.nan)


def _mean(values: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(values)).sum(axis=1)
    return np.nansum(values, axis=1) / np.where(counts > 0, counts, np.nan)
