"""Fit the linear forecast's weights, one set for each step of the horizon.

This is what adapts it to the data: a random walk gets its last value, a seasonal series its profile, and a mostly zero
one its median.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.base.contract import Lookback, Summary
from tftexp.forecast.base.profile import WindowStats
from tftexp.forecast.data.panel import observe
from tftexp.forecast.windows.horizon import fitted_steps, over_horizon
from tftexp.forecast.windows.sampling import WindowSampler, locate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_ITERATIONS, _MIN_RESIDUAL = 8, 0.025
"""Of iteratively reweighted least squares, which divides by each residual."""


@dataclass
class Regression:
    points: int = 100_000
    """The fit reads about this many points."""
    least_windows: int = 1024
    most_windows: int = 6144
    ridge: float = 12.0
    """The strength of the prior, in independent windows."""
    theta_prior: float = 0.5
    """The prior weight of the Theta forecast."""
    long_cycle_prior: float = 1.0
    """That of the long cycle's likely deviation."""
    sparse_prior: float = 1.0
    """That of the usual median, times the share of zeros. Every other regressor's is 0."""
    pooling: float = 0.15
    """Each step of the horizon borrows from its neighbours, as far as this share of its distance from the origin."""

    def draw(self, panel: Panel, ends: np.ndarray) -> tuple[Lookback, np.ndarray]:
        """The windows to fit to, and how often each was drawn. The seed is fixed, so that all trials agree."""
        count = int(np.clip(self.points // panel.schema.horizon, self.least_windows, self.most_windows))
        rows, draws = np.unique(WindowSampler(panel, ends, count, seed=0).draw(), return_counts=True)
        return Lookback.whole(panel, *locate(panel, rows), ends), draws

    def fit(
        self,
        windows: Lookback,
        draws: np.ndarray,
        ends: np.ndarray,
        summaries: Iterable[Summary],
        design: Callable[[WindowStats, np.ndarray], np.ndarray] = lambda stats, regressors: regressors,
    ) -> list[list[float]]:
        """[horizon, k]: the weights of the columns that `design` makes, whole copies of the summaries' regressors."""
        panel, series, origins, *_ = windows
        horizon, steps, parts = panel.schema.horizon, fitted_steps(panel.schema.horizon), []
        for summary in summaries:
            # A window after a flat stretch has a tiny scale, and would otherwise decide the weights alone.
            scale = np.maximum(summary.stats.output_scale, np.abs(summary.regressors).mean(axis=(1, 2))[:, None])
            factor, columns = summary.factor[:, steps], design(summary.stats, summary.regressors[:, steps])
            parts.append((columns * factor[..., None], summary.base[:, steps], scale * np.sqrt(factor)))
        columns, unweighted, scale = map(np.concatenate, zip(*parts, strict=True))
        actual = observe(panel, series, origins[:, None] + steps, ends[series])
        scale = np.where((scale > 0) & ~np.isnan(actual), scale, np.inf)
        weights = self._weights(
            list(summary.stats.regressors),
            steps,
            (columns / scale[..., None]).transpose(1, 2, 0).copy(),
            np.nan_to_num((actual - unweighted) / scale).T,
            counts=draws,
            independent=min(draws.sum(), max(1.0, 4 * ends.sum() / (horizon + 3))),
        )
        return over_horizon(weights, steps).tolist()

    def _weights(
        self,
        names: Sequence[str],
        steps: np.ndarray,
        x: np.ndarray,
        y: np.ndarray,
        counts: np.ndarray,
        independent: float,
    ) -> np.ndarray:
        """[step, k] with the least absolute error, for regressors `x[step, k, n]` and targets `y[step, n]`.

        `names` are those of the first regressors. The others are their copies, whose prior weight is 0.
        Overlapping windows repeat the same evidence, so the prior is weighed against the number of independent ones.
        """
        priors = {
            "Theta forecast": self.theta_prior,
            "likely deviation": self.long_cycle_prior,
            "sparse median": self.sparse_prior,
        }
        prior = np.pad([priors.get(name, 0.0) for name in names], (0, x.shape[1] - len(names)))
        ridge = self.ridge / independent
        logs = np.log(steps + 1)
        pooling = np.exp(-0.5 * ((logs[:, None] - logs) / max(self.pooling, 1e-9)) ** 2)
        pooling /= pooling.sum(axis=1, keepdims=True)
        weights, shares = np.tile(prior, (len(x), 1)), counts / counts.sum()
        for _ in range(_ITERATIONS):
            error = np.abs(y - (weights[:, None] @ x)[:, 0])
            weighted = x * (shares / np.maximum(error, _MIN_RESIDUAL))[:, None]
            normal = np.tensordot(pooling, weighted @ x.transpose(0, 2, 1), 1) + ridge * np.eye(len(prior))
            moments = np.tensordot(pooling, weighted @ y[..., None], 1) + (ridge * prior)[:, None]
            weights = np.linalg.solve(normal, moments)[..., 0]
        return weights
