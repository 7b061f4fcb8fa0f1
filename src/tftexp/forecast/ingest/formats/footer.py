"""Find where a table ends: leave out the totals, notes, legends and further tables below it."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, takewhile

import numpy as np
import pyarrow.compute as pc

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.blocks import reads_blocks, with_titles
from tftexp.forecast.ingest.formats.header import TOP_ROWS, Header
from tftexp.forecast.ingest.formats.row_shape import Row, is_blank
from tftexp.forecast.ingest.parse.cells import TOTAL, kind
from tftexp.forecast.ingest.table import UNNAMED, Column, Table
from tftexp.text import format_list, pluralize

RULE = r"[_=-]{5,}"
"""A line drawn across the page. Like an empty row, it may end a table."""
_FOOTER_ROWS, _MOST_GAPS = 30, 2000


def is_gap(row: Row) -> bool:
    return is_blank(row) or bool(re.fullmatch(RULE, "".join(row).strip()))


def find_end(
    header: Header,
    first_rows: Sequence[Row],
    gaps: Iterable[tuple[int, Callable[[], Iterable[Row]]]],
    unit: str,
    context: ReadContext,
) -> tuple[int | None, list[int]]:
    """The number of the first line that is no longer the table's, if any, and those of page headings within it.

    Each gap has the number of the line after it, and gives the rows from there on.
    """
    titles: list[int] = []

    def is_data(row: Row) -> bool:
        several = sum(bool(cell.strip()) for cell in row) > 1
        return several and header.shape.holds_data(row) and not header.shape.is_time_axis(row)

    for line, following in islice(gaps, _MOST_GAPS):
        rows = islice(following(), TOP_ROWS)
        between = list(takewhile(lambda row: not is_data(row), rows))
        if not (said := [row for row in between if not is_gap(row)]):
            continue
        below = [row for row in islice(following(), len(between), TOP_ROWS) if is_data(row)]
        headers = [place for place, row in enumerate(between) if sum(kind(cell) != "empty" for cell in row) > 1]
        start = f"{unit} {line:,} on ({next(cell.strip() for cell in said[0] if cell.strip())[:40]})"
        if not below and len(between) < TOP_ROWS and not any(map(header.shape.holds_data, said[:1])):
            context.note(f"Left out below the data, as notes: from {start}.")
            return line, titles
        if not below or not headers:
            continue
        repeats = _trimmed(between[headers[-1]]) == _trimmed(header.names)
        if repeats and (len(said) == 1 or _continues(header, first_rows, below, may_repeat=reads_blocks(context))):
            titles += [line + place for place in headers[:-1]]
            continue
        if not repeats and any(len(row) > 1 and "empty" in map(kind, filter(str.strip, row)) for row in said):
            continue  # Rows whose values are all marked as missing.
        is_alike = len(set(_trimmed(between[headers[-1]])) & set(_trimmed(header.names))) > 1
        goes_on = is_alike and _continues(header, first_rows, below, may_repeat=False)
        if goes_on and context.config.header_row is None and not context.trained:
            raise InputError(
                f"The table goes on under other column names, from {start}. Give both parts the same columns, or "
                f"read only the second with data.header_row={line + headers[-1]}."
            )
        choice = "" if context.trained else f" To read that one, add data.header_row={line + headers[-1]}."
        context.note(f"Left out, as another table: from {start}.{choice}")
        return line, titles
    return None, titles


def _trimmed(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _continues(header: Header, above: Sequence[Row], below: Sequence[Row], *, may_repeat: bool) -> bool:
    """Whether rows under a repeat of the header have times in the same spelling, as a next page or block has."""
    place = (header.shape.dates or [0])[0]
    before, after = ({row[place].strip() for row in rows if len(row) > place} for rows in (above, below))
    spellings = [
        {re.sub(r"[^\W\d]+", "a", re.sub(r"\b\d\b|\d\d", "9", cell)) for cell in times} for times in (before, after)
    ]
    return bool(spellings[0] & spellings[1]) and (may_repeat or 2 * len(before & after) < min(len(before), len(after)))


def drop_non_data_rows(table: Table, above: Sequence[Row], context: ReadContext) -> Table:
    """Drop empty rows, repeats of the header, comments, titles, and the totals and notes below the data.

    `above` are the rows before the table's first, among which its first block may have a title.
    """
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

    # A title stands alone in the first column, over a repeat of the header or in a column of dates.
    alone = np.flatnonzero(~dropped & (filled == 1) & (shown[0].codes >= 0))
    is_dated = 2 * sum(kind(text) == "date" for text in columns[0].sample) > len(columns[0].sample)
    spoken = np.flatnonzero(filled > 1)
    following = np.append(spoken, -1)[np.searchsorted(spoken, alone)]
    titles = dict(enumerate([cells[0] for row in above if len(cells := _trimmed(row)) == 1][-1:]))
    for place, after in zip(alone.tolist(), following, strict=True):
        text = shown[0].texts[shown[0].codes[place]]
        over_header = after >= 0 and repeats[after] == filled[after] and rows[after] - rows[place] == after - place
        if kind(text) != "date" and (over_header or is_dated):
            titles[table.lines[rows[place]]], dropped[place] = text, True
    if dropped.any():
        table = table.take(np.delete(np.arange(len(table)), rows[dropped]))
    return with_titles(table, titles, context)
