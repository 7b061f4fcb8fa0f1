"""Find the values of known covariates at which the target is zero, such as `open=0`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Closures:
    zeros: float = 0.98
    """A covariate's value closes a series if the target is zero at this share of the steps that have it."""
    least_steps: int = 3
    """There must be this many such steps."""
    other_zeros: float = 0.9
    """Less than this share of the other steps may be zeros."""
    chance: float = 1e-4
    """The zeros must be less likely than this to come by chance."""
    most_values: int = 200
    """Of a covariate with more values than this, only the least is tried."""

    def find(self, columns: Sequence[np.ndarray], target: np.ndarray) -> list[list[float]]:
        """The closing values of each column. All arrays are [stretch of one series, step].

        The surest value is taken first, and the others are judged on the steps that it leaves. So a Sunday closes
        nothing where a flag already says which shops are closed, and the few that open on Sundays are forecast.
        """
        found: list[list[float]] = [[] for _ in columns]
        seen, zero = ~np.isnan(target), target == 0
        candidates = []
        for place, column in enumerate(columns):
            values = np.unique(column[seen & np.isfinite(column)])
            for value in values if len(values) <= self.most_values else values[:1]:
                here = zero[seen & (column == value)]
                candidates.append((-here.mean(), -len(here), place, float(value)))
        for _, _, place, value in sorted(candidates):
            here = seen & (columns[place] == value)
            others = seen & ~here & here.any(axis=1, keepdims=True)
            if here.sum() >= self.least_steps and others.any() and zero[here].mean() >= self.zeros:
                usual = zero[others].mean()
                # Where zeros are common, a run of them must also be too long for chance.
                if usual < self.other_zeros and usual ** here.sum() < self.chance:
                    found[place].append(value)
                    seen = seen & ~here
        return [sorted(values) for values in found]


def holds_for_window(closes: np.ndarray, history: np.ndarray) -> np.ndarray:
    """bool[window, 1]: false if the window's own history was mostly not zero at the steps that `closes` marks."""
    marked = closes[:, : history.shape[1]]
    return (marked & (np.abs(history) > 0)).sum(axis=1, keepdims=True) <= (marked & (history == 0)).sum(
        axis=1, keepdims=True
    )
