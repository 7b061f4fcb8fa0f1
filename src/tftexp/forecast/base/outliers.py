"""Find one-off values, such as a bulk order, so that a window's statistics do not repeat them."""

from __future__ import annotations

import numpy as np

_USUAL_CHANGE, _THRESHOLD = 0.85, 3.0
"""An outlier stands out by `_THRESHOLD` times this quantile of the changes over one season."""
_MIN_CHANGES, _RECENT_CHANGES = 10, 28


def without_outliers(values: np.ndarray, season: int) -> np.ndarray:
    """`values[window, step]` with NaN for each spike or dip of up to two steps that adjacent seasons do not share.

    The last value may be the start of a new level, so it is only pulled in, and not even that without a season.
    """
    changes = np.abs(values[:, season:] - values[:, :-season])
    usual = np.fmax(_usual(changes), _usual(changes[:, -max(_RECENT_CHANGES, 2 * season) :]))
    # In a series that is mostly zeros, the spikes are the signal.
    margin = np.where(usual > 0, _THRESHOLD * usual, np.inf)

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


def _usual(changes: np.ndarray) -> np.ndarray:
    count = (~np.isnan(changes)).sum(axis=1, keepdims=True)
    found = np.take_along_axis(np.sort(changes, axis=1), (_USUAL_CHANGE * count).astype(int), axis=1)
    return np.where(count >= _MIN_CHANGES, found, np.nan)
