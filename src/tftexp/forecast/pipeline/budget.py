"""`time_limit`: the search leaves a reserve, and each optional step of finishing first looks at what is left of it."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

_AMPLE_SECONDS, _AMPLE_TRIALS = 180.0, 4
"""Finishing is taken to need no more than these seconds, plus the time of so many of the longest trials."""
_AFTER_TRAINING, _AFTER_OPTIONAL_STEPS = 0.4, 0.2
"""The shares of the reserve that must be left when all training stops, and when the last optional step starts."""
_LEAST_FIT_SECONDS = 3.0
"""A shorter fit is of no use."""


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf
    """The `time.time()` by which the command should end."""
    reserve: float = 0.0
    """The seconds that the search leaves."""

    @classmethod
    def of(cls, started: float, deadline: float, trial_seconds: Sequence[float]) -> Budget:
        """The reserve is half of the time since the search started, unless its trials show that less is ample."""
        if math.isinf(deadline):
            return cls()
        ample = _AMPLE_SECONDS + _AMPLE_TRIALS * max(trial_seconds, default=math.inf)
        return cls(deadline, min(max(deadline - started, 0) / 2, ample))

    @property
    def is_limited(self) -> bool:
        return math.isfinite(self.deadline)

    def fit_seconds(self, fits: int = 1) -> float:
        """For each of so many fits, which share the time that is left for training. Zero if it is too little."""
        seconds = (self.deadline - _AFTER_TRAINING * self.reserve - time.time()) / fits
        return seconds if seconds >= _LEAST_FIT_SECONDS else 0.0

    @property
    def allows_optional_step(self) -> bool:
        return time.time() < self.deadline - _AFTER_OPTIONAL_STEPS * self.reserve
