"""The mean of a quantile forecast, fitted by least squares.

The average of the deciles leaves out both tails, and for spiky or mostly zero demand the upper tail holds most of the
total. So the mean is that average plus a weighted sum of regressors that measure spread and skew. The weights minimise
the squared error of the unclipped target. Fitting them after training keeps spikes away from the quantiles' gradients.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.forecast.data.panel import observe
from tftexp.forecast.evaluate.bounds import bounded, lower_bounds
from tftexp.forecast.evaluate.forecast import DECILES, Forecast
from tftexp.forecast.stage import from_data

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass
class MeanRules:
    prior_deviation: float = 2.0
    """Of each weight, around zero. With little data, the mean stays near the average of the deciles."""
    large_series: float = 4.0
    """In the fit, no series counts for much more than this many typical ones."""
    steps: int = 365
    """Rare spikes are looked for in at least this many steps before the origin."""
    seasons: int = 8
    """And in at least this many seasons."""
    most_season: int = 288
    """A longer season counts as this many steps."""
    horizons: int = 2
    """And in at least this many horizons."""

    def recent(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
        season, horizon = min(panel.schema.season, self.most_season), panel.schema.horizon
        length = max(self.steps, season * max(self.seasons, math.ceil(self.horizons * horizon / season)))
        return observe(panel, series, origins[:, None] + np.arange(-length, 0), origins)


@dataclass(frozen=True)
class MeanRegression:
    weights: dict[str, float]
    """By regressor."""
    rules: MeanRules

    @classmethod
    def from_json(cls, content: dict[str, Any] | None) -> MeanRegression | None:
        return None if content is None else from_data(cls, content)

    @classmethod
    def fit_to(
        cls, panel: Panel, series: np.ndarray, origins: np.ndarray, forecast: Forecast, rules: MeanRules
    ) -> MeanRegression:
        """Fit to a forecast of windows whose actual values may be read."""
        past = rules.recent(panel, series, origins)
        centre, regressors = _regressors(past, lower_bounds(panel, series, origins), forecast)
        steps = origins[:, None] + np.arange(panel.schema.horizon)
        residual = observe(panel, series, steps, panel.lengths[series]) - centre
        x = np.stack(list(regressors.values()), axis=-1)
        size = np.abs(x).sum(axis=-1)
        usable = np.isfinite(residual) & (size > 0)
        if not usable.any():
            return cls(dict.fromkeys(regressors, 0.0), rules)

        # Weighting by 1 / size, as a Poisson regression does, makes the totals come out right. A series that is much
        # larger than the typical one is weighted down, so that it cannot decide for all.
        magnitude = _magnitude(past)[:, None]
        typical = np.median(magnitude[usable.any(axis=1)]) or 1.0
        weighted = x * (usable / np.where(usable, size, 1) / (magnitude + rules.large_series * typical))[..., None]
        normal = np.einsum("nhk,nhj->kj", weighted, x)
        by_window = np.einsum("nhk,nh->nk", weighted, np.where(usable, residual, 0))
        # Overlapping windows repeat the same evidence.
        repeats = usable.sum() / len(np.unique((panel.offsets[series][:, None] + steps)[usable]))
        noise = repeats * np.einsum("nk,nj->kj", by_window, by_window)
        moments, prior = by_window.sum(axis=0), rules.prior_deviation
        weights = _posterior_mean(normal, noise, moments, prior)
        # Past spikes cannot lower the mean. A negative weight has picked up something else, such as a trend.
        if weights[-1] < 0:
            weights = np.append(_posterior_mean(normal[:-1, :-1], noise[:-1, :-1], moments[:-1], prior), 0.0)
        return cls(dict(zip(regressors, weights.tolist(), strict=True)), rules)

    def apply(self, panel: Panel, series: np.ndarray, origins: np.ndarray, forecast: Forecast) -> Forecast:
        """The forecast with its mean."""
        windows = panel, np.asarray(series), np.asarray(origins)
        centre, regressors = _regressors(self.rules.recent(*windows), lower_bounds(*windows), forecast)
        return replace(forecast, mean=centre + sum(weight * regressors[name] for name, weight in self.weights.items()))


def _posterior_mean(normal: np.ndarray, noise: np.ndarray, moments: np.ndarray, prior_deviation: float) -> np.ndarray:
    """Of the weights, given that `moments` is `normal @ weights` plus an error with the covariance `noise`."""
    gain = prior_deviation**2 * normal
    return gain @ np.linalg.lstsq(normal @ gain + noise, moments, rcond=1e-12)[0]


def _regressors(past: np.ndarray, lower: np.ndarray, forecast: Forecast) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The average of the deciles, and the regressors by their stored names. Each is [window, step]."""
    uncertain = forecast.at(0.1) < forecast.at(0.9)
    forecast = bounded(forecast, lower)
    centre, at = forecast.deciles.mean(axis=-1), forecast.at
    zeros = _past_mean(np.where(np.isnan(past), np.nan, past == 0))
    past_mean = _past_mean(past)
    return centre, {
        "spread": at(0.9) - at(0.1),
        "skew": centre - forecast.median,
        "tail skew": (at(0.9) - at(0.8)) - (at(0.2) - at(0.1)),
        # Where zeros are common, the quantiles say little of the total, and the history says much.
        "past mean": (past_mean[:, None] - centre) * zeros[:, None] * uncertain,
        # Spikes that are too rare to reach the top decile show only in the history.
        "past tails": _past_tails(past, past_mean)[:, None] * uncertain,
    }


def _quantiles(values: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    """Of each row, without its NaNs. `np.nanquantile` is slow for many short rows."""
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    return np.take_along_axis(np.sort(values, axis=1), (counts * np.array(levels)).astype(int), axis=1)


def _past_tails(past: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """By how much the mean of the recent history exceeds the average of its deciles."""
    return np.nan_to_num(mean - _quantiles(past, DECILES).mean(axis=1))


def _past_mean(past: np.ndarray) -> np.ndarray:
    return np.nansum(past, axis=1) / np.maximum((~np.isnan(past)).sum(axis=1), 1)


def _magnitude(past: np.ndarray) -> np.ndarray:
    """The median of the recent values that are not zero. A mean would weight down the series that had more spikes."""
    past = np.abs(past)
    return np.nan_to_num(_quantiles(np.where(past > 0, past, np.nan), (0.5,))[:, 0])
