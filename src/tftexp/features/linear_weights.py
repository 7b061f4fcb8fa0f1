"""Fit the linear forecast that the network corrects.

This is what adapts one recipe to the data: a random walk gets its last value, a seasonal series its profile, and a
mostly zero one its median.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tftexp.features.window_stats import observe, summarise

if TYPE_CHECKING:
    from tftexp.data.panel import Panel

# A series' last window counts e ** 2 times as much as its first.
_RECENCY = 2.0


def fit_weights(panel: Panel, series: np.ndarray, origins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Weights [horizon, k] for `WindowStats.terms` with the least absolute error on these windows, up to `ends`."""
    terms, misses = _examples(panel, series, origins, ends)
    worth = np.exp(_RECENCY * origins / ends[series])
    worth /= worth.mean()
    # Overlapping windows repeat the same evidence. The less there is, the closer the forecast stays to halfway between
    # the profile and the smoothed one.
    evidence = min(len(series), max(1.0, 4 * ends.sum() / (panel.schema.horizon + 3)))
    ridge = 6 * len(series) / evidence * np.eye(terms.shape[1])
    prior = 0.5 * np.eye(terms.shape[1])[0]

    weights = np.tile(prior, (len(terms), 1))
    # Iteratively reweighted least squares. einsum, unlike BLAS, adds in the same order with any number of threads.
    for step, (x, y) in enumerate(zip(terms, misses, strict=True)):
        for _ in range(8):
            weighted = x * (worth / np.maximum(np.abs(y - np.einsum("kn,k->n", x, weights[step])), 0.025))
            normal = np.einsum("kn,jn->kj", weighted, x) + ridge
            weights[step] = np.linalg.solve(normal, np.einsum("kn,n->k", weighted, y) + ridge @ prior)
    return weights


def _examples(panel: Panel, series: np.ndarray, origins: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms, [horizon, k, n], and the profile's misses, [horizon, n]; both zero where nothing was observed."""
    ahead = np.arange(panel.schema.horizon)
    terms, misses = [], []
    for part in np.array_split(np.arange(len(series)), math.ceil(len(series) / 256)):
        history = summarise(panel, series[part], origins[part])
        # A window after a flat stretch has a tiny unit, and would otherwise decide the weights alone.
        unit = np.maximum(history.unit, np.abs(history.terms).mean(axis=(1, 2))[:, None])
        unit = np.where(unit > 0, unit, np.inf)
        actual = observe(panel, series[part], origins[part, None] + ahead, ends[series[part]])
        misses.append(np.nan_to_num((actual - history.seasonal(ahead)) / unit))
        terms.append(history.terms * (~np.isnan(actual) / unit)[..., None])
    return np.concatenate(terms).transpose(1, 2, 0).copy(), np.concatenate(misses).T.copy()
