"""Refuse a covariate that comes in another unit, as a price in cents does, and notice values that are extreme."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tftexp.errors import InputError
from tftexp.text import format_list, pluralize

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_RATIO = 5
"""A value this many times as large, or as small, as any in training suggests another unit."""
_RECENT_STEPS, _LEAST_VALUES = 8, 3


def covariate_ranges(panel: Panel) -> dict[str, list[float]]:
    """Of each numeric covariate that varies over time: its least value, its greatest, and its least size above 0."""
    ranges = {}
    for name, values in _columns(panel):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if np.isfinite([low, high]).all() and low < high:
            ranges[name] = [float(low), float(high), float(np.nanmin(np.abs(values[values != 0])))]
    return ranges


def check_units(panel: Panel, ranges: Mapping[str, Sequence[float]]) -> None:
    """Another unit shows in most of the latest values, or most of the plan. A new series may simply be dearer."""
    is_id = [name in panel.schema.ids for name in panel.schema.static_cat]
    series = panel.current[panel.static_cat[panel.current][:, is_id].all(axis=1)]
    starts, ends = panel.offsets[series, None], (panel.offsets[series] + panel.lengths[series])[:, None]
    recent = ends - 1 - np.arange(max(panel.schema.horizon, _RECENT_STEPS))
    for name, values in _columns(panel):
        for rows in (recent[recent >= starts], ends + np.arange(panel.schema.horizon)) if name in ranges else ():
            (low, high, least), given = ranges[name], values[rows][np.abs(values[rows]) > 0]
            rescaled = given[(np.abs(given) > _RATIO * max(-low, high)) | (np.abs(given) < least / _RATIO)]
            if len(rescaled) >= _LEAST_VALUES and 2 * len(rescaled) > len(given):
                raise InputError(
                    f"{name!r} has values from {rescaled.min():g} to {rescaled.max():g}, but ran from {low:g} to "
                    f"{high:g} in training. Give it in the unit of training. If the unit is the same, the model cannot "
                    "tell what such values do, so train a new one on this table."
                )


def range_notices(panel: Panel, ranges: Mapping[str, Sequence[float]]) -> list[str]:
    """For the last horizon of each history, and the one to forecast."""
    horizon, notices = panel.schema.horizon, []
    rows = np.maximum(panel.offsets[1:, None] + np.arange(-2 * horizon, 0), panel.offsets[:-1, None])
    for name, values in _columns(panel):
        if name not in ranges:
            continue
        (low, high, _), recent = ranges[name], values[rows]
        far = (recent > 2 * high - low) | (recent < 2 * low - high) | ((recent > 0) & (recent < low / _RATIO))
        if len(series := np.flatnonzero(far.any(axis=1))):
            found = recent[far]
            notices.append(
                f"{name!r} is far outside its training range of {low:g} to {high:g}, with values from {found.min():g} "
                f"to {found.max():g} in {pluralize(len(series), 'series')} "
                f"({format_list([panel.labels[one] for one in series], 3)}). Those forecasts are less sure."
            )
    return notices


def _columns(panel: Panel) -> Iterator[tuple[str, np.ndarray]]:
    for block in ("known_real", "past_real"):
        for column, name in enumerate(getattr(panel.schema, block)):
            if name not in panel.schema.calendar:
                yield name, getattr(panel, block)[:, column]
