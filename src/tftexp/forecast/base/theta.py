"""A classical forecast of each window from its own past, in the manner of the Theta method.

Weights shared by all series cannot tell a noisy series from a smooth one. Here each window gets its own seasonal
indices, drift and smoothing rate. Nothing is iterated, so a whole batch takes a few array passes.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

_TINY = 1e-300


@dataclass
class Theta:
    season_decay: float = 0.85
    """In the seasonal indices, each season has this share of the weight of the one after it."""
    drift_decay: float = 0.97
    """The same for each step in the drift."""
    error_decay: float = 0.96
    """The same for each step in the errors by which the smoothing rates are weighted."""
    drift_kept: float = 0.7
    """The share of the drift that goes on over the horizon."""
    smoothed_steps: int = 36
    """The level is smoothed over this many steps."""
    rates: list[float] = field(default_factory=lambda: [0.05, 0.15, 0.3, 0.6, 0.98])
    """The smoothing rates that are averaged."""

    def forecast(self, values: np.ndarray, seen: np.ndarray, season: int, horizon: int) -> np.ndarray:
        """[n, horizon], from `values`: whole seasons with their gaps filled. `seen` marks the rest."""
        factors, offsets = _season(values, seen, season, self.season_decay)
        by_season = values.reshape(len(values), -1, season)
        adjusted = ((by_season - offsets[:, None]) / factors[:, None]).reshape(values.shape)
        steps = np.arange(1.0 - values.shape[1], 1.0)
        drift = self.drift_kept * _slope(adjusted, steps, seen * self.drift_decay**-steps)

        last = slice(-self.smoothed_steps, None)
        weights = seen[:, last] * self.error_decay ** -steps[last]
        level = _level(adjusted[:, last] - drift * steps[last], weights, np.array(self.rates))
        ahead = np.arange(horizon)
        return (level + drift * (ahead + 1)) * factors[:, ahead % season] + offsets[:, ahead % season]


def _season(values: np.ndarray, seen: np.ndarray, season: int, decay: float) -> tuple[np.ndarray, np.ndarray]:
    """Factors and offsets, [n, season]. A positive series gets factors, any other offsets."""
    count, length = values.shape
    if season == 1:
        return np.ones((count, 1)), np.zeros((count, 1))
    # A centred moving average over one season, held level at both ends.
    sums = np.cumsum(values, axis=1)
    means = sums[:, season:] - sums[:, :-season]
    means = (means[:, 1:] + means[:, :-1]) / (2 * season) if season % 2 == 0 else means / season
    trend = means.take(np.arange(length) - season // 2 - 1, axis=1, mode="clip")
    positive = (values.min(axis=1, keepdims=True) > 0) & (means.min(axis=1, keepdims=True) > 0)
    swings = ((values - trend) / np.where(positive, trend, 1)).reshape(count, -1, season)

    weights = seen.reshape(swings.shape) * decay ** np.arange(length // season)[::-1, None]
    totals = np.einsum("nkp->np", weights) + _TINY
    indices = np.einsum("nkp,nkp->np", weights, swings) / totals
    repeats = (totals**2 / (np.einsum("nkp,nkp->np", weights, weights) + _TINY)).mean(axis=1)
    scatter = swings - indices[:, None]
    noise = np.einsum("nkp,nkp,nkp->n", weights, scatter, scatter) / totals.sum(axis=1) / np.maximum(repeats - 1, 0.25)
    indices -= indices.mean(axis=1, keepdims=True)
    # James-Stein shrinkage: indices no larger than their own standard error vanish.
    indices *= (1 - noise / np.maximum((indices**2).mean(axis=1), noise + _TINY))[:, None]
    return np.where(positive, np.maximum(1 + indices, 0.05), 1), np.where(positive, 0, indices)


def _slope(values: np.ndarray, steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centre = np.einsum("nt,t->n", weights, steps) / (weights.sum(axis=1) + _TINY)
    centred = steps - centre[:, None]
    weighted = weights * centred
    spread = np.maximum(np.einsum("nt,nt->n", weighted, centred), 1)
    return (np.einsum("nt,nt->n", weighted, values - values[:, -1:]) / spread)[:, None]


def _level(values: np.ndarray, weights: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Exponential smoothing at several rates, averaged with weights that follow each rate's one-step likelihood."""
    last, growth = values[:, -1:], (1 - rates[:, None]) ** -np.arange(values.shape[1])
    moves = (values - last)[:, None]
    levels = np.cumsum(moves * growth, axis=2) / np.cumsum(growth, axis=1)
    errors = np.einsum("nrt,nt->nr", np.abs(moves[..., 1:] - levels[..., :-1]), weights[:, 1:]) + _TINY
    likelihoods = (errors.min(axis=1, keepdims=True) / errors) ** (weights.sum(axis=1, keepdims=True) / 2)
    likelihoods /= likelihoods.sum(axis=1, keepdims=True)
    return last + (likelihoods * levels[..., -1]).sum(axis=1, keepdims=True)
