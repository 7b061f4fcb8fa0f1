"""`trainer.schedule`: how long a network trains, and at which share of its learning rate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel


@dataclass
class Schedule:
    batches: float = 4.0
    """A default epoch has this many batches, times the horizons in a series and the number of series to the powers
    below. Series share their shocks, so more periods count for more than more series."""
    period_power: float = 0.35
    series_power: float = 0.15
    least_batches: int = 8
    most_batches: int = 50
    warm_up: float = 0.1
    """The learning rate rises over this share of the steps, and then falls linearly."""
    warm_up_steps: int = 30
    """It rises over this many steps if the number of steps is not known."""
    final_rate: float = 0.02
    """It ends at this share of its peak."""
    refit_length: float = 0.3
    """A refit starts from trained weights, so it takes this share of its trial's length."""
    refit_rate: float = 0.3
    """And this share of its learning rate."""
    update_length: float = 0.4
    """Of a refit's. An update trains twice, and is repeated on much the same rows month after month."""

    def default_batches(self, panel: Panel, ends: np.ndarray, factor: float = 1.0) -> int:
        periods = max(float(np.median(ends)) / panel.schema.horizon, 1.0)
        batches = self.batches * periods**self.period_power * len(panel) ** self.series_power
        return max(1, round(factor * float(np.clip(batches, self.least_batches, self.most_batches))))

    def rate_factor(self, step: int, steps: int | None) -> float:
        if steps is None:
            return min(1.0, (step + 1) / self.warm_up_steps)
        falling = max(self.final_rate, (steps - step) / max((1 - self.warm_up) * steps, 1e-9))
        return min(1.0, (step + 1) / max(self.warm_up * steps, 1e-9), falling)
