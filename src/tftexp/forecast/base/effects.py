"""What the known covariates do to the target, so that it can be taken out of the history and put into the forecast.

The effect is a sum of curves, each of one covariate: at the step itself, at the steps around it, or averaged over the
last steps. It multiplies the target, or is added to it. `effects_fit` fits the curves to all series together, and each
window then adjusts their strength to its own history.

All fits compare a step with the one a season before. The level and the seasonal pattern cancel in such a pair, so a
price is judged against the same product's other prices, and a cold day against other days of the same winter.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tftexp.forecast.base.closures import Closures, holds_for_window
from tftexp.forecast.base.overlaps import map_overlapping
from tftexp.forecast.base.profile import fill_gaps

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.schema import Schema


EFFECTS = ("auto", "multiplicative", "additive", "none")
"""The values of `model.effects`."""
_BATCH_VALUES = 2_000_000


@dataclass
class EffectPriors:
    """The expected size of each kind of coefficient, in units of a pair's noise."""

    slope: float = 1.0
    """Of a number's straight line."""
    knot: float = 0.5
    """Of its bends."""
    flag: float = 2.0
    """Of a flag or a category."""
    near: float = 0.2
    """A factor on those, for the steps before and after."""
    wave: float = 0.5
    """A factor on those, for the part that varies over the season."""
    weight: float = 3.0
    """These sizes count as much as this many fitted coefficients."""


@dataclass
class EffectRules:
    most_log_factor: float = 3.0
    """The largest effect that multiplies, as a logarithm."""
    strength_prior: float = 0.4
    """How far a series is expected to differ from the others, as a share of a covariate's effect."""
    slope_prior: float = 0.25
    """The same for its slope, in the series' noise for one standard deviation of the covariate."""
    memory: float = 0.35
    """In a window's own fit, a pair's weight falls by a factor of e over this share of its history."""
    points: int = 100_000
    """The shared fit reads about this many steps."""
    stretch: int = 16
    """It reads them in stretches of this many seasons."""
    knots: int = 7
    """Of a number's curve."""
    few_values: int = 8
    """A number with at most this many values gets a knot at each, and effects on the steps around it."""
    most_categories: int = 200
    """A covariate with more categories gets no effect."""
    most_covariates: int = 16
    """Only so many keep their effect, the largest first, since each is adjusted to every window. Models read all."""
    unit_lag: int = 13
    """A covariate's unit is its change over a season or this many steps, so that a slow trend is not magnified."""
    averages: bool = True
    """Whether a number in sub-daily data also acts through its mean over the last hours and the last day."""
    day_of_month: bool = False
    """Whether all series share an effect of the day of the month. It blurs what each does on its own days."""
    checked_share: float = 0.3
    """With `model.effects=auto`, effects are first fitted without this last share of training, and tried on it."""
    checked_windows: int = 384
    harm: float = 0.01
    """They are dropped if they raise the error there by more than this share."""
    least_recorded: float = 0.1
    """A number gets an effect only if it was recorded at this share of the steps."""
    priors: EffectPriors = field(default_factory=EffectPriors)
    closures: Closures = field(default_factory=Closures)
    """Values at which the target is zero, such as `open=0`."""


@dataclass(frozen=True)
class Curve:
    shift: int = 0
    """It reads the covariate this many steps later."""
    average: int = 1
    """It reads the mean of this many steps."""
    wave: int = 0
    """1 or 2: its values are multiplied by the sine or the cosine of the place in the season."""
    values: list[float] = field(default_factory=list)
    """At each of the covariate's knots; for a categorical one, at each code."""
    slope: float = 0.0
    """A straight line that is added, and that goes on beyond the knots."""


class Reading(NamedTuple):
    values: np.ndarray
    """[window, step]: a covariate's scaled values, or its codes."""
    closed: np.ndarray
    """[window, step]: where it says that the target is zero."""
    complete: np.ndarray
    """[window]: whether no value had to be filled in."""


