"""The linear forecast of input recipe 1, which reads the target as it is. Version 0.1.0's models and sweeps need it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.base.history import History
from tftexp.forecast.base.linear import LinearForecast, Summary
from tftexp.forecast.base.profile import WindowStats, fill_seasons, observe, summarise_values
from tftexp.forecast.windows.cycles import Cycles, long_cycle, span
from tftexp.forecast.windows.sampling import WindowSampler, locate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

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


@dataclass(frozen=True)
class PlainBaseline(LinearForecast):
    def summarise(
        self,
        panel: Panel,
        series: np.ndarray,
        origins: np.ndarray,
        known_ends: np.ndarray | None = None,
        firsts: np.ndarray | None = None,
        length: int = 0,
    ) -> Summary:
        stats, shape = _summarise(panel, series, origins), (len(series), panel.schema.horizon)
        length = max(length, Cycles.of(panel.schema).history)
        steps = origins[:, None] + np.arange(-length, 0)
        whole = (len(series), length + shape[1])
        return Summary(
            History(observe(panel, series, steps, origins), np.ones(whole), np.zeros(whole), None),
            stats,
            stats.seasonal(np.arange(shape[1])),
            stats.stacked_regressors(),
            np.zeros(shape),
            np.broadcast_to(stats.output_scale, shape),
            np.full((len(series), 1), length),
            np.zeros(shape),
        )


def _summarise(panel: Panel, series: np.ndarray, origins: np.ndarray) -> WindowStats:
    season, horizon = panel.schema.season, panel.schema.horizon
    raw = observe(panel, series, origins[:, None] + np.arange(-span(season, horizon), 0), origins)
    for row in np.flatnonzero(np.isnan(raw).all(axis=1)):
        earlier = panel.history(series[row])[: origins[row]]
        earlier = earlier[~np.isnan(earlier)]
        raw[row, -1] = earlier[-1] if len(earlier) else 0.0
    stats = summarise_values(raw, fill_seasons(raw.reshape(len(raw), -1, season)), horizon)
    if cycle := long_cycle(panel.schema.timeline.days, season):
        ahead = np.arange(horizon)
        before = observe(panel, series, origins[:, None] - cycle + np.arange(-season, 0), origins)
        after = observe(panel, series, origins[:, None] + ahead % cycle - cycle, origins)
        stats.regressors["last long cycle"] = np.nan_to_num(after - stats.seasonal(ahead))
        stats.regressors["change in the last long cycle"] = np.nan_to_num(after - before[:, ahead % season])
    return stats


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
        stats = _summarise(panel, series[part], origins[part])
        stacked = stats.stacked_regressors()
        # A window after a flat stretch has a tiny scale, and would otherwise decide the weights alone.
        scale = np.maximum(stats.output_scale, np.abs(stacked).mean(axis=(1, 2))[:, None])
        scale = np.where(scale > 0, scale, np.inf)
        actual = observe(panel, series[part], origins[part, None] + ahead, ends[series[part]])
        residuals.append(np.nan_to_num((actual - stats.seasonal(ahead)) / scale))
        regressors.append(stacked * (~np.isnan(actual) / scale)[..., None])
    return np.concatenate(regressors).transpose(1, 2, 0).copy(), np.concatenate(residuals).T.copy()
