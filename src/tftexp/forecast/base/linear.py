"""The linear forecast, which networks and trees correct by default.

The history is freed of the known covariates' effects and of outliers, and summarised. A weighted sum of simple
forecasts corrects its seasonal profile, and the effects of the covariates over the horizon are put back.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from tftexp.forecast.base.contract import Base, Lookback, Summary
from tftexp.forecast.base.effects import EffectRules, Effects
from tftexp.forecast.base.history import History, read_history
from tftexp.forecast.base.long_cycle import LongCycle
from tftexp.forecast.base.month import Month
from tftexp.forecast.base.outliers import Outliers
from tftexp.forecast.base.profile import WindowStats, fill_seasons
from tftexp.forecast.base.regression import Regression
from tftexp.forecast.base.regressors import Regressors
from tftexp.forecast.data.panel import observe
from tftexp.forecast.stage import STATE
from tftexp.forecast.windows.cycles import clock_offsets

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass(frozen=True)
class Learnt:
    weights: list[list[float]]
    """[horizon, regressor]"""
    effects: Effects | None
    usual_season: list[float]
    """By place in the season, as multiples of the level: what a series is assumed to do until it shows otherwise."""
    usual_noise: float
    """Likewise, the change over one season as a share of the level. 0 if the series have no meaningful level."""
    long_cycle: bool
    """Whether training was long enough to show the long cycle. If not, its likely deviation is added to the forecast
    as an offset, out of sight of the models that would otherwise meet an input that they have never seen."""

    @property
    def kind(self) -> str:
        """How the known covariates act: `multiplicative`, `additive` or `none`."""
        if self.effects is None or not any(covariate.curves for covariate in self.effects.covariates):
            return "none"
        return "multiplicative" if self.effects.multiplicative else "additive"


@dataclass(frozen=True)
class Outline:
    """What validation saw. A refit learns more of the same things, and no new kind of thing."""

    covariates: list[str]
    """Those that have an effect."""
    long_cycle: bool


@dataclass
class Linear(Base):
    """The model corrects a linear forecast, which is fitted to all series. `model.effects` says how covariates act."""

    name: ClassVar[str] = "linear"
    title: ClassVar[str] = "linear forecast"
    prior_changes: int = 3
    """In a window's scale, the noise of all series together counts as much as this many of its own changes."""
    short_history: float = 1.5
    """The scale of a window with n observations is widened by the root of 1 plus this over n."""
    median_seasons: int = 5
    """One of the simple forecasts is the median of this many seasons."""
    median_steps: int = 13
    """Without a season, it is the median of this many steps."""
    by_kind: bool = True
    """Whether the weights differ between series that wander, series that scatter and series that are often zero."""
    outliers: Outliers = field(default_factory=Outliers)
    """One-off values, which the forecast must not repeat."""
    regressors: Regressors = field(default_factory=Regressors)
    """The simple forecasts that are weighted."""
    long_cycle: LongCycle = field(default_factory=LongCycle)
    """What happened at the same point of earlier years, or in sub-daily data of earlier weeks."""
    month: Month = field(default_factory=Month)
    """What a daily series does on a fixed day of the month."""
    effects: EffectRules = field(default_factory=EffectRules)
    """What the known covariates do to the target."""
    regression: Regression = field(default_factory=Regression)
    """The fit of the weights."""
    kind: str = field(default="auto", metadata=STATE)
    """The value of `model.effects`."""
    outline: Outline | None = field(default=None, metadata=STATE)
    learnt: Learnt | None = field(default=None, metadata=STATE)

    def for_fit(self, effects: str | None = None) -> Self:
        if effects is not None:
            return replace(self, kind=effects, outline=None, learnt=None)
        return replace(self, kind=self.learnt.kind if self.learnt else self.kind, learnt=None)

    def fitted_to(self, panel: Panel, ends: np.ndarray) -> Linear:
        from tftexp.forecast.base.linear_fit import fit_linear  # A served model does without what it imports.

        return fit_linear(self, panel, ends)

    def shown_inputs(self) -> set[str]:
        learnt = self.learnt
        shown = {"base": True, "effect": learnt and learnt.kind != "none", "long_cycle": learnt and learnt.long_cycle}
        return {name for name, is_shown in shown.items() if is_shown}

    def summarise(self, windows: Lookback, length: int) -> Summary:
        assert self.learnt is not None
        panel, series, origins, known_ends, firsts = windows
        cycles, horizon, learnt = self.cycles.of(panel.schema), panel.schema.horizon, self.learnt
        recent = max(cycles.reference, 2 * cycles.short, 8)
        read = partial(read_history, panel, effects=learnt.effects, rules=self.effects, recent=recent)
        history = read(series, origins, max(length, cycles.history), firsts=firsts, known_ends=known_ends)
        values = history.by_clock()
        raw = values[:, -cycles.span :].copy()
        for row in np.flatnonzero(np.isnan(raw[:, -(cycles.span // 2) :]).all(axis=1)):
            raw[row] = self._before_gap(panel, series[[row]], origins[[row]], firsts[[row]], values[row], read)
        raw = self.outliers.removed(raw, cycles.short)
        observations = (~np.isnan(raw)).sum(axis=1, keepdims=True)
        stats = self._statistics(windows, raw, observations)

        scale, expected = stats.output_scale, stats.seasonal(np.arange(horizon))
        long_cycle = unlearnt = np.zeros_like(expected)
        step_scale = np.broadcast_to(scale, expected.shape)
        if cycles.long:
            rules, earlier = self.long_cycle, values
            if cycles.skipped:
                steps = origins[:, None] + cycles.offsets(horizon)
                earlier = observe(panel, series, np.where(steps >= firsts[:, None], steps, -1), origins)
            found = rules.regressors(earlier, cycles, expected, scale, rules.is_yearly(panel, series, origins))
            step_scale = np.hypot(scale, rules.deviation_share * found["clear deviation"])
            if learnt.long_cycle:
                stats.regressors.update(found)
                long_cycle = found["mean deviation"]
            else:
                unlearnt = found["likely deviation"] + rules.reference_share * found["reference profile"]

        if self.month.months and panel.schema.freq == "D":
            unlearnt = unlearnt + self.month.deviation(windows, values, scale)

        def by_clock(part: np.ndarray) -> np.ndarray:
            if history.clock is None:
                return part
            places = np.arange(horizon) + history.clock[:, -horizon:]
            places = np.where((places >= horizon) & (places >= cycles.short), places - cycles.short, places)
            return part[np.arange(len(places))[:, None], places.clip(0, horizon - 1)]

        expected, regressors = by_clock(expected), by_clock(stats.stacked_regressors())
        weighted = self.design(stats, regressors) * np.array(learnt.weights) if learnt.weights else 0 * regressors
        return Summary(
            history,
            stats,
            expected,
            adjusted=expected + weighted.sum(axis=-1),
            regressors=regressors,
            long_cycle=by_clock(long_cycle),
            step_scale=by_clock(step_scale),
            observations=observations,
            offset=history.offset[:, -horizon:] + history.factor[:, -horizon:] * by_clock(unlearnt),
            centre=stats.level,
            input_scale=stats.input_scale,
        )

    def design(self, stats: WindowStats, regressors: np.ndarray) -> np.ndarray:
        """What the weights multiply: the regressors, and then the same times the window's persistence."""
        if not self.by_kind:
            return regressors
        return np.concatenate([regressors, (2 * stats.persistence - 1)[..., None] * regressors], -1)

    def _statistics(self, windows: Lookback, raw: np.ndarray, count: np.ndarray) -> WindowStats:
        """With every regressor but those of the long cycle. `count` is each window's observations."""
        assert self.learnt is not None
        panel, series, origins, *_ = windows
        season, ahead = self.season_of(panel.schema), np.arange(panel.schema.horizon)
        clock = clock_offsets(panel, series, origins[:, None])
        phases = (panel.starts[series] + origins)[:, None] + np.arange(season) + (0 if clock is None else clock)
        by_season = fill_seasons(raw.reshape(len(raw), -1, season), np.take(self.learnt.usual_season, phases % season))
        stats = self.profile.statistics(raw, by_season, partial(self._change, self.learnt.usual_noise))

        latest = by_season[:, -(self.median_seasons if season > 1 else self.median_steps) :]
        regressors = self.regressors.of(stats, len(ahead)) | {
            "last residual": by_season[:, -1, -1:] - stats.seasonal_profile[:, -1:],
            "median season": np.median(latest, axis=1)[:, ahead % season] - stats.seasonal(ahead),
        }
        if self.by_kind:  # It is 0 unless a series has zeros, so its weight is that of sparse series alone.
            actual = observe(panel, series, origins[:, None] + np.arange(-raw.shape[1], 0), origins)
            zeros = ((actual == 0) & ~np.isnan(raw)).sum(axis=1, keepdims=True) / count
            regressors["sparse median"] = (
                zeros * (np.median(by_season, axis=1) - stats.seasonal_profile)[:, ahead % season]
            )
        # The weights were fitted to full histories. With less than two seasons, the profile is the better guess.
        trust = np.minimum(count / (2 * season), 1) ** 2
        widened = replace(stats, output_scale=stats.output_scale * np.sqrt(1 + self.short_history / count))
        scale = self._least_scale(windows, widened)
        return replace(
            stats,
            output_scale=scale,
            input_scale=np.maximum(stats.input_scale, scale / 2),
            regressors={name: trust * values for name, values in regressors.items()},
        )

    def _change(self, usual_noise: float, changes: np.ndarray, level: np.ndarray, assumed: np.ndarray) -> np.ndarray:
        """The mean of a window's changes over one season. With few of them, it leans on what other series show."""
        count, total = (~np.isnan(changes)).sum(axis=1, keepdims=True), np.nansum(changes, axis=1, keepdims=True)
        prior = usual_noise * np.abs(level) if usual_noise else assumed
        weight = self.prior_changes * np.maximum(1 - count / (4 * self.prior_changes), 0)
        return (total + weight * prior) / (count + weight)

    def _before_gap(
        self,
        panel: Panel,
        series: np.ndarray,
        origin: np.ndarray,
        first: np.ndarray,
        values: np.ndarray,
        read: Callable[..., History],
    ) -> np.ndarray:
        """For one window after a long gap or closure: the whole seasons that end with its last observation."""
        cycles = self.cycles.of(panel.schema)
        if np.isnan(values).all():
            ends = origin + panel.schema.horizon
            values = read(series, origin, origin[0] + cycles.span, firsts=first, known_ends=ends).adjusted[0]
        seen = np.flatnonzero(~np.isnan(values))
        if not len(seen):
            return np.append(np.full(cycles.span - 1, np.nan), 0.0)
        end = len(values) - (len(values) - 1 - seen[-1]) // cycles.short * cycles.short
        return np.pad(values[:end], (cycles.span, 0), constant_values=np.nan)[-cycles.span :]
