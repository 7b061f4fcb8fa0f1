"""Fit the effects of the known covariates to all series together. `effects` describes the model."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from tftexp.forecast.base.effects import (
    Covariate,
    Curve,
    EffectPriors,
    EffectRules,
    Effects,
    huber_weights,
    pair_residuals,
    pair_sizes,
    repeated_evidence,
    wave,
)
from tftexp.forecast.data.panel import observe
from tftexp.forecast.data.public_holidays import HOLIDAY_KINDS

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_PAIRS_PER_STEP = 4
"""Each step is in this many pairs."""
_ITERATIONS, _PRIOR_ITERATIONS = 5, 3
_DENSE_SHARE, _DENSE_ROWS = 0.1, 2048
"""From this share of entries on, dense products of this many rows at a time are quicker than a sparse one."""


@dataclass(frozen=True)
class _Stretches:
    """Pieces of the training split, as [stretch, step]."""

    series: np.ndarray
    steps: np.ndarray
    rows: np.ndarray
    inside: np.ndarray
    target: np.ndarray


def fit_effects(
    panel: Panel, ends: np.ndarray, season: int, kind: str, rules: EffectRules, ignored: Collection[str] = ()
) -> Effects | None:
    """Fit on the steps of each series before `ends[series]`. None if there is no known covariate to use.

    The kind `none` still finds the values at which the target is zero.
    """
    multiplicative, data = kind == "multiplicative", _draw(panel, ends, season, rules)
    effects = Effects(multiplicative, season, _covariates(panel, data, season, multiplicative, rules))
    effects = effects.without(panel.schema, effects.names(panel.schema) if kind == "none" else ignored)
    if not (covariates := effects.covariates):
        return None
    phases, target, columns, priors = effects.phases(panel, data.series, data.steps), data.target, [], []
    for covariate in covariates:
        values, closed, _ = covariate.read(panel, data.rows, data.inside)
        target = np.where(closed, np.nan, target)
        for curve, read in covariate.inputs(values, data.inside):
            basis, prior = _basis(covariate, curve, read.ravel(), rules.priors)
            columns.append(sparse.diags(wave(curve.wave, season, phases).ravel()) @ basis if curve.wave else basis)
            priors.append(prior)
    if not columns:
        return effects
    found = _regress(sparse.hstack(columns, format="csr"), priors, target, panel, data, effects, rules.priors.weight)
    parts = iter(np.split(found, np.cumsum([len(prior) for prior in priors])))

    def fitted(curve: Curve) -> Curve:
        slope, *values = next(parts).tolist()
        return replace(curve, slope=slope, values=values)

    effects = replace(effects, covariates=[replace(one, curves=[*map(fitted, one.curves)]) for one in covariates])
    if len(covariates) <= rules.most_covariates:
        return effects
    sizes = effects.sizes(panel, data.series, data.steps)
    return effects.without(panel.schema, sorted(sizes, key=sizes.__getitem__)[: -rules.most_covariates])


def _draw(panel: Panel, ends: np.ndarray, season: int, rules: EffectRules) -> _Stretches:
    """Stretches that lie back to back from each series' end, or a fixed sample of them."""
    length = int(min(rules.stretch * max(season, 4), max(ends.max(), season + 1)))
    counts = -(-ends // length)
    chosen = np.sort(np.random.default_rng(0).permutation(counts.sum())[: max(rules.points // length, 8)])
    series = np.searchsorted(np.cumsum(counts), chosen, side="right")
    last = ends[series] - length * (chosen - (np.cumsum(counts) - counts)[series])
    steps = last[:, None] + np.arange(-length - 2 * season, 0)
    rows = panel.offsets[series, None] + np.maximum(steps, 0)
    return _Stretches(series, steps, rows, steps >= 0, observe(panel, series, steps, ends[series]))


def _covariates(
    panel: Panel, data: _Stretches, season: int, multiplicative: bool, rules: EffectRules
) -> list[Covariate]:
    schema, seen = panel.schema, ~np.isnan(data.target)
    kinds = (None, "day of week", *HOLIDAY_KINDS, *(["day of month"] if rules.day_of_month else []))
    columns = {
        (block, column, schema.calendar.get(name)): getattr(panel, block)[:, column][data.rows]
        for block in ("known_real", "known_cat")
        for column, name in enumerate(getattr(schema, block))
        if schema.calendar.get(name) in kinds
    }
    found, days = [], schema.timeline.days
    for ((block, column, kind), raw), closed in zip(
        columns.items(), rules.closures.find([*columns.values()], data.target), strict=True
    ):
        used = seen & np.isfinite(raw) & ~np.isin(raw, closed)
        values = np.unique(raw[used])
        varies = (raw[:, season:] != raw[:, :-season])[used[:, season:] & used[:, :-season]].any()
        if not varies or (seen & np.isfinite(raw)).sum() < rules.least_recorded * seen.sum():
            # Only the steps around a closure are left to differ.
            curves = [replace(curve, values=[0.0, 0.0]) for curve in _around(days, season) if closed]
            covariate = Covariate(block, column, [], of_closure=True, curves=curves)
        elif block == "known_cat":
            curves = _category_curves(kind, days, season) if len(values) <= rules.most_categories else []
            zeros = [0.0] * (int(values[-1]) + 1)
            covariate = Covariate(block, column, [], curves=[replace(curve, values=zeros) for curve in curves])
        else:
            covariate = _numeric(column, raw, used, values, season, multiplicative, kind, rules)
            bent = [0.0] * len(covariate.knots) if len(values) > 2 else []
            more = (
                _number_curves(bent, len(values) <= rules.few_values, days, season, rules.averages)
                if kind is None
                else []
            )
            covariate = replace(covariate, curves=[Curve(values=bent), *more])
        found.append(replace(covariate, closed=closed))
    return found


def _around(days: float, season: int) -> list[Curve]:
    """The steps around a holiday or a promotion differ too. Within a day, neighbouring steps say nothing new."""
    return [Curve(shift) for shift in ((-season,) if 0 < days < 1 else (-2, -1, 1, 2) if 0 < days < 7 else (-1, 1))]


def _category_curves(kind: str | None, days: float, season: int) -> list[Curve]:
    by_hour = [Curve(wave=1), Curve(wave=2)] if kind == "day of week" and 0 < days < 1 else []
    return [Curve(), *(_around(days, season) if kind is None else by_hour)]


def _number_curves(bent: list[float], few_values: bool, days: float, season: int, averages: bool) -> list[Curve]:
    """Those of a user's numeric covariate, besides the one at the step itself."""
    if few_values:
        curves = _around(days, season)
    elif 0 < days < 1:  # A building answers to the temperature of the last hours, and of the last day.
        curves = [Curve(average=count, values=bent) for count in (season // 6, season) if averages and season >= 12]
    else:
        curves = [Curve(-1)]
    return [*curves, *(Curve(wave=one, values=[] if few_values else bent) for one in (1, 2) if season >= 5)]


def _numeric(
    column: int,
    raw: np.ndarray,
    seen: np.ndarray,
    distinct: np.ndarray,
    season: int,
    multiplicative: bool,
    kind: str | None,
    rules: EffectRules,
) -> Covariate:
    low, high = float(distinct[0]), float(distinct[-1])
    # A constant elasticity holds for all products, whatever their prices.
    logarithmic = multiplicative and low > 0 and kind is None
    limits = (low / 2, high * 2) if logarithmic else (low - (high - low) / 2, high + (high - low) / 2)
    scaled = np.where(seen & np.isfinite(raw), raw, np.nan).astype(np.float64)
    scaled = np.log(scaled) if logarithmic else scaled
    lag = min(max(season, rules.unit_lag), scaled.shape[1] // 2)
    changes = np.abs(scaled[:, lag:] - scaled[:, :-lag])
    changes = changes[changes > 0]
    centre, unit = float(np.nanmean(scaled)), float(np.sqrt(np.mean(changes**2))) if len(changes) else 1.0
    present = (scaled[~np.isnan(scaled)] - centre) / unit
    if kind == "day of month" or len(distinct) <= rules.few_values:
        knots = np.unique(present)
    else:
        knots = np.unique(np.quantile(present, [0.001, *np.linspace(0.04, 0.96, rules.knots - 2), 0.999]))
    return Covariate("known_real", column, knots.tolist(), logarithmic, limits, centre, unit)


def _basis(
    covariate: Covariate, curve: Curve, read: np.ndarray, priors: EffectPriors
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """The columns that a curve's slope and values multiply, and the expected size of each."""
    count, size = len(read), len(curve.values)
    if not covariate.knots:
        places, weights = (read + 1).clip(0, size)[:, None], (read < size)[:, None] * 1.0
        prior = np.full(size + 1, priors.flag)
    else:
        places, weights = np.zeros((count, 1), int), read[:, None]
        prior = np.array([priors.flag if len(covariate.knots) == 2 else priors.slope, *[priors.knot] * size])
        if size > 1:
            place = np.interp(read, covariate.knots, np.arange(size))
            left = np.minimum(place.astype(int), size - 2)
            places = np.column_stack([places, left + 1, left + 2])
            weights = np.column_stack([weights, 1 - (place - left), place - left])
    starts = np.arange(count + 1) * places.shape[1]
    basis = sparse.csr_matrix((weights.ravel(), places.ravel(), starts), shape=(count, size + 1))
    return basis, prior * (priors.wave if curve.wave else priors.near if curve.shift else 1)


def _regress(
    design: sparse.csr_matrix,
    priors: list[np.ndarray],
    target: np.ndarray,
    panel: Panel,
    data: _Stretches,
    effects: Effects,
    prior_weight: float,
) -> np.ndarray:
    """Robust ridge regression of the pairs that lie one or two seasons apart."""
    prior = np.concatenate(priors)
    # A curve's slope has one prior, and its values share another.
    curves = np.concatenate([2 * index + (np.arange(len(one)) > 0) for index, one in enumerate(priors)])
    season, places, flat = effects.season, np.arange(target.size).reshape(target.shape), target.ravel()
    later = np.tile(places[:, 2 * season :].ravel(), 2)
    earlier = later - season * np.repeat([1, 2], len(later) // 2)
    later, earlier = (side[~np.isnan(flat[later] - flat[earlier])] for side in (later, earlier))
    if not len(later):
        return np.zeros(len(prior))
    changes, stretch, pair = design[later] - design[earlier], later // target.shape[1], (flat[later], flat[earlier])

    def stretch_mean(values: np.ndarray) -> np.ndarray:
        return (np.bincount(stretch, values) / np.maximum(np.bincount(stretch), 1))[stretch]

    unit = stretch_mean(np.abs(pair[0] - pair[1]))
    size = pair_sizes(*pair, stretch_mean(np.abs(pair[0] + pair[1]))) if effects.multiplicative else 1.0 * (unit > 0)
    if not size.any():
        return np.zeros(len(prior))
    # Series share their shocks, so the pairs of one time are not independent, and nor are the hours of one day.
    times = (panel.starts[data.series, None] + data.steps).ravel()
    group = np.unique(2 * times[later] + (later - earlier > season), return_inverse=True)[1]
    by_time = sparse.csr_matrix((np.ones(len(group)), (group, np.arange(len(group)))))
    repeats = _PAIRS_PER_STEP * repeated_evidence(season)
    found, variance = np.zeros(len(prior)), prior**2
    for _ in range(_ITERATIONS):
        residual, slope = pair_residuals(*pair, changes @ found, effects.multiplicative, unit)
        noise = np.average(np.abs(residual), weights=size) + 1e-9
        weights = size * huber_weights(residual, noise) / np.mean(size)
        # Generalised least squares with a random effect for each time.
        shared, totals = _shared_variance(weights * residual, by_time), by_time @ (weights * slope)
        discount = shared / (1 - shared + shared * totals)
        sums = by_time @ sparse.diags(weights * slope) @ changes
        normal = (_gram(changes, weights * slope) - _gram(sums, discount)) / (repeats * (1 - shared))
        moments = changes.T @ (weights * residual) - sums.T @ (discount * (by_time @ (weights * residual)))
        moments = moments / (repeats * (1 - shared)) + normal @ found
        for _ in range(_PRIOR_ITERATIONS):
            covariance = np.linalg.inv(normal + np.diag(1 / variance))
            found = covariance @ moments
            # MacKay's update: each curve gets the prior that its own evidence supports.
            determined = np.bincount(curves, 1 - np.diag(covariance) / variance)[curves]
            squares = np.bincount(curves, (found / noise) ** 2)[curves]
            variance = (squares + prior_weight * prior**2) / (determined + prior_weight)
    return found


def _gram(rows: sparse.csr_matrix, weights: np.ndarray) -> np.ndarray:
    """`rows.T @ diag(weights) @ rows`, for weights that are not negative."""
    if rows.nnz < _DENSE_SHARE * np.prod(rows.shape):
        return (rows.T @ (sparse.diags(weights) @ rows)).toarray()
    total = np.zeros((rows.shape[1], rows.shape[1]))
    for start in range(0, len(weights), _DENSE_ROWS):
        part = rows[start : start + _DENSE_ROWS].toarray()
        part *= np.sqrt(weights[start : start + _DENSE_ROWS, None])
        total += part.T @ part
    return total


def _shared_variance(residual: np.ndarray, by_time: sparse.csr_matrix) -> float:
    """The correlation between two residuals of the same time."""
    counts, squares = by_time @ np.ones(len(residual)), np.sum(residual**2)
    pairs = np.sum(counts * (counts - 1))
    if not pairs or not squares:
        return 0.0
    return float(np.clip((np.sum((by_time @ residual) ** 2) - squares) / pairs / (squares / len(residual)), 0.01, 0.9))
