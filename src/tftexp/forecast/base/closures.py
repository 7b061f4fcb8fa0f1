"""Find the values of known covariates at which the target is zero, such as `open=0`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_ZEROS, _LEAST_STEPS, _OTHER_ZEROS = 0.98, 3, 0.9
"""A value closes a series if this share of at least so many steps with it are zeros, and fewer of the other steps."""
_CHANCE = 1e-4
_MAX_VALUES = 200
"""Of a covariate with more values than this, only the least is tried."""


def find_closures(columns: Sequence[np.ndarray], target: np.ndarray) -> list[list[float]]:
    """The closing values of each column. All arrays are [stretch of one series, step].

    The surest value is taken first, and the others are judged on the steps that it leaves. So a Sunday closes nothing
    where a flag already says which shops are closed, and the few that open on Sundays are forecast.
    """
    found: list[list[float]] = [[] for _ in columns]
    seen, zero = ~np.isnan(target), target == 0
    candidates = []
    for place, column in enumerate(columns):
        values = np.unique(column[seen & np.isfinite(column)])
        for value in values if len(values) <= _MAX_VALUES else values[:1]:
            here = zero[seen & (column == value)]
            candidates.append((-here.mean(), -len(here), place, float(value)))
    for _, _, place, value in sorted(candidates):
        here = seen & (columns[place] == value)
        others = seen & ~here & here.any(axis=1, keepdims=True)
        if here.sum() >= _LEAST_STEPS and others.any() and zero[here].mean() >= _ZEROS:
            usual = zero[others].mean()
            # Where zeros are common, a run of them must also be too long for chance.
            if usual < _OTHER_ZEROS and usual ** here.sum() < _CHANCE:
                found[place].append(value)
                seen = seen & ~here
    return [sorted(values) for values in found]


def holds_for_window(closes: np.ndarray, history: np.ndarray) -> np.ndarray:
    """bool[window, 1]: false if the window's own history was mostly not zero at the steps that `closes` marks."""
    marked = closes[:, : history.shape[1]]
    return (marked & (np.abs(history) > 0)).sum(axis=1, keepdims=True) <= (marked & (history == 0)).sum(
        axis=1, keepdims=True
    )
