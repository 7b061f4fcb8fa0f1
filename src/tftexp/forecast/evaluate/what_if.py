"""What each known covariate does to a model's forecast: the same windows, forecast with one value and with another.

An event, such as a holiday or a promotion, is forecast where it really happened, with it and without it. A level, such
as a price, is forecast at a low and at a high value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tftexp.forecast.data.public_holidays import HOLIDAY_KINDS

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.schema import Schema
    from tftexp.forecast.models.base import Predictor

COLUMNS = ["input", "from", "to", "change", "relative_change", "with"]
_FULL_SCENARIOS = 72
"""With more scenarios, each gets fewer windows."""
_MOST_ROWS, _MOST_CATEGORIES = 500_000, 100
_YEAR_DAYS, _NEIGHBOURS = 365.25, np.array([-4, -3, -2, -1, 1, 2, 3, 4])


class _Input(NamedTuple):
    name: str
    values: np.ndarray
    """In each row of the panel; NaN where it is missing, and after the history."""
    usual: np.ndarray
    """In each row, the value at which nothing happens."""

    @property
    def is_unusual(self) -> np.ndarray:
        return (self.values != self.usual) & ~np.isnan(self.values)

    @property
    def is_level(self) -> bool:
        return bool(self.is_unusual.sum() > (self.values == self.usual).sum())


class _Contrast(NamedTuple):
    labels: list[str]
    """The input's name, and its two values."""
    rows: np.ndarray
    """bool[row]: the steps that are compared."""
    before: dict[str, np.ndarray]
    """The inputs that are set at those steps, with a value for each row."""
    after: dict[str, np.ndarray]
    """Empty for an event, whose steps stay as they were."""
    related: np.ndarray | None = None
    """bool[row]: of an event, all steps at which its input is unusual."""


def explained_inputs(schema: Schema) -> list[str]:
    return [*schema.declared_known, *(name for name, kind in schema.calendar.items() if kind in HOLIDAY_KINDS)]


def count_scenarios(schema: Schema) -> int:
    """About the most times that `covariate_effects` forecasts its number of windows."""
    categories = map(schema.categories.get, explained_inputs(schema))
    return min(2 * sum(len(texts) - 1 if texts else 1 for texts in categories), _FULL_SCENARIOS)


