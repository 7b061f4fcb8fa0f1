"""Choosing which trials to average."""

from collections.abc import Callable, Sequence

MIN_GAIN = 0.002
"""The share of the validation loss that a member must save: each one costs two refits and slows every forecast."""


def choose_members(candidates: Sequence[int], loss: Callable[[Sequence[int]], float], most: int) -> list[int]:
    """Start from the first candidate, and keep adding the one that lowers `loss` most, for as long as one does."""
    chosen, rest = [candidates[0]], list(candidates[1:])
    lowest = loss(chosen)
    while rest and len(chosen) < most:
        value, candidate = min((loss([*chosen, candidate]), candidate) for candidate in rest)
        if not value < lowest * (1 - MIN_GAIN):
            break
        chosen.append(candidate)
        rest.remove(candidate)
        lowest = value
    return chosen
