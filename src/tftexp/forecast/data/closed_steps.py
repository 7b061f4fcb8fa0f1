"""Steps that never occur, such as the nights and weekends of an office."""

import numpy as np

from tftexp.forecast.data.timeline import DAY, SECOND, Timeline

_WEEKS_READ = 26
"""Opening hours change, so only the latest weeks count."""
_CHANCE = 0.01


def slots_in_a_week(timeline: Timeline) -> int:
    """A slot is a step, or a minute if that is longer. There are none if steps do not divide a week."""
    if timeline.unit == "tick":
        return -(-7 * DAY // max(timeline.stride, 60 * SECOND))
    return 7 if timeline.unit in ("day", "weekday") and timeline.stride == 1 else 0


def slots_of(timeline: Timeline, points: np.ndarray) -> np.ndarray:
    """Where in the week each point lies, on the local clock."""
    local = timeline.times(points).tz_localize(None).asi8
    return local % (7 * DAY) * slots_in_a_week(timeline) // (7 * DAY)


def slots_seen(timeline: Timeline, history: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """For each slot: whether the series has a value there, and whether it lacks one too often for that to be chance."""
    size = slots_in_a_week(timeline)
    history = history[: np.flatnonzero(~np.isnan(history)).max(initial=-1) + 1]
    skipped = max(0, len(history) - round(7 * _WEEKS_READ / timeline.days))
    observed = ~np.isnan(history[skipped:])
    slots = slots_of(timeline, start + np.arange(skipped, len(history)))
    seen, never = np.bincount(slots[observed], minlength=size) > 0, np.zeros(size, bool)
    steps_in_a_slot = max(1.0, 7 / timeline.days / size) if timeline.unit == "tick" else 1.0
    # A few days show the nights, and only a few weeks the weekends.
    for cycle in (size, size // 7) if size > 7 and size % 7 == 0 else (size,):
        occasions = np.bincount(slots % cycle, minlength=cycle) / steps_in_a_slot
        is_empty = np.bincount(slots[observed] % cycle, minlength=cycle) == 0
        elsewhere = observed[~is_empty[slots % cycle]]
        gap_rate = (np.count_nonzero(~elsewhere) + 1) / (len(elsewhere) + 2)
        never |= np.resize(is_empty & (occasions >= 2) & (cycle * gap_rate**occasions < _CHANCE), size)
    return seen, never
