"""Forecast a series from what followed the stretches of its own past that are most like its latest one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tftexp.config import require
from tftexp.forecast.base.profile import fill_gaps, nan_mean

_REGRESSED_ORIGINS = 300
_TINY = 1e-12


@dataclass
class Neighbours:
    count: int = 40
    """How many stretches are taken, or half of a shorter history's."""
    steps: int = 600
    """The steps of history that are searched."""
    horizons: int = 4
    """And at least this many horizons."""
    least_pattern: int = 4
    """A stretch is as long as the horizon, but at least this many steps."""
    most_pattern: int = 48
    """And at most this many."""
    halvings: float = 3.0
    """A step's weight halves this often from the end of a stretch to its start."""
    level_weight: float = 0.1
    """Stretches are compared by their shape. A difference in level counts this much."""
    phase_weight: float = 0.5
    """The cost of one step of distance in the season, or a 24th of a long one, against the median distance."""
    age_weight: float = 0.3
    """The cost of being as old as the history."""
    log_offset: float = 0.1
    """A series without negative values is compared in logarithms, after this share of its mean is added."""

    def __post_init__(self) -> None:
        for key in ("count", "steps", "least_pattern", "most_pattern", "log_offset"):
            require("model.neighbours", self, key, getattr(self, key) > 0, "above 0")

    def history_length(self, horizon: int) -> int:
        return max(self.steps, self.horizons * horizon, 2)

    def forecast(
        self, history: np.ndarray, horizon: int, season: int, levels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Quantiles, [window, step, level], and how many neighbours each step rests on. Gaps in `history` are NaN."""
        size = np.nan_to_num(nan_mean(np.abs(history), axis=1))[:, None]
        scaled = history / np.where(size > 0, size, 1)
        in_logs = np.count_nonzero(history < 0, axis=1)[:, None] == 0
        values = np.where(in_logs, np.log(np.abs(scaled) + self.log_offset), scaled)
        centre = np.nan_to_num(nan_mean(values, axis=1))[:, None]
        values = values - centre

        distance, level = self._distances(values, horizon, season)
        # Row j has the steps after j. The latest rows end early, and serve only the first steps of the horizon.
        sequels = sliding_window_view(np.pad(values[:, 1:], ((0, 0), (0, horizon)), constant_values=np.nan), horizon, 1)
        rows, nearest = np.arange(len(values))[:, None], np.argsort(distance, axis=1, kind="stable")[:, : self.count]
        wanted = np.maximum(np.isfinite(distance).sum(axis=1) // 2, 1)
        is_taken = np.isfinite(distance[rows, nearest]) & (np.arange(nearest.shape[1]) < wanted[:, None])
        moved = _persistence(level, sequels, np.isfinite(distance)) * (level[:, -1:] - level[rows, nearest])[..., None]
        samples = np.where(is_taken[..., None], sequels[rows, nearest] + moved, np.nan).transpose(0, 2, 1)

        quantiles, counts = _quantiles(samples, np.append(levels, 0.5))
        quantiles, median = quantiles[..., :-1], quantiles[..., -1:]
        # Beyond the range that it has seen, it would only repeat past growth, which may have stopped.
        least, most = (np.nan_to_num(end.reduce(values, axis=1))[:, None, None] for end in (np.fmin, np.fmax))
        quantiles += centre[..., None] + median.clip(least, most) - median
        unlogged = np.exp(quantiles, where=in_logs[..., None], out=np.zeros_like(quantiles)) - self.log_offset
        return size[..., None] * np.where(in_logs[..., None], unlogged, quantiles), counts

    def _distances(self, values: np.ndarray, horizon: int, season: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the stretch that ends at each step: its distance from the latest one, and its level."""
        length = min(max(horizon, self.least_pattern), self.most_pattern)
        weights = 0.5 ** (np.arange(length)[::-1] * self.halvings / length)
        weights /= weights.sum()
        is_seen = ~np.isnan(values)
        filled = np.nan_to_num(fill_gaps(values, is_seen))
        stretches = sliding_window_view(np.pad(filled, ((0, 0), (length - 1, 0)), "edge"), length, 1)
        level = np.einsum("wjs,s->wj", stretches, weights)
        latest = stretches[:, -1] - level[:, -1:]
        variance = np.einsum("wjs,wjs,s->wj", stretches, stretches, weights) - level**2
        shape = variance + variance[:, -1:] - 2 * np.einsum("wjs,ws->wj", stretches, latest * weights)
        unlike = np.maximum(shape, 0) + self.level_weight * (level - level[:, -1:]) ** 2
        is_seen[:, -1] = False
        typical = _quantiles(np.where(is_seen, unlike, np.nan), np.array([0.5]))[0]
        age = np.arange(values.shape[1])[::-1]
        phase = np.minimum(age % season, -age % season) / max(season / 24, 1)
        costs = self.phase_weight * phase**2 + self.age_weight * age / (1 + is_seen.sum(axis=1, keepdims=True))
        return np.where(is_seen, unlike / (typical + _TINY) + costs, np.inf), level


def _persistence(level: np.ndarray, sequels: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """[window, 1, step]: the share of a stretch's level that is left so many steps later, by least squares."""
    some = slice(None, None, -max(1, level.shape[1] // _REGRESSED_ORIGINS))
    later = sequels[:, some]
    counted = ~np.isnan(later) & is_seen[:, some, None]
    earlier = level[:, some, None] * counted
    earlier = (
        earlier - earlier.sum(axis=1, keepdims=True) / np.maximum(counted.sum(axis=1, keepdims=True), 1)
    ) * counted
    covariance, variance = (np.einsum("wjh,wjh->wh", earlier, other) for other in (np.nan_to_num(later), earlier))
    return np.clip((covariance + _TINY) / (variance + _TINY), 0, 1)[:, None]


def _quantiles(samples: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along the last axis, without its NaNs, and 0 where there is nothing else; and the number of samples."""
    counts, ordered = (~np.isnan(samples)).sum(axis=-1, keepdims=True), np.nan_to_num(np.sort(samples, axis=-1))
    # With these ranks, a further sample falls below a quantile as often as its level says.
    ranks = np.clip((counts + 1) * levels - 1, 0, np.maximum(counts - 1, 0))
    below, above = (np.take_along_axis(ordered, end(ranks).astype(int), axis=-1) for end in (np.floor, np.ceil))
    return below + ranks % 1 * (above - below), counts
