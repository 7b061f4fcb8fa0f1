"""Which known covariates move with the target. A wide table cannot afford many inputs for each of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tftexp.forecast.windows.sampling import evenly, locate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_SAMPLE_STEPS = 50_000


def minor_covariates(panel: Panel, ends: np.ndarray, major: int) -> list[str]:
    """All but the `major` ones whose changes over a season correlate most with the target's, before `ends[series]`."""
    schema = panel.schema
    if len(schema.declared_known) <= major:
        return []
    lag, rows = max(1, min(schema.season, int(ends.max()) // 2)), evenly(len(panel.target), _SAMPLE_STEPS)
    series, steps = locate(panel, rows)
    rows, series = (one[(steps >= lag) & (steps < ends[series])] for one in (rows, series))
    target = pd.Series(panel.target[rows] - panel.target[rows - lag])
    target /= target.abs().groupby(series).transform("mean")
    numbers = pd.DataFrame(panel.known_real[rows] - panel.known_real[rows - lag], columns=schema.known_real)
    categories = pd.DataFrame(panel.known_cat[rows] != panel.known_cat[rows - lag], columns=schema.known_cat)
    # The sizes of the changes also show an effect that has no direction, such as a category's.
    with np.errstate(invalid="ignore", divide="ignore"):
        found = [numbers.corrwith(target).abs(), numbers.abs().join(categories).corrwith(target.abs())]
    strengths = pd.concat(found, axis=1).max(axis=1).fillna(0)[list(schema.declared_known)]
    return strengths.sort_values(ascending=False, kind="stable").index[major:].tolist()
