"""Simple forecasts of each window. The linear forecast is the seasonal profile plus a weighted sum of them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tftexp.forecast.base.profile import WindowStats
from tftexp.forecast.base.theta import Theta


@dataclass
class Regressors:
    theta: Theta = field(default_factory=Theta)
    """A classical forecast of each window from its own past."""
    growth: bool = True
    """Fit a growth that all series share. Without it, each series' own trend is extrapolated too far."""
    growth_limit: float = 5.0
    """In output scales: the largest level to which growth is taken to be proportional."""

    def of(self, stats: WindowStats, horizon: int) -> dict[str, np.ndarray]:
        """Each is [window, horizon] or [window, 1]. Weights are stored in this order."""
        by_season, level, scale, limit = stats.by_season, stats.level, stats.output_scale, self.growth_limit
        _, seasons, season = by_season.shape
        filled, ahead = by_season.reshape(stats.raw.shape), np.arange(horizon)
        expected, recent = stats.seasonal(ahead), np.arange(-max(3, season // 4), 0)
        first, second, third = (by_season[:, back, ahead % season] for back in (-1, -2, -3))
        growth = {
            "constant growth": scale,
            "proportional growth": np.clip(level, -limit * scale, limit * scale) / limit,
        }
        return {
            "Theta forecast": self.theta.forecast(filled, ~np.isnan(stats.raw), season, horizon) - expected,
            "last season": first - expected,
            "median of three seasons": np.clip(third, np.minimum(first, second), np.maximum(first, second)) - expected,
            "level without season": level - expected,
            "recent residual": (filled[:, recent] - stats.seasonal(recent)).mean(axis=1, keepdims=True),
            "last value": filled[:, -1:] - level,
            "trend over one season": level - by_season.mean(axis=2)[:, -2:-1],
            "long-run mean": filled[:, -(seasons // 2 * season) :].mean(axis=1, keepdims=True) - level,
            **(growth if self.growth else {}),
        }
