"""Choose how the known covariates act, and whether they do, on a later period than their effects were fitted to.

Series share their dates, so an effect that rests on a few dates looks sure however little it proves. It shows its worth
only in a forecast of dates that it has not seen.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tftexp.forecast.base.contract import Lookback
from tftexp.forecast.base.effects import EFFECTS, Effects
from tftexp.forecast.base.effects_fit import fit_effects
from tftexp.forecast.base.linear import Learnt, Linear
from tftexp.forecast.base.profile import nan_mean
from tftexp.forecast.data.panel import observe
from tftexp.forecast.windows.sampling import evenly


def choose_kind(base: Linear, windows: Lookback, ends: np.ndarray) -> str:
    """The windows are a sample of those before `ends[series]`."""
    panel, series, origins, *_ = windows
    rules, season, points = base.effects, base.season_of(panel.schema), panel.starts[series] + origins
    cutoff = int(np.quantile(points, 1 - rules.checked_share))
    later = np.flatnonzero(points >= cutoff)
    later = later[evenly(len(later), rules.checked_windows)]
    series, origins, earlier_ends = series[later], origins[later], np.clip(cutoff - panel.starts, 0, ends)
    ahead = np.arange(panel.schema.horizon)
    actual = observe(panel, series, origins[:, None] + ahead, ends[series])
    kinds = EFFECTS[2 if (actual < 0).any() else 1 : -1]
    fitted = {kind: fit_effects(panel, earlier_ends, season, kind, rules) for kind in kinds}
    acting = {kind: effects for kind, effects in fitted.items() if effects and effects.names(panel.schema)}
    if not acting:
        return kinds[0]

    def errors(effects: Effects) -> np.ndarray:
        """Of each window, with the weights that the linear forecast has before it is fitted."""
        model, theta = (
            replace(base, learnt=Learnt([], effects, [1.0] * season, 0.0, False)),
            base.regression.theta_prior,
        )
        summaries = model.summaries(windows.take(later))
        parts = [summary.base + summary.factor * theta * summary.regressors[..., 0] for summary in summaries]
        return np.nan_to_num(nan_mean(np.abs(np.concatenate(parts) - actual), axis=1))

    by_kind = {kind: errors(effects) for kind, effects in acting.items()}
    some = next(iter(acting.values()))
    by_kind["none"] = (1 + rules.harm) * errors(some.without(panel.schema, some.names(panel.schema)))
    # Each series counts alike, on one scale for all kinds.
    sizes = np.bincount(series, sum(by_kind.values()))[series] / np.bincount(series)[series]
    return min(by_kind, key=lambda kind: (by_kind[kind] / np.where(sizes > 0, sizes, np.inf)).sum())
