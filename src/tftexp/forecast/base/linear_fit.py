"""Fit the linear forecast to the training split: the covariates' effects, the usual season, and the weights."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from tftexp.forecast.base.contract import Lookback
from tftexp.forecast.base.effects_check import choose_kind
from tftexp.forecast.base.effects_fit import fit_effects
from tftexp.forecast.base.linear import Learnt, Linear, Outline
from tftexp.forecast.windows.cycles import clock_offsets

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_SEASON_WINDOWS = 512


def fit_linear(base: Linear, panel: Panel, ends: np.ndarray) -> Linear:
    """Fit on the steps of each series before `ends[series]`."""
    cycles, (windows, draws) = base.cycles.of(panel.schema), base.regression.draw(panel, ends)
    with threadpool_limits(1):  # The same bits with any number of cores.
        if base.outline is None:
            kind, ignored = choose_kind(base, windows, ends) if base.kind == "auto" else base.kind, []
            shows_cycle = bool(0 < cycles.long + cycles.skipped < base.long_cycle.learnt_share * np.median(ends))
        else:
            kind, shows_cycle = base.kind, base.outline.long_cycle
            known = (*panel.schema.known_real, *panel.schema.known_cat)
            ignored = [name for name in known if name not in base.outline.covariates]
        effects = fit_effects(panel, ends, cycles.short, kind, base.effects, ignored)
        base = replace(base, learnt=Learnt([], effects, [1.0] * cycles.short, 0.0, shows_cycle))
        learnt = _with_usual_season(base, windows.take(slice(None, None, math.ceil(len(draws) / _SEASON_WINDOWS))))
        weights = base.regression.fit(
            windows, draws, ends, replace(base, learnt=learnt).summaries(windows), base.design
        )
    outline = Outline(effects.names(panel.schema) if effects else [], shows_cycle)
    return replace(base, learnt=replace(learnt, weights=weights), outline=outline)


def _with_usual_season(base: Linear, windows: Lookback) -> Learnt:
    assert base.learnt is not None
    (panel, series, origins, *_), season = windows, len(base.learnt.usual_season)
    statistics = (summary.stats for summary in base.summaries(windows))
    parts = [(stats.level, stats.seasonal_profile, stats.output_scale) for stats in statistics]
    level, profile, scale = map(np.concatenate, zip(*parts, strict=True))
    positive = (level > 0) & (profile.min(axis=1, keepdims=True) >= 0)
    if positive.mean() < 0.5:
        return base.learnt
    clock, level = clock_offsets(panel, series, origins[:, None]), np.where(positive, level, np.nan)
    places = np.arange(season) - (panel.starts[series] + origins)[:, None] - (0 if clock is None else clock)
    shape = np.nanmean(np.take_along_axis(profile, places % season, axis=1) / level, axis=0)
    noise = float(np.nanmedian(scale / level)) / 2
    return replace(base.learnt, usual_season=np.maximum(shape, 0.1).tolist(), usual_noise=noise)
