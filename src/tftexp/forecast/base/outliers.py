"""Find one-off values, such as a bulk order, so that a window's statistics do not repeat them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass
class Outliers:
    threshold: float = 3.0
    """An outlier stands out by this many usual changes over one season. `inf` keeps all values."""
    usual_quantile: float = 0.85
    """The quantile of those changes that counts as usual."""
    least_changes: int = 10
    """With fewer changes to judge by, nothing is an outlier."""
    recent_changes: int = 28
    """The latest so many changes are judged on their own too, in case the series has grown noisier."""

    def removed(self, values: np.ndarray, season: int) -> np.ndarray:
        """`values[window, step]` with NaN for each spike or dip of up to two steps that adjacent seasons do not share.

        The last value may be the start of a new level, so it is only pulled in, and not even that without a season.
        """
        changes = np.abs(values[:, season:] - values[:, :-season])
        usual = np.fmax(self._usual(changes), self._usual(changes[:, -max(self.recent_changes, 2 * season) :]))
        # In a series that is mostly zeros, the spikes are the signal.
        margin = self.threshold * np.where(usual > 0, usual, np.inf)

        pad, length = max(season, 2), values.shape[1]
        padded = np.pad(values, ((0, 0), (pad, pad)), constant_values=np.nan)
        at = {shift: padded[:, pad + shift : pad + shift + length] for shift in (-season, -2, -1, 1, 2, season)}
        seasons = (at[-season], at[season]) if season > 1 else ()
        high = np.fmax.reduce([np.fmin(at[-1], at[-2]), np.fmin(at[1], at[2]), *seasons]) + margin
        low = np.fmin.reduce([np.fmax(at[-1], at[-2]), np.fmax(at[1], at[2]), *seasons]) - margin
        cleaned = np.where((values > high) | (values < low), np.nan, values)
        last = values[:, -1]
        cleaned[:, -1] = np.where(np.isnan(cleaned[:, -1]) & (season > 1), np.clip(last, low[:, -1], high[:, -1]), last)
        return cleaned

    def _usual(self, changes: np.ndarray) -> np.ndarray:
        count = (~np.isnan(changes)).sum(axis=1, keepdims=True)
        found = np.take_along_axis(np.sort(changes, axis=1), (self.usual_quantile * count).astype(int), axis=1)
        return np.where(count >= self.least_changes, found, np.nan)