@dataclass(frozen=True)
class Covariate:
    """A column of the panel's known covariates, and its curves."""

    block: str
    column: int
    knots: list[float]
    """Of a numeric covariate, on the scale that `read` gives. Empty for a categorical one."""
    logarithmic: bool = False
    limits: tuple[float, float] = (0.0, 0.0)
    """Values are clipped to these, a little beyond those met in training."""
    centre: float = 0.0
    unit: float = 1.0
    """The typical change from one season to the next, on the scale of the logarithm if that is taken."""
    closed: list[float] = field(default_factory=list)
    """The values or codes at which the target is zero, such as those of a closed shop."""
    of_closure: bool = False
    """Whether its curves read only whether it has one of those values, as the codes 0 and 1."""
    curves: list[Curve] = field(default_factory=list)

    def name(self, schema: Schema) -> str:
        return getattr(schema, self.block)[self.column]

    @property
    def reach(self) -> int:
        """How far from a step its curves read."""
        return max((abs(curve.shift) + curve.average - 1 for curve in self.curves), default=0)

    def read(self, panel: Panel, rows: np.ndarray, inside: np.ndarray) -> Reading:
        """At `rows[window, step]`."""
        raw = getattr(panel, self.block)[:, self.column][rows]
        closed = np.isin(raw, self.closed) & inside if self.closed else np.zeros_like(inside)
        if not self.knots:
            codes = closed.astype(np.int64) if self.of_closure else np.where(inside, raw, 0)
            return Reading(codes, closed, np.asarray(inside.all(axis=1)))
        present = inside & np.isfinite(raw) & ~closed
        values, complete = raw.astype(np.float64), present.all(axis=1)
        values[~complete] = fill_gaps(values[~complete], present[~complete])
        values = values.clip(*self.limits)
        values = ((np.log(values) if self.logarithmic else values) - self.centre) / self.unit
        values[~present.any(axis=1)] = 0
        return Reading(values, closed, complete)

    def inputs(self, values: np.ndarray, known: np.ndarray) -> Iterator[tuple[Curve, np.ndarray]]:
        """Each curve with what it reads. Beyond the `known` steps, a covariate is taken to stay as it was."""
        made: dict[tuple[int, int], np.ndarray] = {(0, 1): values}
        for curve in self.curves:
            if (key := (curve.shift, curve.average)) not in made:
                made[key] = _shifted(_averaged(values, curve.average), curve.shift, known)
            yield curve, made[key]

    def effect(self, season: int, values: np.ndarray, known: np.ndarray, phases: np.ndarray) -> np.ndarray:
        total = np.zeros(values.shape)
        for curve, read in self.inputs(values, known):
            if self.knots:
                part = curve.slope * read + (np.interp(read, self.knots, curve.values) if curve.values else 0)
            else:  # A category that training did not meet has no effect.
                part = np.take([*curve.values, 0.0], read, mode="clip")
            total += part * wave(curve.wave, season, phases) if curve.wave else part
        return total


