"""Find a table's header among the titles, notes and units at the top of a sheet or a text file."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.row_shape import Row, RowShape, has_values, is_blank, kinds_of
from tftexp.forecast.ingest.table import loose
from tftexp.text import format_list

TOP_ROWS = 200
_MOST_ROWS_OF_NOTES = 20
_UNIT = re.compile(r"^[(\[]|^\W+$|[°/%=]|^y{4}|^.{1,3}$")


class Header(NamedTuple):
    names: list[str]
    body: int
    """The index of the first row of data."""
    shape: RowShape


def rows_to_show(context: ReadContext) -> int:
    """How many of the first rows `find_header` needs."""
    return TOP_ROWS + (context.config.header_row or 0)


def find_header(rows: Sequence[Row], source: str, context: ReadContext) -> Header:
    """Find the header: the last mostly filled row of names before the rows that hold dates and numbers."""
    given = context.config.header_row
    filled = [index for index, row in enumerate(rows) if not is_blank(row)]
    if not filled:
        raise InputError(f"{source} is empty. Export it again.")
    if given is not None and given - 1 > filled[-1]:
        raise InputError(f"data.header_row={given}, but {source} has no such row.")
    shape = RowShape.of([kinds_of(row) for row in rows[given or 0 :]])
    index = _guess(rows, shape, filled, context) if given is None else given - 1
    if index != filled[0]:
        context.inferred["header_row"] = index + 1
    if index < 0:
        context.note("There is no header, so the columns are called column 1, column 2 and so on; see data.header_row.")
        body = next((row for row in filled if has_values(kinds_of(rows[row]))), filled[0])
        return Header([f"column {number + 1}" for number in range(len(rows[body]))], body, shape)

    below = [row for row in filled if row > index]
    if not below:
        raise InputError(f"{source} has column names but no rows of data. Export it again.")
    data = (row for row in below[:_MOST_ROWS_OF_NOTES] if shape.holds_data(rows[row]) and not shape.is_label(rows[row]))
    body = next(data, below[0])
    if skipped := [row + 1 for row in below if row < body]:
        context.note(f"Left out below the header, as holding no data: row {format_list(skipped)}; see data.header_row.")
    return Header(list(rows[index]), body, shape)


def _guess(rows: Sequence[Row], shape: RowShape, filled: list[int], context: ReadContext) -> int:
    usual, dates = shape.usual, shape.dates
    if not usual or len(filled) == 1:
        return filled[0] if len(filled) < 3 else max(filled[:20], key=lambda row: sum(map(bool, rows[row])))

    candidates: list[int] = []
    over_values: list[int] = []
    for index in filled:
        row, kinds = rows[index], kinds_of(rows[index])
        cells = dict(enumerate(kinds))
        named = [place for place in usual if place < len(row) and row[place].strip()]
        # An index column often has no name; a title padded to the table's width has only that one.
        full = len(named) >= 0.75 * len(usual) or (
            len(named) == len(usual) - 1 and (len(named) > 1 or not row[0].strip())
        )
        if full and shape.is_time_axis(row) and not (candidates and shape.is_label(row)):
            return index
        odd = shape.odd_cells(kinds)
        fits = not odd and any(cells.get(place) == usual[place] for place in dates or shape.values)
        if fits and (candidates or full):
            break
        if full and (cells.get(dates[0]) != "date" if dates else odd):
            candidates.append(index)
        elif odd and named == list(usual)[-len(named) :]:  # Only the values are named, and not the parts of the time.
            over_values.append(index)
    wanted = {loose(name) for name in context.named_columns()}

    def score(index: int) -> tuple[bool, bool, bool, int]:
        row = [cell.strip() for cell in rows[index] if cell.strip()]
        units = len(set(row)) < len(row) or all(_UNIT.search(cell.lower()) for cell in row)
        valued = has_values(kinds_of(rows[index]))
        return bool(wanted & set(map(loose, row))), not valued, not units, -index if units else index

    best = max(candidates or over_values, key=score, default=-1)
    # Labelled rows such as Title, Unit and Release date describe each column, and the first of them names it.
    labelled = [index for index in candidates if not shape.holds_data(rows[index]) or shape.is_label(rows[index])]
    is_described = any(index > best and "date" in kinds_of(rows[index]) for index in labelled)
    return labelled[0] if is_described and not score(best)[0] else best
