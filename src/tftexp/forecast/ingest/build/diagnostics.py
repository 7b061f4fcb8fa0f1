"""Point out what is legal in a table but may not be what its owner expects."""

import re

import numpy as np

from tftexp.forecast.ingest.build.reindex import RowIndex
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.overrides import override
from tftexp.text import format_list, pluralize


def note_missing_marker(name: str, values: np.ndarray, context: ReadContext) -> None:
    """Add a notice if the lowest or highest value looks like a marker of missing values, such as -999."""
    if context.trained:
        return
    for extreme, side in ((np.fmin.reduce(values), -1), (np.fmax.reduce(values), 1)):
        nines = bool(re.fullmatch(r"-?9{2,}(\.9+)?|-9+8|32767|65535|-32768|-?1e\+[23]\d", f"{extreme:.10g}"))
        if not nines and not (side < 0 and extreme < 0 and extreme % 1 == 0):
            continue
        marked = values == extreme
        rest = values[~marked & ~np.isnan(values)]
        if len(np.unique(rest[:100_000])) < 5 or (not nines and np.count_nonzero(marked) < 2):
            continue
        gap = extreme - rest.max() if side > 0 else rest.min() - extreme
        only_negative = side < 0 and rest.min() >= 0 and (gap > 1 or marked.mean() > 0.02)
        if gap > np.ptp(rest) or only_negative:
            marker = int(extreme) if extreme % 1 == 0 and abs(extreme) < 1e15 else float(extreme)
            earlier = [notice for notice in context.notices if notice.startswith(f"{marker} looks like")]
            given = [
                float(text) if re.fullmatch(r"-?\d+\.?\d*", text) else text
                for text in context.config.names("na_values") or []
            ]
            if not earlier:
                context.note(
                    f"{marker} looks like a marker of missing values: {name!r} has it "
                    f"{pluralize(np.count_nonzero(marked), 'time')}, and otherwise runs from {rest.min():g} to "
                    f"{rest.max():g}. It is read as a number; if it is a marker, add "
                    f"{override('na_values', [*given, marker])}."
                )


def note_series(
    target: np.ndarray, row_index: RowIndex, labels: list[str], empty: np.ndarray, dated: bool, context: ReadContext
) -> None:
    """Add notices for empty, constant and discontinued series, and for many absent steps."""

    def name(series: np.ndarray, what: str) -> None:
        if len(series):
            context.note(
                f"{what}: {pluralize(len(series), 'series')} ({format_list([labels[one] for one in series])})."
            )

    name(empty, "Left out, with no observed target")
    ends = row_index.starts + row_index.lengths
    if dated:
        name(row_index.kept[ends < ends.max()], "Ending before the table does, so forecast from an earlier time")
    if context.origin is not None:
        after_gap = np.isnan(target[row_index.future[:, 0] - 1])
        name(row_index.kept[after_gap], "Forecast from before a gap at the origin; remove any that are discontinued")
    if context.trained:
        return
    low, high = np.fmin.reduceat(target, row_index.offsets[:-1]), np.fmax.reduceat(target, row_index.offsets[:-1])
    name(row_index.kept[(low == high) & (low == 0)], "All zero")
    name(row_index.kept[(low == high) & (low != 0) & (row_index.lengths > 1)], "Constant")
    if context.config.fill == "zero":
        context.note("Absent steps count as zeros" + (", up to the table's last time." if dated else "."))
    elif row_index.absent_steps > 0.1 * row_index.lengths.sum():
        context.note(
            f"{row_index.absent_steps:,} steps have no row and are masked. If they are zeros, add data.fill=zero; "
            "if the frequency is too fine, set data.freq."
        )
