"""Fit the linear forecast to the training split: the covariates' effects, the usual season, and the weights."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from tftexp.forecast.base.contract import Lookback, Summary
from tftexp.forecast.base.effects import EFFECTS
from tftexp.forecast.base.effects_fit import fit_effects
from tftexp.forecast.base.linear import Learnt, Linear
from tftexp.forecast.base.profile import nan_mean, observe
from tftexp.forecast.windows.cycles import clock_offsets
from tftexp.forecast.windows.sampling import WindowSampler, locate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_SEASON_WINDOWS, _WINDOWS_PER_BATCH = 512, 128


def fit_linear(base: Linear, panel: Panel, ends: np.ndarray) -> Linear:
    """Fit on the steps of each series before `ends[series]`."""
    cycles, horizon = base.cycles.of(panel.schema), panel.schema.horizon
    # The seed is fixed, so that all trials correct the same linear forecast.
    sampler = WindowSampler(panel, ends, base.regression.window_count(horizon), seed=0)
    rows, draws = np.unique(sampler.draw(), return_counts=True)
    series, origins = locate(panel, rows)
    actual = observe(panel, series, origins[:, None] + np.arange(horizon), ends[series])
    kinds = [base.kind] if base.kind != "auto" else list(EFFECTS[2 if (actual < 0).any() else 1 :])
    shows_cycle = bool(0 < cycles.long < base.long_cycle.learnt_share * np.median(ends))
    with threadpool_limits(1):  # The same bits with any number of cores.
        effects = [fit_effects(panel, ends, cycles.short, kind, base.effects) for kind in kinds]
        distinct = {repr(one): one for one in effects}.values()
        starts = [Learnt([], one, [1.0] * cycles.short, 0.0, shows_cycle) for one in distinct]
        fits = [_fit(base, start, panel, rows, draws, ends, actual) for start in starts]
    # Each window counts on one scale for both kinds of effect.
    errors = np.array([nan_mean(np.abs(forecast - actual), axis=1) for _, forecast in fits])
    sizes = np.bincount(series, np.nan_to_num(errors.sum(axis=0)))[series] / np.bincount(series)[series]
    best = np.nansum(draws * errors / np.where(sizes > 0, sizes, np.inf), axis=1).argmin()
    return replace(base, learnt=fits[best][0])


def _fit(
    base: Linear,
    learnt: Learnt,
    panel: Panel,
    rows: np.ndarray,
    draws: np.ndarray,
    ends: np.ndarray,
    actual: np.ndarray,
) -> tuple[Learnt, np.ndarray]:
    """Also its forecast of the windows at these rows, each of which counts `draws` times."""
    series, origins = locate(panel, rows)

    def summarise(part: slice | np.ndarray) -> Summary:
        return replace(base, learnt=learnt).summarise(Lookback.whole(panel, series[part], origins[part], ends), 0)

    some = slice(None, None, math.ceil(len(rows) / _SEASON_WINDOWS))
    learnt = _with_usual_season(learnt, summarise(some), panel, series[some], origins[some])
    parts = []
    for part in np.array_split(np.arange(len(series)), math.ceil(len(series) / _WINDOWS_PER_BATCH)):
        summary = summarise(part)
        # A window after a flat stretch has a tiny scale, and would otherwise decide the weights alone.
        scale = np.maximum(summary.stats.output_scale, np.abs(summary.regressors).mean(axis=(1, 2))[:, None])
        parts.append((summary.regressors * summary.factor[..., None], summary.base, scale * np.sqrt(summary.factor)))
    regressors, profile, scale = map(np.concatenate, zip(*parts, strict=True))
    scale, horizon = np.where((scale > 0) & ~np.isnan(actual), scale, np.inf), panel.schema.horizon
    weights = base.regression.weights(
        list(summary.stats.regressors),
        (regressors / scale[..., None]).transpose(1, 2, 0).copy(),
        np.nan_to_num((actual - profile) / scale).T,
        counts=draws * np.exp(base.regression.recency * origins / ends[series]),
        independent=min(draws.sum(), max(1.0, 4 * ends.sum() / (horizon + 3))),
        periods=max(1.0, np.ptp(panel.starts[series] + origins) / horizon),
    )
    return replace(learnt, weights=weights.tolist()), profile + (regressors * weights).sum(axis=-1)


def _with_usual_season(
    learnt: Learnt, summary: Summary, panel: Panel, series: np.ndarray, origins: np.ndarray
) -> Learnt:
    stats, clock, season = summary.stats, clock_offsets(panel, series, origins[:, None]), len(learnt.usual_season)
    positive = (stats.level > 0) & (stats.seasonal_profile.min(axis=1, keepdims=True) >= 0)
    if positive.mean() < 0.5:
        return learnt
    places = np.arange(season) - (panel.starts[series] + origins)[:, None] - (0 if clock is None else clock)
    level = np.where(positive, stats.level, np.nan)
    shape = np.nanmean(np.take_along_axis(stats.seasonal_profile, places % season, axis=1) / level, axis=0)
    noise = float(np.nanmedian(stats.output_scale / level)) / 2
    return replace(learnt, usual_season=np.maximum(shape, 0.1).tolist(), usual_noise=noise)
