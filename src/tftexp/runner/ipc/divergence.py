"""Compare the ranks' checksums of their weights, and name the likely cause of a difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_ON_PURPOSE = "If they should differ, set ddp.check_ranks=false."


@dataclass(frozen=True)
class Difference:
    message: str
    fatal: bool
    """Whether the weights were meant to be the same. Otherwise each rank may train a model of its own."""


def compare(ranks: Sequence[dict[str, Any]], when: str) -> Difference | None:
    """The first difference among the ranks' `Replicas.details` or `history`. What only some ranks have is their own."""

    def differing(part: str) -> list[str]:
        shared = [name for name in ranks[0][part] if all(name in rank[part] for rank in ranks)]
        return [name for name in shared if len({rank[part][name] for rank in ranks}) > 1]

    if names := differing("declared"):
        if differing("steps"):
            cause = "They took different numbers of optimiser steps. Skip a step on all ranks or on none."
        elif differing("rates"):
            cause = (
                "Their learning rates differ, perhaps because a scheduler reads a value that is each rank's own. "
                "Give it trial.mean(value), or log that value with sync_dist=True."
            )
        else:
            cause = (
                "Look for code that changes weights or gradients on some ranks only, or from a rank's own data or "
                "random numbers, and for a forward pass that bypasses the wrapped model."
            )
        where = names[0].partition(": ")[2]
        return Difference(f"the ranks' weights differ {when}, first at {where}. {cause} {_ON_PURPOSE}", True)
    if differing("loose"):
        cause = (
            "Nothing combines the gradients of weights that an optimiser trains. Pass the model that holds them "
            "through trial.wrap, and create all of its parameters before that."
        )
        return Difference(f"the ranks' weights differ {when}. {cause} {_ON_PURPOSE}", ranks[0]["unwrapped"])
    return None
