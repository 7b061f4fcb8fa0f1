"""Give each row its place in the panel: each series' span, its gaps and its horizon."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.timeline import Timeline
from tftexp.forecast.ingest.build.duplicates import check_duplicates
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.table import Table

MAX_STEPS = 300_000_000
MAX_STEPS_A_ROW = 500
"""Applies above 5 million steps. Sales tables that omit their zeros stay far below it."""


@dataclass(frozen=True)
class RowIndex:
    """Where each row of the table goes in the panel's arrays."""

    kept: np.ndarray
    """The series that have an observed target. The per-series arrays below cover only these."""
    starts: np.ndarray
    lengths: np.ndarray
    offsets: np.ndarray
    places: np.ndarray
    """Each table row's row in the panel; one past the end if it lies outside its series' history and horizon."""
    repeated: np.ndarray
    """The table rows that share their place with another."""
    absent_steps: int
    last_point: int
    first_point: int

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    @property
    def ends(self) -> np.ndarray:
        return self.starts + self.lengths

    @property
    def future(self) -> np.ndarray:
        """int64[S, horizon]: the panel rows after each history."""
        ends = self.offsets[:-1] + self.lengths
        return ends[:, None] + np.arange(self.offsets[1] - ends[0])

    def spread(self, values: np.ndarray, merge: str, out: np.ndarray) -> np.ndarray:
        """Put each table row's value in its place in `out`, merging duplicates, and return `out[:-1]`.

        The last element of `out` receives the rows that have no place. Empty places hold NaN, or the category code 0.
        """
        out[:] = np.nan if out.dtype.kind == "f" else 0
        out[self.places] = values
        if len(self.repeated):
            groups = pd.Series(values[self.repeated]).groupby(self.places[self.repeated])
            merged = groups.sum(min_count=1) if merge == "sum" else groups.agg(merge)
            out[merged.index] = merged
        return out[:-1]

    def absent(self) -> np.ndarray:
        """Which steps of history have no row in the table."""
        absent = np.ones(self.size + 1, bool)
        absent[self.places] = absent[self.future] = False
        return absent[:-1]


def index_rows(
    table: Table,
    series: np.ndarray,
    points: np.ndarray,
    observed: np.ndarray,
    *,
    labels: list[str],
    timeline: Timeline,
    horizon: int,
    context: ReadContext,
) -> RowIndex:
    """Each history runs from the series' first target to its last."""
    first, last = _extent(series, points, len(labels))
    spans = last - first + 1
    _check_size(table, series, points, spans, horizon, labels, timeline, context)
    places = _places(series, points, first, spans)
    taken = np.zeros(spans.sum(), bool)
    taken[places] = True
    distinct, repeated = int(np.count_nonzero(taken)), np.zeros(0, np.int64)
    if distinct < len(places):
        repeated = np.flatnonzero(pd.Series(places).duplicated(keep=False))
        check_duplicates(table, repeated, series, points, labels, timeline, context)
    del places, taken

    starts, ends = (first, last) if observed.all() else _extent(series[observed], points[observed], len(labels))
    kept = np.flatnonzero(starts <= ends)
    absent = int(spans.sum()) - distinct
    index = RowIndex(kept, starts[kept], kept[:0], kept[:0], kept[:0], repeated, absent, last.max(), first.min())
    return with_ends(index, ends[kept] + 1, series, points, horizon, context)


def with_ends(
    index: RowIndex, ends: np.ndarray, series: np.ndarray, points: np.ndarray, horizon: int, context: ReadContext
) -> RowIndex:
    """Each history runs up to the point before its `ends`."""
    starts, sizes = np.zeros((2, int(series.max()) + 1), np.int64)
    starts[index.kept], sizes[index.kept] = index.starts, ends - index.starts + horizon
    if sizes.sum() > (context.config.max_steps or MAX_STEPS):
        raise InputError(
            f"The series and their horizons span {sizes.sum():,} steps, over the limit. Lower data.horizon, choose a "
            "coarser data.freq or raise data.max_steps."
        )
    offsets = np.append(0, np.cumsum(sizes[index.kept]))
    places = _places(series, points, starts, sizes)
    first, last = _extent(series, points, len(starts))
    if ((first < starts) | (last >= starts + sizes)).any():
        places[(points < starts[series]) | (points >= (starts + sizes)[series])] = offsets[-1]
    return replace(index, lengths=ends - index.starts, offsets=offsets, places=places)


def narrow(numbers: np.ndarray) -> np.ndarray:
    """Cast to int32 if the sum of any two values still fits. This halves the memory of per-row arrays."""
    return numbers.astype(np.int32) if np.abs(numbers).max(initial=0) < 2**30 else numbers


def _places(series: np.ndarray, points: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    shifts = np.cumsum(sizes) - sizes - starts
    places = (narrow(shifts) if points.dtype == np.int32 else shifts)[series]
    places += points
    return places


def _extent(series: np.ndarray, points: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each series' first and last point. The first lies after the last for a series with none."""
    first, last = np.full(size, points.max() + 1), np.full(size, points.min() - 1)
    np.minimum.at(first, series, points)
    np.maximum.at(last, series, points)
    return first.astype(np.int64), last.astype(np.int64)


def _check_size(
    table: Table,
    series: np.ndarray,
    points: np.ndarray,
    spans: np.ndarray,
    horizon: int,
    labels: list[str],
    timeline: Timeline,
    context: ReadContext,
) -> None:
    """Refuse, before anything is allocated, a time span that is too long, as a mistyped date causes."""
    total = int(spans.sum(dtype=np.float64))
    if total <= len(points) or total <= (context.config.max_steps or 0):
        return
    distinct = np.sort(pd.unique(points))
    gaps = np.diff(distinct)
    widest = int(gaps.argmax())
    gap, rest = int(gaps[widest]), int(distinct[-1] - distinct[0] - gaps[widest])
    stray = distinct[widest + (widest >= len(gaps) / 2)]
    row = int(np.argmax(points == stray))
    apart = min(widest + 1, len(gaps) - widest) <= max(3, len(distinct) // 100) and spans[series[row]] > gap
    cause = (
        f"{timeline.label(stray)} ({labels[series[row]]}, {table.where(row)} of {table.source}) lies "
        f"{gap:,} steps of {timeline.freq} from the other times."
    )
    # A stray last time would become the origin of every forecast.
    is_last = widest >= len(gaps) / 2 and gap > max(rest / 10, 20, 2 * np.delete(gaps, widest).max(initial=0))
    if is_last and context.trained:  # A short table may end in an outage, which most of its series then share.
        is_last = context.shares_calendar and 2 * len(np.unique(series[points >= stray])) < len(labels)
    if apart and (gap > max(3 * rest, 100) or is_last):
        raise context.refuse(
            cause,
            f"Correct it if it is mistyped; if it is right, add data.max_steps={total + len(spans) * horizon}.",
            "Correct or remove it.",
        )
    limit = context.config.max_steps or min(MAX_STEPS, max(5_000_000, MAX_STEPS_A_ROW * len(points)))
    if total > limit:
        raise context.refuse(
            f"At frequency {timeline.freq}, the {len(points):,} rows of {table.source} would span {total:,} steps; the "
            f"limit is {limit:,}. The longest gap starts at {timeline.label(distinct[widest])}.",
            "Correct mistyped times, choose a coarser data.freq or raise data.max_steps.",
            "Correct mistyped times.",
        )
    if apart and gap > max(rest / 10, 20):
        context.note(f"{cause} Check that it is not mistyped.")
