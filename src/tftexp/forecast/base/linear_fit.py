"""Fit the linear forecast to the training split.

This is what adapts one recipe to the data: a random walk gets its last value, a seasonal series its profile, and a
mostly zero one its median.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from tftexp.forecast.base.effects import EFFECTS
from tftexp.forecast.base.effects_fit import fit_effects
from tftexp.forecast.base.linear import Baseline
from tftexp.forecast.base.profile import nan_mean, observe
from tftexp.forecast.windows.cycles import Cycles, clock_offsets
from tftexp.forecast.windows.sampling import WindowSampler, locate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_POINTS, _WINDOW_RANGE = 100_000, (1024, 6144)
"""The fit reads about this many points, within these numbers of windows."""
_SEASON_WINDOWS = 512
_RECENCY = 2.0
"""A series' last window has e to this power times the weight of its first."""
_RIDGE, _GROWTH_RIDGE = 12, 3
"""The strength of the prior, in independent windows; for the growth that all series share, in independent periods."""
_PRIOR = {"Theta forecast": 0.5, "likely deviation": 1.0}
"""The prior weight of every other regressor is 0."""
_POOLING = 0.15
"""Each step of the horizon borrows from its neighbours, as far as this share of its distance from the origin."""
_LEARNT_CYCLE = 0.7
"""The long cycle's weights are fitted if it is at most this share of a typical series."""
_ITERATIONS, _MIN_RESIDUAL = 8, 0.025
"""Of iteratively reweighted least squares, which divides by each residual."""


def fit_baseline(panel: Panel, ends: np.ndarray, effects: str = "auto") -> Baseline:
    """Fit on the steps of each series before `ends[series]`. `effects` is one of `EFFECTS`."""
    # The seed is fixed, so that all trials correct the same linear forecast.
    count = int(np.clip(_POINTS // panel.schema.horizon, *_WINDOW_RANGE))
    rows, draws = np.unique(WindowSampler(panel, ends, count, seed=0).draw(), return_counts=True)
    series, origins = locate(panel, rows)
    actual = observe(panel, series, origins[:, None] + np.arange(panel.schema.horizon), ends[series])
    kinds = [effects] if effects != "auto" else list(EFFECTS[2 if (actual < 0).any() else 1 :])
    learnt = bool(0 < Cycles.of(panel.schema).long < _LEARNT_CYCLE * np.median(ends))
    with threadpool_limits(1):  # The same bits with any number of cores.
        choices = {repr(found := fit_effects(panel, ends, kind)): found for kind in kinds}.values()
        fits = [_fit(Baseline([], one, [], 0.0, learnt), panel, rows, draws, ends, actual) for one in choices]
    # Each window counts on one scale for both kinds of effect.
    errors = np.array([nan_mean(np.abs(forecast - actual), axis=1) for _, forecast in fits])
    sizes = np.bincount(series, np.nan_to_num(errors.sum(axis=0)))[series] / np.bincount(series)[series]
    return fits[np.nansum(draws * errors / np.where(sizes > 0, sizes, np.inf), axis=1).argmin()][0]


def _fit(
    baseline: Baseline, panel: Panel, rows: np.ndarray, draws: np.ndarray, ends: np.ndarray, actual: np.ndarray
) -> tuple[Baseline, np.ndarray]:
    """The fitted baseline, and its forecast of the windows at these rows, each of which counts `draws` times."""
    series, origins = locate(panel, rows)
    some = slice(None, None, math.ceil(len(rows) / _SEASON_WINDOWS))
    baseline = _with_usual_season(baseline, panel, series[some], origins[some], ends)
    parts = []
    for part in np.array_split(np.arange(len(series)), math.ceil(len(series) / 128)):
        summary = baseline.summarise(panel, series[part], origins[part], ends[series[part]])
        regressors, factor = summary.regressors * summary.factor[..., None], summary.factor
        # A window after a flat stretch has a tiny scale, and would otherwise decide the weights alone.
        scale = np.maximum(summary.stats.output_scale, np.abs(summary.regressors).mean(axis=(1, 2))[:, None])
        parts.append((regressors, factor * summary.expected + summary.offset, scale * np.sqrt(factor)))
    regressors, profile, scale = map(np.concatenate, zip(*parts, strict=True))
    scale = np.where((scale > 0) & ~np.isnan(actual), scale, np.inf)

    # Overlapping windows repeat the same evidence, so the prior is weighed against the number of independent ones.
    names, horizon = list(summary.stats.regressors), panel.schema.horizon
    independent = min(draws.sum(), max(1.0, 4 * ends.sum() / (horizon + 3)))
    periods = max(1.0, np.ptp(panel.starts[series] + origins) / horizon)
    ridge = [_RIDGE / independent + _GROWTH_RIDGE / periods**2 * name.endswith("growth") for name in names]
    recency = draws * np.exp(_RECENCY * origins / ends[series])
    weights = _least_absolute_error(
        (regressors / scale[..., None]).transpose(1, 2, 0).copy(),
        np.nan_to_num((actual - profile) / scale).T,
        recency / recency.sum(),
        np.array([_PRIOR.get(name, 0.0) for name in names]),
        np.array(ridge),
    )
    return replace(baseline, weights=weights.tolist()), profile + (regressors * weights).sum(axis=-1)


def _with_usual_season(
    baseline: Baseline, panel: Panel, series: np.ndarray, origins: np.ndarray, ends: np.ndarray
) -> Baseline:
    season = Cycles.of(panel.schema).short
    summary = replace(baseline, usual_season=[1.0] * season).summarise(panel, series, origins, ends[series])
    stats, clock = summary.stats, clock_offsets(panel, series, origins[:, None])
    positive = (stats.level > 0) & (stats.seasonal_profile.min(axis=1, keepdims=True) >= 0)
    if positive.mean() < 0.5:
        return replace(baseline, usual_season=[1.0] * season)
    places = np.arange(season) - (panel.starts[series] + origins)[:, None] - (0 if clock is None else clock)
    level = np.where(positive, stats.level, np.nan)
    shape = np.nanmean(np.take_along_axis(stats.seasonal_profile, places % season, axis=1) / level, axis=0)
    noise = float(np.nanmedian(stats.output_scale / level)) / 2
    return replace(baseline, usual_season=np.maximum(shape, 0.1).tolist(), usual_noise=noise)


def _least_absolute_error(
    x: np.ndarray, y: np.ndarray, sample_weight: np.ndarray, prior: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    """Weights [horizon, k] for the regressors `x[horizon, k, n]` and the targets `y[horizon, n]`."""
    steps = np.log(np.arange(1, len(x) + 1))
    pooling = np.exp(-0.5 * ((steps[:, None] - steps) / _POOLING) ** 2)
    pooling /= pooling.sum(axis=1, keepdims=True)
    weights = np.tile(prior, (len(x), 1))
    for _ in range(_ITERATIONS):
        error = np.abs(y - (weights[:, None] @ x)[:, 0])
        weighted = x * (sample_weight / np.maximum(error, _MIN_RESIDUAL))[:, None]
        normal = np.tensordot(pooling, weighted @ x.transpose(0, 2, 1), 1) + np.diag(ridge)
        moments = np.tensordot(pooling, weighted @ y[..., None], 1) + (ridge * prior)[:, None]
        weights = np.linalg.solve(normal, moments)[..., 0]
    return weights
