"""Read a sheet of an Excel or OpenDocument workbook."""

import datetime
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice, takewhile
from typing import Any

import pyarrow as pa

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.footer import drop_non_data_rows, find_end, is_gap
from tftexp.forecast.ingest.formats.header import Header, find_header, rows_to_show
from tftexp.forecast.ingest.parse.cells import MISSING, kind
from tftexp.forecast.ingest.table import Table, as_text, loose, name_columns
from tftexp.text import format_list


def read_workbook(data: bytes, source: str, context: ReadContext) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if (wanted := context.config.sheet) is not None:
            names = [name for name in book.sheet_names if loose(name) == loose(wanted)]
            if not names:
                raise InputError(f"{source} has no sheet {wanted!r}. Its sheets: {format_list(book.sheet_names, 20)}.")
        else:
            names = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
            ]
        sheets = {name: sheet for name in names if (sheet := book.get_sheet_by_name(name)).start is not None}
        tops = {
            name: [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=rows_to_show(context))]
            for name, sheet in sheets.items()
        }
    except CalamineError as error:
        raise InputError(
            f"{source} cannot be opened as a workbook: {error}. Save it with no password and no stray cells far from "
            "the table, or as CSV."
        ) from error
    if not sheets:
        raise InputError(f"{source} is empty. Export it again.")
    name = _choose_sheet(tops, source, context)
    if len(book.sheet_names) > 1:
        context.inferred["sheet"] = name
    headers, body, _ = header = find_header(tops[name], source, context)
    rows = _without_footer(sheets[name].to_python(skip_empty_area=False), header, context)[body:]
    columns = name_columns(headers, [_column(cells) for cells in zip(*rows, strict=True)], typed=False)
    return drop_non_data_rows(Table(source, columns, range(body + 1, body + 1 + len(rows))), tops[name][:body], context)


def _without_footer(rows: list[list[Any]], header: Header, context: ReadContext) -> list[list[Any]]:
    """Page headings within the table become empty rows, so that every other row keeps its number."""

    def rows_from(index: int) -> Iterator[list[str]]:
        return (list(map(_text, row)) for row in islice(rows, index, None))

    empty = [all(isinstance(cell, str) for cell in row) and is_gap(row) for row in rows]
    starts = (index for index in range(header.body + 1, len(rows)) if empty[index - 1] and not empty[index])
    first_rows = list(takewhile(lambda row: not is_gap(row), islice(rows_from(header.body), rows_to_show(context))))
    end, titles = find_end(
        header, first_rows, ((start + 1, partial(rows_from, start)) for start in starts), "row", context
    )
    for number in titles:
        empty[number - 1] = True
    return [[""] * len(row) if empty[index] else row for index, row in enumerate(rows[: end and end - 1])]


def _choose_sheet(tops: dict[str, list[list[str]]], source: str, context: ReadContext) -> str:
    if context.from_training("sheet") in tops:
        return str(context.from_training("sheet"))
    wanted = {loose(name) for name in context.named_columns()}

    def holds_data(rows: list[list[str]]) -> bool:
        return sum(kind(cell) in ("number", "date") for row in rows[:50] for cell in row[:50]) >= 10

    names = [name for name, rows in tops.items() if holds_data(rows)] or list(tops)[:1]
    names = [name for name in names if wanted <= {loose(cell) for row in tops[name] for cell in row}] or names
    if len(names) > 1:
        raise context.refuse(
            f"{source} has data on several sheets: {format_list(names, 20)}.",
            f"Choose one, such as data.sheet={names[0]!r}.",
            "Save the one to forecast from on its own.",
        )
    return names[0]


def _column(cells: tuple[Any, ...]) -> pa.Array:
    """Keep numbers as numbers where the column has nothing else: as text, 1.234 could mean 1234."""
    if all(isinstance(cell, int | float) or (isinstance(cell, str) and cell.lower() in MISSING) for cell in cells):
        return pa.array([None if isinstance(cell, str) else float(cell) for cell in cells], pa.float64())
    return pa.array(map(_text, cells), pa.string())


def _text(cell: Any) -> str:
    if isinstance(cell, datetime.datetime):
        # Times are stored as fractions of a day, and filling a column down leaves them milliseconds off.
        return str((cell + datetime.timedelta(milliseconds=500)).replace(microsecond=0)).removesuffix(" 00:00:00")
    text = as_text(cell)
    # A fourth decimal shows that the point is not a thousands mark.
    return text + "0" if isinstance(cell, float) and re.fullmatch(r"-?\d+\.\d{3}", text) else text
