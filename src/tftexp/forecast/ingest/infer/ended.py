"""Tell the series that have ended from those that are late, slow or between seasons."""

import numpy as np

from tftexp.forecast.data.timeline import Timeline
from tftexp.forecast.ingest.build.reindex import RowIndex
from tftexp.forecast.ingest.infer.absent_rows import LONG_BREAK_DAYS

_LATE_STEPS, _LATE_DAYS = 3, 7
"""A report may be this far behind in any table."""
_MARGIN = 1.5
"""A break may be this much longer than an earlier one. Seasons do not begin on the same day each year."""
_CHANCE = 0.001


def longest_break(index: RowIndex, target: np.ndarray) -> int:
    """The most steps without a value that any series has come back from."""
    edges = np.flatnonzero(np.diff(np.isnan(target), prepend=False, append=False))
    begins, ends = edges[::2], edges[1::2]
    return int((ends - begins)[~np.isin(ends, index.offsets)].max(initial=0))


def ended_series(
    index: RowIndex, target: np.ndarray, end: int, timeline: Timeline, known_break: int, *, omits_zeros: bool
) -> np.ndarray:
    """bool[series], as seen from the point `end`. `known_break` is the table's `longest_break`."""
    step_days, silences = timeline.days or 1, end - index.ends
    longest = min(LONG_BREAK_DAYS / step_days, (end - index.starts.min()) / 4)
    usual = max(_LATE_STEPS, round(min(longest, max(_LATE_DAYS / step_days, _MARGIN * known_break))))
    ended, off_season = np.zeros((2, len(silences)), bool)
    for series in np.flatnonzero(silences > usual):
        length, silence = index.lengths[series], silences[series]
        steps = np.flatnonzero(~np.isnan(target[index.offsets[series] :][:length]))
        # The chance that all of a slow mover's sales fall before the silence.
        if not omits_zeros or (length / (length + silence)) ** (len(steps) - 1) < _CHANCE:
            off_season[series] = silence <= _MARGIN * np.diff(steps).max(initial=0)
            ended[series] = not off_season[series]
    if omits_zeros:
        # A product in its first year has no season to show, but those that stopped with it may.
        for season_end in np.unique(index.ends[off_season]):
            ended &= (abs(index.ends - season_end) > usual) | (index.lengths * step_days > 365)
    return ended
