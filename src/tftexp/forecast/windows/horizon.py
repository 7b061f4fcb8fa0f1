"""What changes smoothly along a long horizon is fitted at some of its steps, so that the cost does not grow with it."""

import numpy as np

_MOST_STEPS = 256


def fitted_steps(horizon: int) -> np.ndarray:
    """All steps of an ordinary horizon. Of a longer one, the first and the last, and ever fewer between them."""
    if horizon <= _MOST_STEPS:
        return np.arange(horizon)
    return np.unique(np.geomspace(1, horizon, _MOST_STEPS).round().astype(np.int64)) - 1


def over_horizon(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """[horizon, k], from `values[step, k]` at `fitted_steps`."""
    return np.column_stack([np.interp(np.arange(steps[-1] + 1), steps, column) for column in values.T])
