"""Fit the linear forecast that the network corrects.

This is what adapts one recipe to the data: a random walk gets its last value, a seasonal series its profile, and a
mostly zero one its median.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tftexp.features.sampling import WindowSampler, locate
from tftexp.features.window_stats import observe, summarise

if TYPE_CHECKING:
    from tftexp.data.panel import Panel

_POINTS, _WINDOW_RANGE = 200_000, (1024, 8192)
"""The fit reads about this many points, within these numbers of windows."""
_RECENCY = 2.0
"""A series' last window has e to this power times the weight of its first."""
_RIDGE = 6
"""The strength of the prior, in independent windows."""
_THETA_PRIOR = 0.5
"""The prior weight of the Theta forecast. That of every other regressor is 0."""
_ITERATIONS, _MIN_RESIDUAL = 8, 0.025
"""Of iteratively reweighted least squares, which divides by each residual."""


def fit_linear_weights(panel: Panel, ends: np.ndarray) -> list[list[float]]:
    """Weights [horizon, k] for `WindowStats.regressors`, with the least absolute error before `ends[series]`."""
    # The seed is fixed, so that all trials correct the same linear forecast.
    count = int(np.clip(_POINTS // panel.schema.horizon, *_WINDOW_RANGE))
    series, origins = locate(panel, WindowSampler(panel, ends, count, seed=0).draw())
    regressors, residuals = _examples(panel, series, origins, ends)
    sample_weight = np.exp(_RECENCY * origins / ends[series])
    sample_weight /= sample_weight.mean()
    # Overlapping windows repeat the same evidence, so the prior is weighed against the number of independent ones.
    independent = min(len(series), max(1.0, 4 * ends.sum() / (panel.schema.horizon + 3)))
    ridge = _RIDGE * len(series) / independent * np.eye(regressors.shape[1])
    prior = _THETA_PRIOR * np.eye(regressors.shape[1])[0]

    weights = np.tile(prior, (len(regressors), 1))
    # einsum, unlike BLAS, adds in the same order with any number of threads.
    for step, (x, y) in enumerate(zip(regressors, residuals, strict=True)):
        for _ in range(_ITERATIONS):
            error = np.abs(y - np.einsum("kn,k->n", x, weights[step]))
            weighted = x * (sample_weight / np.maximum(error, _MIN_RESIDUAL))
            normal = np.einsum("kn,jn->kj", weighted, x) + ridge
            weights[step] = np.linalg.solve(normal, np.einsum("kn,n->k", weighted, y) + ridge @ prior)
    return weights.tolist()


def _examples(panel: Panel, series: np.ndarray, origins: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The regressors, [horizon, k, n], and the profile's residuals, [horizon, n]; zero where nothing was observed."""
    ahead = np.arange(panel.schema.horizon)
    regressors, residuals = [], []
    for part in np.array_split(np.arange(len(series)), math.ceil(len(series) / 256)):
        stats = summarise(panel, series[part], origins[part])
        # A window after a flat stretch has a tiny scale, and would otherwise decide the weights alone.
        scale = np.maximum(stats.output_scale, np.abs(stats.regressors).mean(axis=(1, 2))[:, None])
        scale = np.where(scale > 0, scale, np.inf)
        actual = observe(panel, series[part], origins[part, None] + ahead, ends[series[part]])
        residuals.append(np.nan_to_num((actual - stats.seasonal(ahead)) / scale))
        regressors.append(stats.regressors * (~np.isnan(actual) / scale)[..., None])
    return np.concatenate(regressors).transpose(1, 2, 0).copy(), np.concatenate(residuals).T.copy()
