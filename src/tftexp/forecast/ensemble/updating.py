"""Update an ensemble's weights and widths from the errors that it has made since it was trained.

A later table shows how the last few forecasts of each series would have turned out. A member that did better gains
weight, and intervals that missed too often are widened. Each series is judged by its own errors alone, so its forecast
does not depend on which other series the table holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.evaluate.forecast import DECILES, Forecast
from tftexp.forecast.evaluate.metrics import pinball

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_MISSES = 0.2
"""The share of points that the 80% interval promises to miss."""


@dataclass
class Updating:
    windows: int = 8
    """How many earlier forecasts of each series are made, to learn from their errors. 0 switches this off."""
    decay: float = 0.9
    """Each has this share of the weight of the one after it."""
    half_weight_points: int = 12
    """A window with this many points counts as half of a long one."""
    learning_rate: float = 1.0
    """A member whose loss on a long window is a tenth above the others' loses a tenth of this from its log weight."""
    prior_windows: float = 3.0
    """The calibration on validation counts as this many long windows."""
    noise: float = 0.1
    """How much the share of misses varies by chance from one long window to the next."""


@dataclass(frozen=True)
class WindowSet:
    """Some windows, together with the earlier ones whose errors they learn from."""

    series: np.ndarray
    origins: np.ndarray
    asked: np.ndarray
    """int[window]: the place of each window that was asked for."""
    earlier: np.ndarray
    """int[window, back]: the places of those before it, the latest first; -1 where there is none."""
    rules: Updating

    @classmethod
    def of(
        cls, panel: Panel, series: np.ndarray, origins: np.ndarray, trained_until: int | None, rules: Updating
    ) -> WindowSet:
        """Only windows that begin at the point `trained_until` or later show an honest error."""
        series, origins = np.asarray(series, dtype=np.int64), np.asarray(origins, dtype=np.int64)
        back = origins[:, None] - panel.schema.horizon * np.arange(1, rules.windows + 1)
        # The earlier forecast needs some history of its own.
        usable = back >= panel.schema.horizon
        usable &= trained_until is not None and panel.starts[series, None] + back >= trained_until
        earlier = np.full(back.shape, -1)
        if not usable.any():
            return cls(series, origins, np.arange(len(series)), earlier, rules)
        first = panel.offsets[series]
        rows, places = np.unique(np.append(first + origins, (first[:, None] + back)[usable]), return_inverse=True)
        earlier[usable] = places[len(series) :]
        owners = np.searchsorted(panel.offsets, rows, side="right") - 1
        return cls(owners, rows - panel.offsets[owners], places[: len(series)], earlier, rules)

    @property
    def updates(self) -> bool:
        return bool((self.earlier >= 0).any())

    def member_weights(self, panel: Panel, forecasts: Sequence[Forecast], weights: Sequence[float]) -> np.ndarray:
        """[member, asked window]: exponential weights, from each member's forecast of all these windows."""
        actual, levels = self._actual(panel)[..., None], np.array(DECILES)
        errors = (actual - forecast.deciles for forecast in forecasts)
        losses = np.array([np.nansum(pinball(one, levels), axis=(1, 2)) for one in errors])
        usual = losses.mean(axis=0)
        shares = losses / np.where(usual > 0, usual, np.inf)
        regret = (shares[:, self.earlier] * self._evidence(~np.isnan(actual[..., 0]))).sum(axis=2)
        updated = np.array(weights)[:, None] * np.exp(-self.rules.learning_rate * (regret - regret.min(axis=0)))
        return updated / updated.sum(axis=0)

    def width_factors(self, panel: Panel, forecast: Forecast) -> np.ndarray:
        """[asked window]: by how much to stretch the intervals, from a calibrated forecast of all these windows."""
        actual, low, high = self._actual(panel), forecast.at(0.1), forecast.at(0.9)
        # An interval without width, as on a closed day, says nothing about the others.
        counted = ~np.isnan(actual) & (high > low)
        missed = (counted & ((actual < low) | (actual > high))).sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
        evidence = self._evidence(counted)
        total, prior = evidence.sum(axis=1), self.rules.prior_windows
        excess = (evidence * (missed[self.earlier] - _MISSES)).sum(axis=1) / (total + prior)
        # As in `calibration`, an excess that is within its noise is dropped.
        noise = self.rules.noise**2 * total / (total + prior) ** 2
        share = _MISSES + excess * np.maximum(1 - noise / np.maximum(excess**2, 1e-12), 0)
        # With errors whose tails fall exponentially, this factor brings the share of misses back to its promise.
        return np.log(_MISSES) / np.log(share)

    def _actual(self, panel: Panel) -> np.ndarray:
        return panel.target[(panel.offsets[self.series] + self.origins)[:, None] + np.arange(panel.schema.horizon)]

    def _evidence(self, counted: np.ndarray) -> np.ndarray:
        """The weight of each of `earlier`, given the points `counted[window, step]`."""
        points = counted.sum(axis=1)
        weights = (points / (points + self.rules.half_weight_points))[self.earlier] * (self.earlier >= 0)
        return weights * self.rules.decay ** np.arange(self.rules.windows)
