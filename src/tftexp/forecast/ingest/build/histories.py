"""Decide what the steps without a row hold, and where each series' history ends."""

from functools import partial

import numpy as np
import pandas as pd

from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.timeline import Timeline
from tftexp.forecast.ingest.build.reindex import RowIndex
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer import absent_rows
from tftexp.forecast.ingest.infer.absent_rows import History, Meaning
from tftexp.forecast.ingest.infer.ended import ended_series

_SERIES_READ, _STEPS_READ = 300, 3_000_000
_STEPS_COMPARED, _LACKING_SHARE = 6, 0.2
"""A last step is incomplete if it lacks this share of the rows that its place in so many earlier seasons had."""


def empty_is_absent(index: RowIndex, target: np.ndarray, points: np.ndarray, context: ReadContext) -> bool:
    """A wide table, or one with a row for every series and step, leaves empty what another would leave out."""
    if context.trained:
        return bool(context.from_training("empty_is_absent"))
    is_complete = not index.absent_steps and np.count_nonzero(points == index.last_point) >= len(index.kept)
    has_markers = context.markers or context.config.na_values
    has_blanks = np.count_nonzero(np.isnan(target)) > index.future.size and not has_markers
    return bool(context.inferred["layout"] != "long" or (is_complete and has_blanks and not len(index.repeated)))


def absent_steps(index: RowIndex, target: np.ndarray, context: ReadContext) -> np.ndarray:
    """bool[panel row]"""
    absent = np.isnan(target) if context.inferred["empty_is_absent"] else index.absent()
    absent[index.future] = False
    return absent


def omitted_zeros(index: RowIndex, target: np.ndarray, last: int, season: int, context: ReadContext) -> np.ndarray:
    """As `absent_steps`, but without those of the point `last` if the export seems to have stopped within it."""
    absent = absent_steps(index, target, context)
    steps = (last - index.starts)[:, None] - season * np.arange(1 + _STEPS_COMPARED)
    running = (steps[:, -1] >= 0) & (steps[:, 0] < index.lengths)
    rows = index.offsets[:-1, None][running] + steps[running]
    counts, shares = (~absent[rows]).sum(axis=0), (~absent[rows[:, 1:]]).mean(axis=1)
    # Slow movers come and go by chance, and steady sellers do not.
    usual, chance = counts[1:].min(), 3 * np.sqrt(np.sum(shares * (1 - shares)))
    if context.shares_calendar and usual - counts[0] > max(_LACKING_SHARE * usual, chance, 1):
        absent[rows[:, 0]] = False
    return absent


def meaning_of_gaps(
    index: RowIndex, target: np.ndarray, points: np.ndarray, timeline: Timeline, source: str, context: ReadContext
) -> Meaning | None:
    """`data.fill`, as given or as a sample of the series shows it. None if there is no gap to explain."""
    given = context.config.fill
    if context.trained or given in ("mask", "zero"):
        return Meaning(given or "mask", "as for the model's own table" if context.trained else "data.fill says so")
    gapped = np.add.reduceat(np.isnan(target), index.offsets[:-1], dtype=np.int64) > index.future.shape[1]
    if not gapped.any() and given is None:
        return None
    chosen = np.union1d(*(_spread_over(np.flatnonzero(some)) for some in (gapped, ~gapped)))
    absent, end = absent_steps(index, target, context), int(index.ends.max())
    ended = ended_series(index, target, end, timeline, context.inferred["longest_break"], omits_zeros=False)
    is_current = ~ended & context.shares_calendar
    histories = []
    for series in chosen:
        skipped = max(0, index.lengths[series] - _STEPS_READ // len(chosen))
        rows = slice(index.offsets[series] + skipped, index.offsets[series] + index.lengths[series])
        silence = (0, (end - index.ends[series]) * is_current[series])
        values, gaps = (
            np.pad(target[rows], silence, constant_values=np.nan),
            np.pad(absent[rows], silence, constant_values=True),
        )
        histories.append(History(int(index.starts[series] + skipped), values, gaps))
    if given == "closed":
        return Meaning(given, "data.fill says so", absent_rows.closed_steps(histories, timeline)[1])
    closures = _closures(index, points)
    infer = partial(absent_rows.infer_fill, closures=closures, timeline=timeline)
    meaning = infer(histories, summed=context.config.duplicates == "sum")
    if meaning is None or meaning.fill != "zero":
        # Zeros that are written only in the test period do not change what the absent rows before it mean.
        earlier = infer(_before_the_test(histories, context.config), summed=False)
        meaning = earlier if earlier and earlier.fill == "zero" else meaning
    if meaning is None and not context.inferred["empty_is_absent"]:
        raise absent_rows.refuse_open_meaning(source, index.absent_steps)
    return meaning or Meaning("mask", "their cells are empty")


def history_ends(
    index: RowIndex,
    target: np.ndarray,
    empty_rows: tuple[np.ndarray, np.ndarray],
    timeline: Timeline,
    last: int,
    cutoff: int | None,
    context: ReadContext,
) -> np.ndarray:
    """The point after each history. On a shared calendar that is the same for all series that have not ended.

    `empty_rows` are the series and points of the rows without a target, and `last` is the table's last point with one.
    """
    (series, points), omits_zeros, dated = empty_rows, context.fill == "zero", timeline.unit != "step"
    end = 1 + (last if cutoff is None else cutoff)
    if context.shares_calendar or (cutoff is not None and dated):
        known_break = max(context.inferred["longest_break"], context.from_training("longest_break") or 0)
        ended = ended_series(index, target, min(end, last + 1), timeline, known_break, omits_zeros=omits_zeros)
        if context.inferred["layout"] == "long":  # Rows for the steps to forecast ask for a forecast.
            ended &= ~np.isin(index.kept, series[points >= end])
        return np.where(ended, index.ends, end)
    if cutoff is not None:
        return np.full_like(index.ends, end)
    # A table that omits zeros also omits those after a series' last sale.
    return np.where(omits_zeros and dated & ~np.isin(index.kept, series[points == last]), end, index.ends)


def _before_the_test(histories: list[History], config: DataConfig) -> list[History]:
    """Up to where a default test period begins at the earliest."""
    begin, end = (
        min(series.start for series in histories),
        max(series.start + len(series.values) for series in histories),
    )
    cutoff = end - int(config.held_out_year_share * (end - begin))
    earlier = (history.only(history.start + np.arange(len(history.values)) < cutoff) for history in histories)
    return [history for history in earlier if len(history.seen)] or histories


def _spread_over(series: np.ndarray) -> np.ndarray:
    return series[:: len(series) // _SERIES_READ + 1]


def _closures(index: RowIndex, points: np.ndarray) -> np.ndarray:
    """The points at which several series are running, but none has a row."""
    written = np.sort(pd.unique(points))
    gaps = [np.arange(written[at] + 1, written[at + 1]) for at in np.flatnonzero(np.diff(written) > 1)]
    empty = np.concatenate([written[:0], *gaps])
    running = np.searchsorted(np.sort(index.starts), empty, "right") - np.searchsorted(
        np.sort(index.ends), empty, "right"
    )
    return empty[running >= 3]
