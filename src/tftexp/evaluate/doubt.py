"""Whether a network has earned its say in the median.

A small table is memorised within a few hundred steps, and the best of many epochs and trials then wins on validation by
luck. Unless a known input tells the network something that the linear forecast cannot see, it has to win clearly.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tftexp.evaluate.metrics import Actuals, terms

if TYPE_CHECKING:
    from tftexp.data.panel import Panel

FEW_HORIZONS = 500
"""Back-to-back horizons in the training period, over all series."""


def in_doubt(panel: Panel, train_end: np.ndarray) -> bool:
    schema = panel.schema
    return not (schema.declared_known or schema.holidays) and bool(train_end.sum() < FEW_HORIZONS * schema.horizon)


def clearly_better(actuals: Actuals, forecast: np.ndarray, rival: np.ndarray) -> bool:
    """Whether the median's scaled error is lower by two standard errors over the windows."""
    gains = (terms(actuals, rival)["scaled"] - terms(actuals, forecast)["scaled"]).sum(axis=1)
    return len(gains) > 1 and bool(gains.mean() > 2 * gains.std(ddof=1) / math.sqrt(len(gains)))