def covariate_effects(
    model: Predictor, panel: Panel, windows: int, map_scenarios: Callable[..., Iterable[float]] = map
) -> list[list[Any]]:
    """Rows of `COLUMNS`, the largest change first. That is of the mean for one step of one series, on average."""
    if not len(usable := np.flatnonzero(panel.lengths > panel.schema.horizon)):
        return []
    sample = np.random.default_rng(0).permutation(usable)
    panel = panel.take(sample[: max(int(_MOST_ROWS / panel.lengths[usable].mean()), windows)])
    series = np.repeat(np.arange(len(panel)), np.diff(panel.offsets))
    steps = np.arange(len(series)) - panel.offsets[series]
    has_window = (steps > 0) & (steps < panel.lengths[series])
    inputs = [_read_input(panel, name, series, has_window) for name in explained_inputs(panel.schema)]
    contrasts = [each for own in inputs for each in _contrasts(panel.schema, own, inputs, series) if each.rows.any()]
    scenarios = [(contrast, is_after) for contrast in contrasts for is_after in (False, True)]
    windows = max(windows * _FULL_SCENARIOS // max(len(scenarios), _FULL_SCENARIOS), 2)
    means = list(map_scenarios(partial(_mean_forecast, model, panel, series, windows), scenarios))
    effects: list[list[Any]] = [
        [*each.labels, after - before, after / before - 1 if before > 0 else None, ", ".join([*each.before][1:])]
        for each, before, after in zip(contrasts, means[::2], means[1::2], strict=True)
    ]
    return sorted(effects, key=lambda effect: -abs(effect[3]))


def _place(schema: Schema, name: str) -> tuple[str, int]:
    block = "known_cat" if name in schema.categories else "known_real"
    return block, getattr(schema, block).index(name)


def _read_input(panel: Panel, name: str, series: np.ndarray, has_window: np.ndarray) -> _Input:
    block, column = _place(panel.schema, name)
    raw = getattr(panel, block)[:, column]
    values = pd.Series(raw, dtype="float32").where(has_window & ((raw > 0) | (block == "known_real")))
    if (block == "known_cat" and values.count()) or values.nunique() == 2:
        return _Input(name, values.to_numpy(), np.broadcast_to(values.mode()[0], len(values)))
    # Each series has its own, since one product's price is no possible price for another.
    return _Input(name, values.to_numpy(), values.groupby(series).transform("median").to_numpy())


def _contrasts(schema: Schema, own: _Input, inputs: list[_Input], series: np.ndarray) -> Iterator[_Contrast]:
    def event(rows: np.ndarray, *labels: str) -> _Contrast:
        tied = [other for other in inputs if other is not own and _goes_with(other, own, rows)]
        return _Contrast([own.name, *labels], rows, {each.name: each.usual for each in (own, *tied)}, {}, is_unusual)

    if not (is_unusual := own.is_unusual).any():
        return
    if texts := schema.categories.get(own.name):
        if own.name in schema.calendar:
            texts = [text.replace("the step ", f"the {schema.timeline.noun} ") for text in texts]
        usual, codes = (
            texts[int(own.usual[0]) - 1] or "none",
            pd.Series(own.values[is_unusual]).value_counts().index,
        )
        for code in codes[:_MOST_CATEGORIES]:
            yield event(own.values == code, usual, texts[int(code) - 1] or "none")
        if len(rare := codes[_MOST_CATEGORIES:]):
            yield event(np.isin(own.values, rare), usual, f"any of {len(rare):,} rarer values")
    elif own.is_level:
        low, high = (pd.Series(own.values).groupby(series).quantile(share).to_numpy()[series] for share in (0.1, 0.9))
        labels = [own.name, f"{np.nanmean(low):.4g}", f"{np.nanmean(high):.4g}"]
        yield _Contrast(labels, ~np.isnan(own.values), {own.name: low}, {own.name: high})
    else:  # Rises and cuts would cancel, so the commoner of the two is taken.
        rows = max(own.values > own.usual, own.values < own.usual, key=np.count_nonzero)
        yield event(rows, f"{own.usual[rows].mean():.4g}", f"{own.values[rows].mean():.4g}")


def _goes_with(other: _Input, own: _Input, rows: np.ndarray) -> bool:
    """As a holiday's flag does with its name. The model has never seen the one without the other."""
    return bool((other.values[rows] != other.usual[rows]).all() and other.is_unusual[~own.is_unusual].mean() < 0.5)


def _mean_forecast(
    model: Predictor, panel: Panel, series_of_row: np.ndarray, windows: int, scenario: tuple[_Contrast, bool]
) -> float:
    """Over the contrast's steps, in windows from the later half of them."""
    (contrast, is_after), horizon, generator = scenario, panel.schema.horizon, np.random.default_rng(0)
    anchors = np.flatnonzero(contrast.rows)
    steps = anchors - panel.offsets[series_of_row[anchors]]
    drawn = np.resize(generator.permutation(np.flatnonzero(steps >= np.median(steps))), windows)
    series, steps = series_of_row[anchors[drawn]], steps[drawn]
    origins = np.clip(steps - generator.integers(horizon, size=windows), 1, panel.lengths[series] - horizon)

    # Each window gets its own copy of its series, so that no change reaches another window's history.
    copy, settings = panel.take(series), contrast.after if is_after else contrast.before
    compared = contrast.rows[(panel.offsets[series] + origins)[:, None] + np.arange(horizon)]
    for window, (first, origin) in enumerate(zip(panel.offsets[series], origins, strict=True)):
        changed = origin + np.flatnonzero(compared[window])
        if not is_after and contrast.related is not None:
            past = slice(first, first + origin)
            earlier = _anniversaries(panel.schema, changed, contrast.rows[past], contrast.related[past])
            changed = np.append(
                changed, _level(panel.schema, copy.history(window)[:origin], earlier, contrast.rows[past])
            )
        for name, values in settings.items():
            block, column = _place(panel.schema, name)
            getattr(copy, block)[copy.offsets[window] + changed, column] = values[first + changed]
    return float(model.predict(copy, np.arange(windows), origins).expected[compared].mean())


def _anniversaries(schema: Schema, coming: np.ndarray, is_event: np.ndarray, is_related: np.ndarray) -> np.ndarray:
    """The event's steps in the same week of earlier years, and those on the very date that it had under another name.

    A model repeats a yearly holiday as part of the season, also where no input announces it.
    """
    days, steps = schema.timeline.days, np.flatnonzero(is_related)
    ages = (coming[:, None] - steps) * days
    years, reach = np.round(ages / _YEAR_DAYS), np.where(is_event[steps], 7, days / 2)
    return steps[((years > 0) & (np.abs(ages - years * _YEAR_DAYS) <= reach)).any(axis=0)]


def _level(schema: Schema, history: np.ndarray, steps: np.ndarray, is_event: np.ndarray) -> np.ndarray:
    """Give these steps the target of the ordinary ones around them. Return those that have any."""
    stride = schema.season if schema.season * schema.timeline.days <= 7 else 1  # A Monday is compared with Mondays.
    around = pd.Series(history).mask(is_event).reindex((steps[:, None] + stride * _NEIGHBOURS).ravel())
    ordinary = around.groupby(steps.repeat(len(_NEIGHBOURS))).median().dropna()
    history[ordinary.index] = ordinary
    return ordinary.index.to_numpy()
