"""What each known covariate does to a model's forecast: the same windows, forecast with one value and with another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.schema import Schema
    from tftexp.forecast.models.base import Predictor

COLUMNS = ["input", "from", "to", "change", "relative_change"]
_MOST_INPUTS, _MOST_CATEGORIES, _RECENT_STEPS = 12, 3, 1000


class _Scenario(NamedTuple):
    block: str
    column: int
    value: Any
    changed: np.ndarray
    """Which steps of each window get the value."""


def count_scenarios(schema: Schema) -> int:
    """The most times that `covariate_effects` forecasts its windows."""
    categories = (schema.categories.get(name) for name in schema.declared_known[:_MOST_INPUTS])
    return 2 * sum(min(len(texts) - 1, _MOST_CATEGORIES) if texts else 1 for texts in categories)


def covariate_effects(
    model: Predictor, panel: Panel, windows: int, map_scenarios: Callable[..., Iterable[float]] = map
) -> list[list[Any]]:
    """Rows of `COLUMNS`. `change` is that of the mean for one step of one series, on average."""
    schema, generator = panel.schema, np.random.default_rng(0)
    if not len(usable := np.flatnonzero(panel.lengths > schema.horizon)):
        return []
    # Each window gets its own copy of its series, so that no change reaches another window's history.
    panel = panel.take(np.resize(generator.permutation(usable), windows))
    series, last = np.arange(windows), panel.lengths - schema.horizon
    origins = generator.integers(np.maximum((last + 1) // 2, last - _RECENT_STEPS), last, endpoint=True)
    rows = (panel.offsets[:-1] + origins)[:, None] + np.arange(schema.horizon)
    one_step = np.arange(schema.horizon) == generator.integers(schema.horizon, size=(windows, 1))

    def mean_forecast(scenario: _Scenario) -> float:
        block, column, value, changed = scenario
        array = np.array(getattr(panel, block))
        array[rows[changed], column] = np.broadcast_to(value, rows.shape)[changed]
        forecast = model.predict(replace(panel, **{block: array}), series, origins)  # type: ignore[arg-type]
        return float(forecast.expected[changed].mean())

    headings, scenarios = [], []
    for name in schema.declared_known[:_MOST_INPUTS]:
        block = "known_cat" if name in schema.categories else "known_real"
        column = getattr(schema, block).index(name)
        for labels, values, is_level in _contrasts(panel, name, getattr(panel, block)[:, column]):
            headings.append([name, *labels])
            # A price holds for a while. A holiday or a promotion on every step would be like nothing in the history.
            scenarios += [_Scenario(block, column, value, one_step | is_level) for value in values]
    means = list(map_scenarios(mean_forecast, scenarios))
    return [
        [*heading, after - before, after / before - 1 if before > 0 else None]
        for heading, before, after in zip(headings, means[::2], means[1::2], strict=True)
    ]


def _contrasts(panel: Panel, name: str, values: np.ndarray) -> Iterator[tuple[list[str], list[Any], bool]]:
    """Two labels, their values, and whether the covariate is a level that moves slowly."""
    if texts := panel.schema.categories.get(name):
        counts = np.bincount(values)[1:]
        common = [int(place) for place in np.argsort(-counts, kind="stable") if counts[place]]
        for other in common[1 : 1 + _MOST_CATEGORIES]:
            yield [texts[place] or "none" for place in (common[0], other)], [common[0] + 1, other + 1], False
        return
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) == 2:
        yield [f"{value:g}" for value in distinct], list(distinct), False
    elif len(distinct) > 2:
        # Each series moves within its own range, since one product's price is no possible price for another.
        own = [part[~np.isnan(part)][-_RECENT_STEPS:] for part in np.split(values, panel.offsets[1:-1])]
        ends = np.array([np.quantile(part, [0.1, 0.9]) if len(part) else [np.nan] * 2 for part in own])
        if (ends[:, 0] < ends[:, 1]).mean() > 0.25:
            labels = [f"{value:.4g}" for value in np.nanmean(ends, axis=0)]
            yield labels, [ends[:, :1], ends[:, 1:]], True
        else:  # It nearly always has one value, as a discount that is mostly zero does.
            usual = np.nanmedian(ends)
            ends = np.array(
                [
                    [np.median(part), part[np.abs(part - np.median(part)).argmax()]] if len(part) else [usual] * 2
                    for part in own
                ]
            )
            yield [f"{value:.4g}" for value in ends.mean(axis=0)], [ends[:, :1], ends[:, 1:]], False
