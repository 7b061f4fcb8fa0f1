"""Find a table among the titles, notes, units and totals that surround it in a sheet or a text file."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tftexp.errors import InputError
from tftexp.ingest.context import ReadContext
from tftexp.ingest.parse.cells import TOTAL, kind
from tftexp.ingest.table import UNNAMED, Column, Table, loose
from tftexp.text import format_list, pluralize

TOP_ROWS = 200
"""How many rows `find_header` should be shown."""
_WIDEST = 60
_FOOTER_ROWS = 30


class Header(NamedTuple):
    names: list[str]
    body: int
    """The index of the first row of data."""


def find_header(rows: Sequence[Sequence[str]], source: str, context: ReadContext) -> Header:
    """Find the header: the last mostly filled row of names before the rows that hold dates and numbers."""
    kinds = [[kind(cell) for cell in row[:_WIDEST]] for row in rows]
    filled = [index for index, row in enumerate(rows) if any(cell.strip() for cell in row)]
    if not filled:
        raise InputError(f"{source} is empty. Export it again.")
    if context.config.header_row is None:
        index = _guess(rows, kinds, filled, context)
    elif (index := context.config.header_row - 1) > filled[-1]:
        raise InputError(f"data.header_row={index + 1}, but {source} has no such row among its first {TOP_ROWS}.")
    if index != filled[0]:
        context.inferred["header_row"] = index + 1
    if index < 0:
        context.note("There is no header, so the columns are called column 1, column 2 and so on.")
        body = next((row for row in filled if {"number", "date"} & set(kinds[row])), filled[0])
        return Header([f"column {number + 1}" for number in range(len(rows[body]))], body)

    below = [row for row in filled if row > index]
    if not below:
        raise InputError(f"{source} has column names but no rows of data. Export it again.")
    body = next((row for row in below[:4] if {"number", "date"} & set(kinds[row])), below[0])
    if skipped := [row + 1 for row in below if row < body]:
        context.note(f"Left out below the header, as holding no date or number: row {format_list(skipped)}.")
    return Header(list(rows[index]), body)


def _guess(rows: Sequence[Sequence[str]], kinds: list[list[str]], filled: list[int], context: ReadContext) -> int:
    valued = [index for index in filled if {"number", "date"} & set(kinds[index])]
    if not valued or len(filled) == 1:
        return filled[0] if len(filled) < 3 else max(filled[:20], key=lambda row: sum(map(bool, rows[row])))
    votes: dict[int, Counter[str]] = {}
    for index in valued[len(valued) // 2 :]:
        for place, found in enumerate(kinds[index]):
            if found != "empty":
                votes.setdefault(place, Counter())[found] += 1
    usual = {place: votes[place].most_common(1)[0][0] for place in sorted(votes)}
    values = [place for place, found in usual.items() if found != "word"]
    dates = [place for place in values if usual[place] == "date"]

    candidates: list[int] = []
    for index in filled:
        row, cells = rows[index], dict(enumerate(kinds[index]))
        named = sum(place < len(row) and bool(row[place].strip()) for place in usual)
        # An index column often has no name; a title padded to the table's width has only that one.
        full = named >= 0.75 * len(usual) or (named == len(usual) - 1 and (named > 1 or not row[0].strip()))
        if full and _is_time_axis(row, dates):
            return index
        odd = [place for place in values if cells.get(place, "empty") not in (usual[place], "empty")]
        if not odd and any(cells.get(place) == usual[place] for place in dates or values) and (candidates or full):
            break
        if full and (cells.get(dates[0]) != "date" if dates else odd):
            candidates.append(index)
    wanted = {loose(name) for name in context.named_columns()}

    def score(index: int) -> tuple[bool, bool, bool, int]:
        row = [cell.strip() for cell in rows[index] if cell.strip()]
        units = len(set(row)) < len(row) or all(re.search(r"^[(\[]|^\W+$|[°/%]|^y{4}|^.{1,3}$", c.lower()) for c in row)
        has_values = any(found in ("number", "date") for found in kinds[index])
        return bool(wanted & set(map(loose, row))), not has_values, not units, -index if units else index

    return max(candidates, key=score, default=-1)


def _is_time_axis(row: Sequence[str], date_columns: list[int]) -> bool:
    """Whether a row runs through dates, years or steps, as the header of a table with a row for each series does."""
    cells = [cell.strip() for cell in row[:_WIDEST]]
    if len({cell for place, cell in enumerate(cells) if place not in date_columns and kind(cell) == "date"}) >= 3:
        return True
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    if len(numbers) < 3 or any(kind(cells[place]) == "date" for place in date_columns if place < len(cells)):
        return False
    steps = set(np.abs(np.diff(numbers)).tolist())
    if all(re.fullmatch(r"(1[6-9]|20)\d\d(\d\d){0,2}", str(number)) for number in numbers):
        ordered = numbers in (sorted(numbers), sorted(numbers, reverse=True)) and 0 not in steps
        return ordered and (len(steps) == 1 or len(numbers) >= 6)
    return steps == {1} and len(set(numbers)) == len(numbers) >= 8


def drop_non_data_rows(table: Table, context: ReadContext) -> Table:
    """Drop empty rows, repeats of the header, comments, and the totals and notes below the data."""
    table = table.only(name for name, column in table.columns.items() if not UNNAMED.fullmatch(name) or column.sample)
    columns = list(table.columns.values())
    if len(columns) < 2:
        return table
    # Every such row shows in the first two columns, so that only a few rows need a look at all their cells.
    suspects = np.arange(len(table)) >= len(table) - _FOOTER_ROWS
    for column in columns[:2]:
        cells = column.cells
        if column.is_text:
            cells = pc.match_substring_regex(cells, r"^[\s\x1a]*($|#|```|//)")
            cells = pc.or_(cells, pc.ends_with(column.cells, column.name))
        else:
            cells = cells.is_null()
        suspects |= cells.fill_null(True).to_numpy()
    rows = np.flatnonzero(suspects)
    shown = [Column(column.name, column.cells.take(rows)) for column in columns]
    filled = np.sum([column.codes >= 0 for column in shown], axis=0)
    repeats = np.sum([np.append(np.array(c.texts, object) == c.name, False)[c.codes] for c in shown], axis=0)
    comment = np.array([text.startswith(("#", "```", "//", "\x1a")) for text in shown[0].texts] + [False])
    dropped = (filled == 0) | ((repeats == filled) & (filled > 1)) | (comment[shown[0].codes] & (filled == 1))

    notes = []
    for place in range(len(rows) - 1, max(len(rows) - _FOOTER_ROWS, 0), -1):
        texts = [column.texts[code] for column in shown if (code := column.codes[place]) >= 0]
        if dropped[place]:
            continue
        is_note = len(texts) == 1 and kind(texts[0]) == "word" and (" " in texts[0] or ":" in texts[0])
        is_total = any(
            (code := column.codes[place]) >= 0
            and TOTAL.fullmatch(column.texts[code])
            and np.count_nonzero(whole.codes == whole.codes[rows[place]]) == 1
            for column, whole in zip(shown, columns, strict=True)
        )
        if not is_note and not is_total:
            break
        dropped[place] = True
        notes.append(f"{table.where(rows[place])} ({texts[0][:40]})")
    if notes:
        context.note(f"Left out below the data, as totals or notes: {format_list(notes[::-1])}.")
    if repeated := np.count_nonzero(dropped & (filled > 1) & (repeats == filled)):
        context.note(f"Left out: {pluralize(repeated, 'repeat')} of the header.")
    if not dropped.any():
        return table
    return table.take(np.delete(np.arange(len(table)), rows[dropped]))
