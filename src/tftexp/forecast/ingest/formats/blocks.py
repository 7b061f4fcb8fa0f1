"""A report that has a titled block of rows for each series. The titles become a column."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import is_named_as_id
from tftexp.forecast.ingest.parse.cells import kind
from tftexp.forecast.ingest.table import Column, Table, coded_column

TITLE = "title"


def reads_blocks(context: ReadContext) -> bool:
    """A saved model can tell blocks apart only by ids that it has."""
    schema = context.trained
    return schema is None or TITLE in schema.ids or bool(schema.ids and schema.reading.get("layout") == "long")


def with_titles(table: Table, titles: dict[int, str], context: ReadContext) -> Table:
    """`titles` are by line. They are kept if rows would otherwise share their time and their ids."""
    is_wanted = TITLE in (context.trained.ids if context.trained else context.config.names("ids") or [])
    lines = sorted(titles)
    if not lines or not len(table) or TITLE in table.columns or not (is_wanted or lines[-1] > table.lines[0]):
        return table
    first = next(iter(table.columns.values()))
    keys = [column.codes for column in table.columns.values() if column is first or _is_key(column)]
    if not is_wanted and not pd.DataFrame(dict(enumerate(keys))).duplicated().any():
        return table
    codes, texts = pd.factorize(pd.Series(["untitled", *(titles[line] for line in lines)]))
    column = coded_column(TITLE, codes[np.searchsorted(lines, table.lines)].astype(np.int32), list(texts))
    context.note(f"The title of each block of rows is read as the column {TITLE!r}.")
    return replace(table, columns={TITLE: column, **table.columns})


def _is_key(column: Column) -> bool:
    return any(kind(text) in ("word", "date") for text in column.sample[:20]) or is_named_as_id(column)
