"""What comes before the sampler's choice: whose turn it is among families, and the settings to run as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Params = Mapping[str, Any]


@dataclass(frozen=True)
class Share:
    """One family's part of a search, or the whole of a search without families."""

    n_trials: int
    first: Sequence[Params] = ()
    """Settings to run before the sampler draws any. They may leave some parameters to it."""
    exhaustive: bool = False
    """`first` holds every setting there is."""
    fixed: Params = field(default_factory=dict)
    """The parameters that all of its trials have."""


def next_params(shares: Sequence[Share], trials: Sequence[Params]) -> Params:
    """The parameters to fix in the next trial. They follow from the earlier trials alone, so a resume agrees."""
    candidates = []
    for share in shares:
        own = [trial for trial in trials if share.fixed.items() <= trial.items()]
        untried = [params for params in share.first if not any(params.items() <= trial.items() for trial in own)]
        if untried or not share.exhaustive:
            turn = (len(own) >= share.n_trials, len(own))
            candidates.append((turn, {**share.fixed, **(untried[0] if untried else {})}))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else {}
