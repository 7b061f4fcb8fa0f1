"""What the doctor finds, and the settings that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

_CLEARLY_FASTER = 1.15
"""A short timing varies by about this much, and the defaults have merits besides speed."""


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    text: str
    """What was found. Unless the status is ok, it ends with the fix."""

    def __str__(self) -> str:
        return f"{'FAILED' if self.status == 'failed' else self.status:8} {self.name:14} {self.text}"


@dataclass(frozen=True)
class Timing:
    name: str
    overrides: tuple[str, ...]
    """What selects it on the command line."""
    ranks: int
    n_jobs: int
    step_ms: float
    trials_an_hour: float
    """Unpruned trials of the configured length, with the time that each takes to start and to end."""


def timing_table(timings: Sequence[Timing]) -> str:
    rows = [f"{'':28} {'ms a step':>10} {'trials an hour':>15}"]
    rows += [f"{one.name:28} {one.step_ms:10.1f} {one.trials_an_hour:15.0f}" for one in timings]
    return "\n".join(rows)


def recommended(default: Timing, placements: Sequence[Timing], precisions: Sequence[Timing]) -> list[str]:
    """The overrides of the best placement and the best precision, each only if it clearly beats the default."""
    overrides: list[str] = []
    if placements:
        best = max(placements, key=lambda one: one.trials_an_hour)
        overrides += best.overrides if best.trials_an_hour > _CLEARLY_FASTER * default.trials_an_hour else ()
    if precisions:
        best = min(precisions, key=lambda one: one.step_ms)
        overrides += best.overrides if _CLEARLY_FASTER * best.step_ms < default.step_ms else ()
    return overrides
