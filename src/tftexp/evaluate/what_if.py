"""What each known covariate does to a model's forecast: the same windows, forecast with one value and with another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.models.base import ForecastModel

COLUMNS = ["input", "from", "to", "change", "relative_change"]
_WINDOWS, _MOST_INPUTS, _MOST_CATEGORIES, _RECENT_STEPS = 32, 12, 3, 1000


def covariate_effects(model: ForecastModel, panel: Panel) -> list[list[Any]]:
    """Rows of `COLUMNS`. `change` is that of the mean for one step of one series, on average."""
    schema, generator = panel.schema, np.random.default_rng(0)
    if not len(usable := np.flatnonzero(panel.lengths > schema.horizon)):
        return []
    # Each window gets its own copy of its series, so that no change reaches another window's history.
    panel = panel.take(np.resize(generator.permutation(usable), _WINDOWS))
    series, last = np.arange(_WINDOWS), panel.lengths - schema.horizon
    origins = generator.integers(np.maximum((last + 1) // 2, last - _RECENT_STEPS), last, endpoint=True)
    rows = (panel.offsets[:-1] + origins)[:, None] + np.arange(schema.horizon)
    one_step = np.arange(schema.horizon) == generator.integers(schema.horizon, size=(_WINDOWS, 1))

    found = []
    for name in schema.declared_known[:_MOST_INPUTS]:
        block = "known_cat" if name in schema.categories else "known_real"
        column = getattr(schema, block).index(name)
        for labels, values, is_level in _contrasts(panel, name, getattr(panel, block)[:, column]):
            # A price holds for a while. A holiday or a promotion on every step would be like nothing in the history.
            changed, means = one_step | is_level, []
            for value in values:
                array = np.array(getattr(panel, block))
                array[rows[changed], column] = np.broadcast_to(value, rows.shape)[changed]
                forecast = model.predict(replace(panel, **{block: array}), series, origins)  # type: ignore[arg-type]
                means.append(float(forecast.expected[changed].mean()))
            found.append([name, *labels, means[1] - means[0], means[1] / means[0] - 1 if means[0] > 0 else None])
    return found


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
