"""Fit the linear forecast's weights, one set for each step of the horizon.

This is what adapts it to the data: a random walk gets its last value, a seasonal series its profile, and a mostly zero
one its median.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_ITERATIONS, _MIN_RESIDUAL = 8, 0.025
"""Of iteratively reweighted least squares, which divides by each residual."""


@dataclass
class Regression:
    points: int = 100_000
    """The fit reads about this many points."""
    least_windows: int = 1024
    most_windows: int = 6144
    recency: float = 2.0
    """A series' last window has e to this power times the weight of its first."""
    ridge: float = 12.0
    """The strength of the prior, in independent windows."""
    growth_ridge: float = 3.0
    """Added for the growth that all series share, in independent periods."""
    theta_prior: float = 0.5
    """The prior weight of the Theta forecast."""
    long_cycle_prior: float = 1.0
    """That of the long cycle's likely deviation."""
    sparse_prior: float = 1.0
    """That of the usual median, times the share of zeros. Every other regressor's is 0."""
    pooling: float = 0.15
    """Each step of the horizon borrows from its neighbours, as far as this share of its distance from the origin."""

    def window_count(self, horizon: int) -> int:
        return int(np.clip(self.points // horizon, self.least_windows, self.most_windows))

    def weights(
        self, names: Sequence[str], x: np.ndarray, y: np.ndarray, counts: np.ndarray, independent: float, periods: float
    ) -> np.ndarray:
        """[horizon, k] with the least absolute error, for regressors `x[horizon, k, n]` and targets `y[horizon, n]`.

        Overlapping windows repeat the same evidence, so the prior is weighed against the number of independent ones.
        """
        priors = {
            "Theta forecast": self.theta_prior,
            "likely deviation": self.long_cycle_prior,
            "sparse median": self.sparse_prior,
        }
        prior = np.array([priors.get(name, 0.0) for name in names])
        is_growth = np.array([name.endswith("growth") for name in names])
        ridge = self.ridge / independent + self.growth_ridge / periods**2 * is_growth
        steps = np.log(np.arange(1, len(x) + 1))
        pooling = np.exp(-0.5 * ((steps[:, None] - steps) / max(self.pooling, 1e-9)) ** 2)
        pooling /= pooling.sum(axis=1, keepdims=True)
        weights, shares = np.tile(prior, (len(x), 1)), counts / counts.sum()
        for _ in range(_ITERATIONS):
            error = np.abs(y - (weights[:, None] @ x)[:, 0])
            weighted = x * (shares / np.maximum(error, _MIN_RESIDUAL))[:, None]
            normal = np.tensordot(pooling, weighted @ x.transpose(0, 2, 1), 1) + np.diag(ridge)
            moments = np.tensordot(pooling, weighted @ y[..., None], 1) + (ridge * prior)[:, None]
            weights = np.linalg.solve(normal, moments)[..., 0]
        return weights
