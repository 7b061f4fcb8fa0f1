"""Fit the linear forecast to the training split: the covariates' effects, the usual season, and the weights."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from tftexp.forecast.base.contract import Lookback, Summary
from tftexp.forecast.base.effects_check import choose_kind
from tftexp.forecast.base.effects_fit import fit_effects
from tftexp.forecast.base.linear import Learnt, Linear, Outline
from tftexp.forecast.base.profile import observe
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
    with threadpool_limits(1):  # The same bits with any number of cores.
        if base.outline is None:
            kind, ignored = choose_kind(base, panel, series, origins, ends) if base.kind == "auto" else base.kind, []
            shows_cycle = bool(0 < cycles.long < base.long_cycle.learnt_share * np.median(ends))
        else:
            kind, shows_cycle = base.kind, base.outline.long_cycle
            known = (*panel.schema.known_real, *panel.schema.known_cat)
            ignored = [name for name in known if name not in base.outline.covariates]
        effects = fit_effects(panel, ends, cycles.short, kind, base.effects, ignored)
        learnt = _fit(base, Learnt([], effects, [1.0] * cycles.short, 0.0, shows_cycle), panel, rows, draws, ends)
    return replace(base, learnt=learnt, outline=Outline(effects.names(panel.schema) if effects else [], shows_cycle))


def _fit(base: Linear, learnt: Learnt, panel: Panel, rows: np.ndarray, draws: np.ndarray, ends: np.ndarray) -> Learnt:
    """To the windows at these rows, each of which counts `draws` times."""
    series, origins = locate(panel, rows)
    actual = observe(panel, series, origins[:, None] + np.arange(panel.schema.horizon), ends[series])

    def summarise(part: slice | np.ndarray) -> Summary:
        return replace(base, learnt=learnt).summarise(Lookback.whole(panel, series[part], origins[part], ends), 0)

    some = slice(None, None, math.ceil(len(rows) / _SEASON_WINDOWS))
    learnt = _with_usual_season(learnt, summarise(some), panel, series[some], origins[some])
    parts = []
    for part in np.array_split(np.arange(len(series)), math.ceil(len(series) / _WINDOWS_PER_BATCH)):
        summary = summarise(part)
        # A window after a flat stretch has a tiny scale, and would otherwise decide the weights alone.
        scale = np.maximum(summary.stats.output_scale, np.abs(summary.regressors).mean(axis=(1, 2))[:, None])
        design = base.design(summary.stats, summary.regressors)
        parts.append((design * summary.factor[..., None], summary.base, scale * np.sqrt(summary.factor)))
    regressors, profile, scale = map(np.concatenate, zip(*parts, strict=True))
    scale, horizon = np.where((scale > 0) & ~np.isnan(actual), scale, np.inf), panel.schema.horizon
    names = list(summary.stats.regressors)
    weights = base.regression.weights(
        [*names, *(f"persistent {name}" for name in names if base.by_kind)],
        (regressors / scale[..., None]).transpose(1, 2, 0).copy(),
        np.nan_to_num((actual - profile) / scale).T,
        counts=draws * np.exp(base.regression.recency * origins / ends[series]),
        independent=min(draws.sum(), max(1.0, 4 * ends.sum() / (horizon + 3))),
        periods=max(1.0, np.ptp(panel.starts[series] + origins) / horizon),
    )
    return replace(learnt, weights=weights.tolist())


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
