"""A probabilistic forecast: quantiles with their levels, and a mean."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
"""Every forecast has these levels, and WQL scores only these, so that all models' scores can be compared."""
INTERVALS = {0.8: (0.1, 0.9), 0.6: (0.2, 0.8), 0.4: (0.3, 0.7), 0.2: (0.4, 0.6)}
"""The nominal coverage of each central interval, with the levels at its ends."""


@dataclass(frozen=True)
class Levels:
    """The quantile levels of a forecast: the deciles, and any that the user asked for."""

    extra: tuple[float, ...] = ()

    @classmethod
    def including(cls, levels: Iterable[float]) -> Levels:
        return cls(tuple(sorted(set(levels) - set(DECILES))))

    @cached_property
    def values(self) -> tuple[float, ...]:
        """In ascending order, which is the order of a forecast's last axis."""
        return tuple(sorted((*DECILES, *self.extra)))

    @property
    def columns(self) -> dict[str, float]:
        """The levels by column name. Extra ones come last, so that the deciles' columns never move."""
        return {f"q{level}": level for level in (*DECILES, *self.extra)}


@dataclass(frozen=True, eq=False)
class Forecast:
    """Forecasts of some windows, in the target's own units."""

    quantiles: np.ndarray
    """float64[window, step, level]"""
    levels: Levels = Levels()
    mean: np.ndarray | None = None
    """float64[window, step]; None for a model that was saved without one."""

    def __post_init__(self) -> None:
        if self.quantiles.shape[-1] != len(self.levels.values):
            raise ValueError(f"{self.quantiles.shape[-1]} quantiles do not fit the levels {self.levels.values}.")

    @classmethod
    def point(cls, values: np.ndarray) -> Forecast:
        """A forecast with no spread: every quantile, and the mean, is `values[window, step]`."""
        return cls(np.broadcast_to(values[..., None], (*values.shape, len(DECILES))), mean=values)

    @classmethod
    def concatenate(cls, parts: Sequence[Forecast]) -> Forecast:
        means = [part.mean for part in parts if part.mean is not None]
        mean = np.concatenate(means) if len(means) == len(parts) else None
        return cls(np.concatenate([part.quantiles for part in parts]), parts[0].levels, mean)

    def __len__(self) -> int:
        return len(self.quantiles)

    def take(self, windows: np.ndarray) -> Forecast:
        return Forecast(self.quantiles[windows], self.levels, None if self.mean is None else self.mean[windows])

    def at(self, level: float) -> np.ndarray:
        """float64[window, step]: one quantile."""
        return self.quantiles[..., self.levels.values.index(level)]

    @property
    def median(self) -> np.ndarray:
        return self.at(0.5)

    @property
    def expected(self) -> np.ndarray:
        """The mean, or without one the average of the deciles."""
        return self.deciles.mean(axis=-1) if self.mean is None else self.mean

    @property
    def deciles(self) -> np.ndarray:
        """float64[window, step, 9]"""
        if not self.levels.extra:
            return self.quantiles
        return self.quantiles.take([self.levels.values.index(level) for level in DECILES], axis=-1)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.quantiles).all() and (self.mean is None or np.isfinite(self.mean).all()))
