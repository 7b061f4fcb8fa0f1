"""The linear forecast, which networks and trees correct, with the statistics of each window that they read.

The history is freed of the known covariates' effects and of outliers, and summarised. A weighted sum of the summary's
regressors forecasts it, and the effects of the covariates over the horizon are put back.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.base.effects import Effects
from tftexp.forecast.base.history import History, read_history
from tftexp.forecast.base.long_cycle import at_year_end, long_cycle_regressors
from tftexp.forecast.base.outliers import without_outliers
from tftexp.forecast.base.profile import WindowStats, fill_seasons, summarise_values
from tftexp.forecast.windows.cycles import Cycles, clock_offsets

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_PRIOR_CHANGES = 3
"""The noise of all series together counts as much as this many of a window's own changes."""
_SHORT_HISTORY = 1.5
"""The scale of a window with n observations is widened by the root of 1 plus this over n."""
_DEVIATION_SHARE = 0.3
"""The share of a clear deviation in the long cycle that is added to the scale of its step."""
_REFERENCE_SHARE = 0.5
"""An unlearnt deviation is measured from a plain recent profile, so the forecast moves this far towards that."""
_FLAT_SHARE = 0.1
"""After a flat stretch, the scale is this share of the mean change in all the earlier history."""


@dataclass(frozen=True)
class Summary:
    """Of n windows. All before `offset`, and `history.adjusted`, are free of the covariates' effects."""

    history: History
    stats: WindowStats
    expected: np.ndarray
    """[n, horizon]: the seasonal profile."""
    regressors: np.ndarray
    """[n, horizon, k]"""
    long_cycle: np.ndarray
    """[n, horizon]: the mean deviation at the same point of earlier long cycles."""
    step_scale: np.ndarray
    """[n, horizon]"""
    observations: np.ndarray
    """[n, 1]: how many steps the statistics rest on."""
    offset: np.ndarray
    """[n, horizon]: the forecast is `factor` times one of the adjusted target, plus this."""

    @property
    def factor(self) -> np.ndarray:
        return self.history.factor[:, -self.expected.shape[1] :]

    @property
    def scale(self) -> np.ndarray:
        """[n, horizon]: the typical error in the target's units. Zero where the forecast is certain."""
        return self.factor * self.step_scale


