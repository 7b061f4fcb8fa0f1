"""The ensemble's weights: those with the least validation loss, shrunk towards equal ones."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Weighting:
    least_gain: float = 0.002
    """The share of the validation loss that a further trial must save. Each costs two refits and slows forecasts."""
    shrinkage: float = 0.3
    """A squared distance from equal weights costs this share of the loss, over the number of periods in validation."""
    most_periods: int = 20
    """Even many periods are one stretch of time, so no more than these count."""
    step: float = 0.05
    """Weights move in steps of this size, and a smaller one is not worth its model's time."""
    base_share: float = 0.5
    """The base's part of equal weights, against 1 for each model. The models already hold the base."""
    uninformed_share: float = 0.1
    """That of a model whose base lacks the known covariates' effects, where another's has them."""

    def choose(
        self, loss: Callable[[np.ndarray], float], shares: Sequence[float], periods: int, kept: Collection[int]
    ) -> np.ndarray:
        """Weights that add up to 1. `shares` says what counts as equal. Those at `kept` never fall to 0."""
        count = len(shares)
        equal = weights = np.array(shares) / sum(shares)
        if not (reference := loss(equal)) > 0:
            return equal

        def cost(trial: np.ndarray) -> float:
            distance = float(((trial - equal) ** 2).sum())
            return loss(trial) / reference + self.shrinkage / min(periods, self.most_periods) * distance

        lowest = 1.0
        while True:
            moves = []
            for giver, taker in zip(*np.nonzero((weights > 0)[:, None] & ~np.eye(count, dtype=bool)), strict=True):
                amount = self.step if weights[giver] >= 2 * self.step - 1e-9 else weights[giver]
                if giver not in kept or amount < weights[giver]:
                    moves.append(weights + amount * (np.eye(count)[taker] - np.eye(count)[giver]))
            costs = [cost(move) for move in moves]
            if not costs or not min(costs) < lowest - 1e-9:
                return weights
            lowest, weights = min(costs), moves[int(np.argmin(costs))]