@dataclass(frozen=True)
class Effects:
    multiplicative: bool
    season: int
    covariates: list[Covariate]

    def names(self, schema: Schema) -> list[str]:
        """Of the covariates that have an effect, besides any closure."""
        return [covariate.name(schema) for covariate in self.covariates if covariate.curves]

    def without(self, schema: Schema, names: Collection[str]) -> Effects:
        """Their closures stay."""
        covariates = [replace(one, curves=[]) if one.name(schema) in names else one for one in self.covariates]
        return replace(self, covariates=[one for one in covariates if one.curves or one.closed])

    def estimate(
        self,
        rules: EffectRules,
        panel: Panel,
        series: np.ndarray,
        steps: np.ndarray,
        known: np.ndarray,
        history: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The effect at `steps[window, step]`, as a logarithm or in the target's units, and where the target is zero.

        `history` is the target at the first of these steps. Covariates are read only where `known` is true.
        """
        size = max(1, _BATCH_VALUES // (len(self.covariates) * steps.shape[1] or 1))
        batches = (slice(start, start + size) for start in range(0, len(series), size))
        parts = [self._estimate(rules, panel, series[at], steps[at], known[at], history[at]) for at in batches]
        effect, closed = map(np.concatenate, zip(*parts, strict=True))
        return effect, closed

    def _estimate(
        self,
        rules: EffectRules,
        panel: Panel,
        series: np.ndarray,
        steps: np.ndarray,
        known: np.ndarray,
        history: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = panel.offsets[series, None] + np.where(known, steps, 0)
        phases, closed, parts, slopes = self.phases(panel, series, steps), np.zeros_like(known), [], []
        for covariate in self.covariates:
            values, closes, complete = covariate.read(panel, rows, known)
            closed |= closes & holds_for_window(closes, history) if covariate.closed else False
            if covariate.curves:
                effect, arrays = partial(covariate.effect, self.season), (values, known, phases)
                parts.append(
                    map_overlapping(effect, *arrays, starts=rows[:, 0], shareable=complete, reach=covariate.reach)
                )
                if covariate.knots:
                    slopes.append(values)
        if not parts:
            return np.zeros(steps.shape), closed
        history = np.where(closed[:, : history.shape[1]], np.nan, history)
        return self._adapted(rules, history, np.stack([*parts, *slopes], axis=1), len(parts)), closed

    def sizes(self, panel: Panel, series: np.ndarray, steps: np.ndarray) -> dict[str, float]:
        """By covariate: how far its shared effect usually lies from its mean over `steps[window, step]`."""
        known = steps >= 0
        rows, phases, sizes = panel.offsets[series, None] + steps * known, self.phases(panel, series, steps), {}
        for covariate in self.covariates:
            values, closed, _ = covariate.read(panel, rows, known)
            # A closure counts as much as a factor of e, or a change by the usual noise.
            effect = covariate.effect(self.season, values, known, phases) - closed
            sizes[covariate.name(panel.schema)] = float(np.abs(effect - effect.mean(axis=1, keepdims=True)).mean())
        return sizes

    def phases(self, panel: Panel, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The place in the season of the consecutive `steps[window, step]`."""
        cycle = np.arange(self.season + steps.shape[1]) % self.season
        return sliding_window_view(cycle, steps.shape[1])[(panel.starts[series] + steps[:, 0]) % self.season]

    def _adapted(self, rules: EffectRules, history: np.ndarray, columns: np.ndarray, shared: int) -> np.ndarray:
        """Ridge regression of each window's pairs on `columns[window, k, step]`, whose first are the shared effects."""
        lag, length = self.season, history.shape[1]
        later, earlier = history[:, lag:], history[:, :-lag]
        usable = ~np.isnan(later - earlier)
        recency = usable * np.exp(np.arange(lag - length, 0) / (rules.memory * length))
        later, earlier = np.where(usable, later, 0), np.where(usable, earlier, 0)
        changes = columns[..., lag:length] - columns[..., : length - lag]
        unit = np.ones((len(history), 1)) if self.multiplicative else _mean(np.abs(later - earlier), recency)
        size = pair_sizes(later, earlier, _mean(np.abs(later + earlier), recency)) if self.multiplicative else 1.0
        residual, slope = pair_residuals(later, earlier, changes[:, :shared].sum(axis=1), self.multiplicative, unit)
        noise = _mean(np.abs(residual), recency * size)

        repeats = repeated_evidence(lag)
        weights = recency * size * huber_weights(residual, noise) / repeats
        is_shared = np.arange(columns.shape[1]) < shared
        prior = np.where(is_shared, noise / rules.strength_prior, 1 / rules.slope_prior) ** 2 + 1e-9
        weighted = changes * weights[:, None]
        normal = (weighted * slope[:, None]) @ changes.transpose(0, 2, 1) + prior[..., None] * np.eye(len(prior.T))
        strengths = np.linalg.solve(normal, weighted @ residual[..., None])
        strengths[:, :shared] += 1
        return unit * (strengths.transpose(0, 2, 1) @ columns)[:, 0]


def wave(number: int, season: int, phases: np.ndarray) -> np.ndarray:
    """As `Curve.wave` numbers them."""
    return (np.sin, np.cos)[number - 1](2 * np.pi * np.arange(season) / season).take(phases)


def pair_residuals(
    later: np.ndarray, earlier: np.ndarray, change: np.ndarray, multiplicative: bool, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What a `change` in the effect leaves unexplained in each pair, and how quickly that falls as the change grows.

    A factor is fitted to the later step's share of the pair's sum. That is Poisson regression with a level for each
    pair, so zeros need no logarithm, and no spike counts for more than the whole of its pair.
    """
    if not multiplicative:
        return (later - earlier) / np.where(unit > 0, unit, np.inf) - change, np.ones_like(change)
    later, earlier, expected = np.maximum(later, 0), np.maximum(earlier, 0), np.tanh(change / 2)
    return 2 * ((later - earlier) / np.maximum(later + earlier, 1e-300) - expected), 1 - expected**2


def repeated_evidence(season: int) -> float:
    """How many neighbouring pairs say the same thing: about a quarter of a day's hours, or of a week's days."""
    return max(1.0, season / 4)


def pair_sizes(later: np.ndarray, earlier: np.ndarray, usual_sum: np.ndarray) -> np.ndarray:
    """The weight of each pair in the fit of a factor. A pair of zeros says nothing."""
    return ((later + earlier) / np.where(usual_sum > 0, usual_sum, np.inf)).clip(0, 2)


def huber_weights(residual: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    return (2 * noise + 1e-12) / np.maximum(np.abs(residual), 2 * noise + 1e-12)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (values * weights).sum(axis=1, keepdims=True) / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


def _averaged(values: np.ndarray, count: int) -> np.ndarray:
    """From sums of 1, 2, 4... steps. The rounding of a running total would depend on where the window begins."""
    if count == 1:
        return values
    sums, total = np.pad(values, ((0, 0), (count - 1, 0)), mode="edge"), np.zeros(values.shape)
    for width in (2**power for power in range(count.bit_length())):
        if width > 1:
            sums = sums[:, : -width // 2] + sums[:, width // 2 :]
        if count & width:
            total += sums[:, count % width :][:, : values.shape[1]]
    return total / count


def _shifted(values: np.ndarray, shift: int, known: np.ndarray) -> np.ndarray:
    if not shift:
        return values
    here, there = (slice(None, -shift), slice(shift, None))
    if shift < 0:
        here, there = slice(-shift, None), slice(None, shift)
    shifted = values.copy()
    np.copyto(shifted[:, here], values[:, there], where=known[:, there])
    return shifted
