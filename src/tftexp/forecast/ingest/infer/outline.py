"""Tables laid out for the eye, whose date or id stands only on the first row of its group."""

from dataclasses import replace

import numpy as np

from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import is_named_as_id
from tftexp.forecast.ingest.parse.cells import kind
from tftexp.forecast.ingest.table import Column, Table


def filled_down(table: Table, time: list[Column], context: ReadContext) -> Table:
    """Each empty cell of such a column takes the value above it, as a pivot table or merged cells mean it."""
    columns, ids = dict(table.columns), [table.get(name) for name in context.config.names("ids") or []]
    before_time = list(table.columns.values())[: list(table.columns).index(time[0].name)]
    for column in table.columns.values():
        is_id = column in ids or bool(column.sample and is_named_as_id(column))
        is_label = column in before_time and column.is_text and any(kind(text) == "word" for text in column.sample[:1])
        if not (is_id or is_label or column in time) or not _heads_groups(column):
            continue
        is_empty = column.codes < 0
        # A new series starts its times again. A holiday's name, or a part of a key that some series lack, does not.
        starts_again = (np.diff(time[0].codes) < 0)[~is_empty[1:]]
        if column not in time and not (starts_again.mean() > 0.5 if len(starts_again) else is_id):
            continue
        context.note(f"The empty cells of {column.name!r} take the value above them.")
        columns[column.name] = column.take(np.maximum.accumulate(np.where(is_empty, 0, np.arange(len(table)))))
    return replace(table, columns=columns)


def _heads_groups(column: Column) -> bool:
    """Whether its values are often followed by an empty cell, and never by themselves."""
    above, below = column.codes[:-1], column.codes[1:]
    is_filled = above >= 0
    if not is_filled[:1].any() or (below >= 0).all() or (above == below)[is_filled].any():
        return False
    return bool(np.mean(below[is_filled] < 0) > 1 / 3)
