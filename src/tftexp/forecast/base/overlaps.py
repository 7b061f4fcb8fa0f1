"""Windows of a long series share most of their steps, so what depends only on nearby steps is computed once for all."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_WORTH_SHARING = 0.6
"""The largest share of the work that may remain. Beyond it, the copying costs more than it saves."""


def map_overlapping(
    function: Callable[..., np.ndarray], *arrays: np.ndarray, starts: np.ndarray, shareable: np.ndarray, reach: int
) -> np.ndarray:
    """`function(*arrays)`, to the last bit. The arrays are [window, step], and a window begins at row `starts[window]`.

    The `shareable` windows must hold the same values at the same row. A step's result must depend on nothing further
    than `reach` steps from it.
    """
    count, length = arrays[0].shape
    order = np.lexsort((starts, shareable))
    # The windows are laid end to end, each as far as the next one begins.
    own = np.full(count, length)
    own[:-1] = np.where(shareable[order[:-1]], np.minimum(np.diff(starts[order]), length), length)
    if own.sum() + 4 * reach * count >= _WORTH_SHARING * count * length:
        return function(*arrays)
    places = np.empty(count, np.int64)
    places[order] = np.cumsum(own) - own
    taken = np.repeat(order * length - places[order], own) + np.arange(own.sum())
    line = function(*(array.take(taken)[None] for array in arrays))[0]
    result = sliding_window_view(line, length)[places]
    if reach:  # At its ends, a window must not see its neighbours.
        result[:, :reach] = function(*(array[:, : 2 * reach] for array in arrays))[:, :reach]
        result[:, -reach:] = function(*(array[:, -2 * reach :] for array in arrays))[:, -reach:]
    return result
