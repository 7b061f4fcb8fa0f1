"""Find the series that are sums of others, such as a row of totals. A total that added them would count twice."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_NAMED_TOTAL = re.compile(r"(.* )?((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|insgesamt|totale|totaal):?", re.I)
_STEPS_READ, _LEAST_STEPS, _MOST_SERIES = 400, 6, 200
_ROUNDING = 0.02
"""A sum may miss its parts by this share of its usual change from step to step."""


def find_sums(panel: Panel) -> np.ndarray:
    """bool[series]. A sum's parts are all other series, or those that share an id or a static category with it."""
    is_sum = np.zeros(len(panel), bool)
    if len(panel) < 2:
        return is_sum
    values, labels = _latest_values(panel), panel.groups()
    sizes, ids = np.nansum(np.abs(values), axis=1), panel.schema.ids
    keys = [(), *((name,) for name in {*ids, *panel.schema.static_cat})]
    keys += [tuple(other for other in ids if other != name) for name in ids]
    for key in set(keys):
        groups = labels.groupby(list(key), dropna=False).indices.values() if key else [np.arange(len(panel))]
        for group in (group for group in groups if len(group) > 2):
            by_size = group[np.argsort(sizes[group], kind="stable")]
            is_sum[by_size[-1]] |= _adds_up(values[by_size[-1]], values[by_size[:-1]])
            if 3 < len(group) <= _MOST_SERIES and not key:
                is_sum[by_size] |= _sums_of_some(values[by_size])
    # A total that is called one may include series that the table lacks, or have only one part.
    for name in ids:
        is_named = labels[name].astype(str).str.fullmatch(_NAMED_TOTAL).to_numpy(bool)
        is_sum |= is_named & (sizes >= np.median(sizes[~is_named])) if not is_named.all() else False
    # What was a sum in training still is one, unless the table lacks its parts.
    was_sum = pd.Index(panel.labels).isin(panel.schema.reading.get("sums", []))
    is_sum |= was_sum & (0.9 * sizes <= sizes[~was_sum].sum())
    return is_sum


def _latest_values(panel: Panel) -> np.ndarray:
    """float[series, point], NaN where a series has no value."""
    end = int((panel.starts + panel.lengths).max())
    count = min(_STEPS_READ, end - int(panel.starts.min()), max(4 * _LEAST_STEPS, 5_000_000 // len(panel)))
    steps = np.arange(end - count, end) - panel.starts[:, None]
    within = (steps >= 0) & (steps < panel.lengths[:, None])
    return np.where(within, panel.actual(panel.offsets[:-1, None] + steps * within), np.nan)


def _adds_up(total: np.ndarray, parts: np.ndarray) -> bool:
    """At nearly all steps, so that a gap in one part does not hide it. Zeros and straight lines prove nothing."""
    shown = ~np.isnan(total) & (total != 0)
    total, parts = total[shown], np.nan_to_num(parts[:, shown])
    if len(total) < _LEAST_STEPS or np.count_nonzero(parts.any(axis=1)) < 2:
        return False
    change = float(np.diff(total).std())
    tolerance = _ROUNDING * change + 0.5 * np.sqrt(len(parts)) * (change > 5 * np.sqrt(len(parts)))
    return bool(change > 1e-9 * np.abs(total).max() and np.mean(np.abs(total - parts.sum(axis=0)) <= tolerance) > 0.9)


def _sums_of_some(values: np.ndarray) -> np.ndarray:
    """Of series in ascending order of size, those that some earlier ones add up to, as regions beside their stores."""
    is_sum, filled = np.zeros(len(values), bool), np.nan_to_num(values)
    # With fewer steps than series, the earlier series explain any later one.
    unexplained = np.zeros(len(values))
    unexplained[: min(filled.shape)] = np.abs(np.diag(np.linalg.qr(filled.T, mode="r"))) / np.sqrt(values.shape[1])
    for series in np.flatnonzero(unexplained < 5 * _ROUNDING * pd.DataFrame(filled.T).diff().std().to_numpy()):
        earlier = np.flatnonzero(~is_sum[:series])
        # Among many slow movers, some add up to another by chance.
        if len(earlier) > 1 and len(np.unique(filled[series])) >= _LEAST_STEPS:
            from scipy.optimize import nnls  # Weights that cannot be negative settle the parts in few steps.

            weights = nnls(filled[earlier].T, filled[series], maxiter=100 * len(earlier))[0]
            is_sum[series] = _adds_up(values[series], values[earlier[weights > 0.5]])
    return is_sum
