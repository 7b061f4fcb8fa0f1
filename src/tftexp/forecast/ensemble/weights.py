"""The ensemble's weights: those with the least validation loss, shrunk towards equal ones."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

_SHRINKAGE, _MAX_PERIODS = 0.3, 20
"""A squared distance from equal weights costs this share of the loss, over the number of periods in validation.
Even many periods are one stretch of time, so there is a limit to what they prove."""
_STEP = 0.05
"""Weights move in steps of this size, and a smaller one is not worth its model's time."""


def choose_weights(
    loss: Callable[[np.ndarray], float], shares: Sequence[float], periods: int, kept: Collection[int]
) -> np.ndarray:
    """Weights that add up to 1. `shares` says what counts as equal. Those at the places `kept` never fall to 0."""
    count = len(shares)
    equal = weights = np.array(shares) / sum(shares)
    if not (reference := loss(equal)) > 0:
        return equal

    def cost(trial: np.ndarray) -> float:
        return loss(trial) / reference + _SHRINKAGE / min(periods, _MAX_PERIODS) * float(((trial - equal) ** 2).sum())

    lowest = 1.0
    while True:
        moves = []
        for giver, taker in zip(*np.nonzero((weights > 0)[:, None] & ~np.eye(count, dtype=bool)), strict=True):
            amount = _STEP if weights[giver] >= 2 * _STEP - 1e-9 else weights[giver]
            if giver not in kept or amount < weights[giver]:
                moves.append(weights + amount * (np.eye(count)[taker] - np.eye(count)[giver]))
        costs = [cost(move) for move in moves]
        if not costs or not min(costs) < lowest - 1e-9:
            return weights
        lowest, weights = min(costs), moves[int(np.argmin(costs))]
