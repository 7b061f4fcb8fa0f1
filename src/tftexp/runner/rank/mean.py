"""The weighted mean of the ranks' values, computed so that rounding depends as little as possible on the rank count."""

import math
from collections.abc import Sequence

import numpy as np


def weighted_mean(pairs: Sequence[tuple[float, float]]) -> float:
    """The mean of (value, weight) pairs; NaN when no weight is positive."""
    counted = [(value, weight) for value, weight in pairs if weight > 0]
    values = [value for value, _ in counted]
    if not values:
        return math.nan
    if not all(map(math.isfinite, values)):
        return sum(values)
    if len(set(values)) == 1:
        return values[0]
    return math.fsum(_total(*pair) for pair in counted) / math.fsum(weight for _, weight in counted)


def _total(value: float, weight: float) -> float:
    """`value * weight`, rounded to a whole number if `value` is that number divided by `weight`.

    An accuracy is such a ratio. Recovering its count exactly keeps equal accuracies equal on any number of ranks.
    """
    total = value * weight
    if weight.is_integer() and abs(total) < 2**16:
        ratio = round(total) / weight
        if value in (ratio, float(np.float32(ratio))):
            return round(total)
    elif abs(total) < 2**53 and round(total) / weight == value:
        return round(total)
    return total
