"""The ensemble's weights, from each candidate's own validation loss.

Weights that minimise the average's loss do worse on later periods. They follow the accidents of validation, where a
poor forecast can earn weight only because its bias happens to cancel the others'.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Weighting:
    least_gain: float = 0.002
    """The share of the validation loss that a further trial must save. Each costs two refits and slows forecasts."""
    power: float = 5.0
    """A weight is the candidate's share over its loss to a power: this times the root of the number of periods."""
    most_power: float = 16.0
    least_weight: float = 0.04
    """A smaller one is not worth its model's time."""
    base_share: float = 0.5
    """The base's share, against 1 for each model. The models already hold the base."""
    naive_share: float = 0.3
    """That of a naive forecast."""
    pretrained_share: float = 2.0
    """That of a pretrained model. Its errors are unlike the others', and it has not been fitted to this table's."""
    uninformed_share: float = 0.1
    """That of a model whose base lacks the known covariates' effects, where another's has them."""

    def choose(self, losses: Sequence[float], shares: Sequence[float], periods: int) -> np.ndarray:
        """Weights that add up to 1. The first never falls to 0."""
        each = np.array(losses)
        relative = np.divide(each.min(), each, out=np.ones(len(each)), where=each > 0)
        weights = np.array(shares) * relative ** min(self.power * periods**0.5, self.most_power)
        weights = weights / (weights.sum() or 1)
        weights[0] = max(weights[0], self.least_weight, np.finfo(float).tiny)
        weights[weights < self.least_weight] = 0
        return weights / weights.sum()