@dataclass(frozen=True)
class LinearForecast:
    weights: list[list[float]]
    """[horizon, regressor]"""

    def summarise(
        self,
        panel: Panel,
        series: np.ndarray,
        origins: np.ndarray,
        known_ends: np.ndarray | None = None,
        firsts: np.ndarray | None = None,
        length: int = 0,
    ) -> Summary:
        """Known covariates are read before `known_ends`, and nothing before `firsts`.

        The summary's history has at least `length` steps.
        """
        raise NotImplementedError

    @property
    def kind(self) -> str:
        """How the known covariates act: `multiplicative`, `additive` or `none`."""
        return "none"

    def adjusted_forecast(self, summary: Summary) -> np.ndarray:
        return summary.expected + (summary.regressors * np.array(self.weights)).sum(axis=-1)

    def forecast(self, summary: Summary) -> np.ndarray:
        return summary.factor * self.adjusted_forecast(summary) + summary.offset

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Baseline(LinearForecast):
    effects: Effects | None
    usual_season: list[float]
    """By place in the season, as multiples of the level: what a series is assumed to do until it shows otherwise."""
    usual_noise: float
    """Likewise, the change over one season as a share of the level. 0 if the series have no meaningful level."""
    learnt_long_cycle: bool
    """Whether training was long enough to show the long cycle. If not, its likely deviation is added to the forecast
    as an offset, out of sight of the models that would otherwise meet an input that they have never seen."""

    @property
    def kind(self) -> str:
        if self.effects is None or not any(covariate.curves for covariate in self.effects.covariates):
            return "none"
        return "multiplicative" if self.effects.multiplicative else "additive"

    def summarise(
        self,
        panel: Panel,
        series: np.ndarray,
        origins: np.ndarray,
        known_ends: np.ndarray | None = None,
        firsts: np.ndarray | None = None,
        length: int = 0,
    ) -> Summary:
        cycles, horizon = Cycles.of(panel.schema), panel.schema.horizon
        firsts = np.zeros_like(origins) if firsts is None else firsts
        known_ends = origins + horizon if known_ends is None else known_ends
        options: dict[str, Any] = {"effects": self.effects, "recent": max(cycles.reference, 2 * cycles.short, 8)}
        history = read_history(
            panel, series, origins, max(length, cycles.history), firsts=firsts, known_ends=known_ends, **options
        )
        values = history.by_clock()
        raw = values[:, -cycles.span :].copy()
        for row in np.flatnonzero(np.isnan(raw[:, -(cycles.span // 2) :]).all(axis=1)):
            raw[row] = self._before_gap(panel, series[[row]], origins[[row]], firsts[[row]], values[row], options)
        raw = without_outliers(raw, cycles.short)

        observations = (~np.isnan(raw)).sum(axis=1, keepdims=True)
        clock = clock_offsets(panel, series, origins[:, None])
        phases = (panel.starts[series] + origins)[:, None] + np.arange(cycles.short) + (0 if clock is None else clock)
        by_season = fill_seasons(
            raw.reshape(len(raw), -1, cycles.short), np.take(self.usual_season, phases % cycles.short)
        )
        stats = summarise_values(raw, by_season, horizon, self._change)
        scale = stats.output_scale * np.sqrt(1 + _SHORT_HISTORY / observations)
        for row in np.flatnonzero(np.fmax.reduce(raw, axis=1) == np.fmin.reduce(raw, axis=1)):
            earlier = panel.history(series[row])[firsts[row] : origins[row]]
            changes = np.abs(np.diff(earlier[~np.isnan(earlier)]))
            scale[row] = max(scale[row, 0], _FLAT_SHARE * changes.mean() if len(changes) else 0)
        stats = replace(stats, output_scale=scale, input_scale=np.maximum(stats.input_scale, scale / 2))

        expected = stats.seasonal(np.arange(horizon))
        stats.regressors["last residual"] = by_season[:, -1, -1:] - stats.seasonal_profile[:, -1:]
        stats.regressors["median season"] = (
            np.median(by_season[:, -5 if cycles.short > 1 else -13 :], axis=1)[:, np.arange(horizon) % cycles.short]
            - expected
        )
        # The weights were fitted to full histories. With less than two seasons, the profile is the better guess.
        trust = np.minimum(observations / (2 * cycles.short), 1) ** 2
        stats.regressors.update({name: trust * one for name, one in stats.regressors.items()})
        long_cycle = unlearnt = np.zeros_like(expected)
        step_scale = np.broadcast_to(scale, expected.shape)
        if cycles.long:
            found = long_cycle_regressors(values, cycles, expected, scale, at_year_end(panel, series, origins))
            step_scale = np.hypot(scale, _DEVIATION_SHARE * found["clear deviation"])
            if self.learnt_long_cycle:
                stats.regressors.update(found)
                long_cycle = found["mean deviation"]
            else:
                unlearnt = found["likely deviation"] + _REFERENCE_SHARE * found["reference profile"]

        def by_clock(part: np.ndarray) -> np.ndarray:
            if history.clock is None:
                return part
            places = np.arange(horizon) + history.clock[:, -horizon:]
            places = np.where((places >= horizon) & (places >= cycles.short), places - cycles.short, places)
            return part[np.arange(len(places))[:, None], places.clip(0, horizon - 1)]

        factor, regressors = history.factor[:, -horizon:], by_clock(stats.stacked_regressors())
        return Summary(
            history,
            stats,
            by_clock(expected),
            regressors,
            by_clock(long_cycle),
            by_clock(step_scale),
            observations,
            history.offset[:, -horizon:] + factor * by_clock(unlearnt),
        )

    def _change(self, changes: np.ndarray, level: np.ndarray, assumed: np.ndarray) -> np.ndarray:
        """The mean of a window's changes over one season. With few of them, it leans on what other series show."""
        count, total = (~np.isnan(changes)).sum(axis=1, keepdims=True), np.nansum(changes, axis=1, keepdims=True)
        prior = self.usual_noise * np.abs(level) if self.usual_noise else assumed
        weight = _PRIOR_CHANGES * np.maximum(1 - count / (4 * _PRIOR_CHANGES), 0)
        return (total + weight * prior) / (count + weight)

    def _before_gap(
        self,
        panel: Panel,
        series: np.ndarray,
        origin: np.ndarray,
        first: np.ndarray,
        values: np.ndarray,
        options: dict[str, Any],
    ) -> np.ndarray:
        """For one window after a long gap or closure: the whole seasons that end with its last observation."""
        cycles = Cycles.of(panel.schema)
        if np.isnan(values).all():
            ends = origin + panel.schema.horizon
            values = read_history(
                panel, series, origin, origin[0] + cycles.span, firsts=first, known_ends=ends, **options
            ).adjusted[0]
        seen = np.flatnonzero(~np.isnan(values))
        if not len(seen):
            return np.append(np.full(cycles.span - 1, np.nan), 0.0)
        end = len(values) - (len(values) - 1 - seen[-1]) // cycles.short * cycles.short
        return np.pad(values[:end], (cycles.span, 0), constant_values=np.nan)[-cycles.span :]

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Baseline:
        effects = content["effects"] and Effects.from_json(content["effects"])
        return cls(
            content["weights"], effects, content["usual_season"], content["usual_noise"], content["learnt_long_cycle"]
        )
