"""Notice a covariate that lies far outside what training met, as a price in cents does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tftexp.text import format_list, pluralize

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_RATIO = 5
"""A positive covariate is far too small below its least value over this. Otherwise "far" is the range's own width."""


def covariate_ranges(panel: Panel) -> dict[str, list[float]]:
    """The least and the greatest value of each numeric covariate that varies over time."""
    ranges = {}
    for name, values in _columns(panel):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if np.isfinite([low, high]).all() and low < high:
            ranges[name] = [float(low), float(high)]
    return ranges


def range_notices(panel: Panel, ranges: Mapping[str, Sequence[float]]) -> list[str]:
    """For the last horizon of each history, and the one to forecast."""
    horizon, notices = panel.schema.horizon, []
    rows = np.maximum(panel.offsets[1:, None] + np.arange(-2 * horizon, 0), panel.offsets[:-1, None])
    for name, values in _columns(panel):
        if name not in ranges:
            continue
        (low, high), recent = ranges[name], values[rows]
        far = (recent > 2 * high - low) | (recent < 2 * low - high) | ((recent > 0) & (recent < low / _RATIO))
        if len(series := np.flatnonzero(far.any(axis=1))):
            found = recent[far]
            notices.append(
                f"{name!r} is far outside its training range of {low:g} to {high:g}, with values from {found.min():g} "
                f"to {found.max():g} in {pluralize(len(series), 'series')} "
                f"({format_list([panel.labels[one] for one in series], 3)}). Check its unit: those forecasts "
                "may be wrong."
            )
    return notices


def _columns(panel: Panel) -> Iterator[tuple[str, np.ndarray]]:
    for block in ("known_real", "past_real"):
        for column, name in enumerate(getattr(panel.schema, block)):
            if name not in panel.schema.calendar:
                yield name, getattr(panel, block)[:, column]
