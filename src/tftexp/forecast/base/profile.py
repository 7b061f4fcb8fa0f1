"""Statistics of the history before each window's origin: its level, its seasonal profile and its scales.

They are computed over a span that depends on the season and the horizon, but not on the context length. So every window
is on its own scale, and a series that the model has never seen needs no fitted scaler.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class WindowStats:
    """Statistics of n windows. The first three have the shape [n, 1]."""

    level: np.ndarray
    """The mean of the last season."""
    input_scale: np.ndarray
    """The typical distance of the series from its level: the unit of a network's inputs."""
    output_scale: np.ndarray
    """The typical error of a seasonal forecast: the unit of a network's output. Zero only if the past is all zeros."""
    seasonal_profile: np.ndarray
    """[n, season]: a typical season at the current level. Column 0 is the origin's place in the season."""
    raw: np.ndarray
    """[n, span]: the values that were summarised, in whole seasons, with NaN for gaps."""
    by_season: np.ndarray
    """[n, seasons, season]: the same, with the gaps filled."""
    regressors: dict[str, np.ndarray] = field(default_factory=dict)
    """Each is [n, horizon] or [n, 1]. Their weighted sum corrects the profile. Weights are stored in this order."""

    def stacked_regressors(self) -> np.ndarray:
        """[n, horizon, k]"""
        return np.stack(np.broadcast_arrays(*self.regressors.values()), axis=-1)

    @property
    def persistence(self) -> np.ndarray:
        """[n, 1]: how much of a deviation from the usual season lasts to the next step; 0 for noise, 1 for a walk."""
        latest = self.by_season[:, -(self.by_season.shape[1] // 2) :]
        deviations = (latest - self.by_season.mean(axis=1, keepdims=True)).reshape(len(latest), -1)
        deviations /= np.where(self.input_scale > 0, self.input_scale, np.inf)
        deviations -= deviations.mean(axis=1, keepdims=True)
        lasting = (deviations[:, 1:] * deviations[:, :-1]).sum(axis=1) / ((deviations**2).sum(axis=1) + 1e-12)
        return lasting.clip(0, 1)[:, None]

    def seasonal(self, steps: np.ndarray) -> np.ndarray:
        """The profile at these distances from the origin."""
        return self.seasonal_profile[:, steps % self.seasonal_profile.shape[1]]


@dataclass
class Profile:
    season_decay: float = 0.7
    """In the seasonal profile, each season has this share of the weight of the one after it."""
    recent_steps: int = 12
    """The deviation from the level is measured over two seasons, or over this many steps if that is more."""
    assumed_change: float = 0.05
    """The change over one season, as a share of the level, when no two observations are a season apart."""
    scale_floor: float = 1e-6
    """As a share of the largest value. It keeps both scales above zero on a flat stretch."""
    flat_share: float = 0.1
    """After a flat stretch, the output scale is this share of the mean change in all the earlier history."""
    seasonal_share: float = 0.02
    """How much of the input scale is added to the output scale."""
    non_seasonal_share: float = 0.5
    """The same without a season, where the change of one step understates the error over a whole horizon."""

    def statistics(
        self, raw: np.ndarray, by_season: np.ndarray, estimate_change: Callable[..., np.ndarray] | None = None
    ) -> WindowStats:
        _, seasons, season = by_season.shape
        filled, level = by_season.reshape(raw.shape), by_season.mean(axis=2)[:, -1:]

        decay = self.season_decay ** np.arange(seasons)[::-1]
        shape = (by_season * decay[:, None]).sum(axis=1) / decay.sum()
        shape_level = shape.mean(axis=1, keepdims=True)
        # The seasonal swing of a quantity grows with its level. That of a signed value, as a temperature, does not.
        grows = (filled.min(axis=1, keepdims=True) >= 0) & (shape_level > 0)
        profile = np.where(grows, shape * (level / np.where(grows, shape_level, 1)), shape - shape_level + level)

        deviation = np.abs(filled[:, -max(2 * season, self.recent_steps) :] - level).mean(axis=1, keepdims=True)
        half = seasons // 2 * season
        assumed = deviation + self.assumed_change * np.abs(level)
        changes = np.abs(raw[:, season - half :] - raw[:, -half:-season])
        change = estimate_change(changes, level, assumed) if estimate_change else _mean(changes, assumed)
        input_scale = deviation + change + self.scale_floor * np.abs(filled).max(axis=1, keepdims=True)
        output_scale = 2 * change + (self.seasonal_share if season > 1 else self.non_seasonal_share) * input_scale
        return WindowStats(level, input_scale, output_scale, profile, raw, by_season)


def nan_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """As `np.nanmean`, but with no warning where there is no value."""
    missing = np.isnan(values)
    counts = values.shape[axis] - missing.sum(axis=axis)
    return np.where(missing, 0, values).sum(axis=axis) / np.where(counts > 0, counts, np.nan)


def fill_gaps(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each gap gets the value before it, or else the first one. A row without any is all NaN."""
    latest = np.maximum.accumulate(np.where(present, np.arange(values.shape[1]), present.argmax(axis=1)[:, None]), 1)
    return np.where(present.any(axis=1, keepdims=True), np.take_along_axis(values, latest, axis=1), np.float64("nan"))


def fill_seasons(by_season: np.ndarray, shape: np.ndarray | None = None) -> np.ndarray:
    """Fill a gap from the same place in the latest earlier season, else the first later one, else with the mean.

    That mean follows `shape[window, step]`, the usual season as multiples of its level.
    """
    seen = ~np.isnan(by_season)
    if seen.all():
        return by_season
    latest = np.maximum.accumulate(np.where(seen, np.arange(seen.shape[1])[:, None], -1), axis=1)
    filled = np.take_along_axis(by_season, np.where(latest < 0, seen.argmax(axis=1)[:, None], latest), axis=1)
    shapes = 1.0 if shape is None else shape[:, None]
    return np.where(np.isnan(filled), shapes * np.nanmean(by_season / shapes, axis=(1, 2), keepdims=True), filled)


def _mean(values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Row means without the NaNs, and `otherwise` for a row that has nothing else."""
    count = (~np.isnan(values)).sum(axis=1, keepdims=True)
    return np.where(count > 0, np.nansum(values, axis=1, keepdims=True) / np.maximum(count, 1), otherwise)
