"""Read CSV and its relatives. Every cell stays text, so that no leading zero or decimal comma is lost."""

import csv
import io
import itertools
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tftexp.errors import InputError
from tftexp.ingest.context import ReadContext
from tftexp.ingest.formats.header import TOP_ROWS, drop_non_data_rows, find_header
from tftexp.ingest.formats.separator import find_separator, separator_name
from tftexp.ingest.table import Table, name_columns
from tftexp.text import pluralize

_TOP_BYTES = 4_000_000


def read_delimited(data: bytes, source: str, context: ReadContext) -> Table:
    """Read UTF-8 text as a table, without the titles, notes and totals around it."""
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    separator = find_separator(data, context)
    context.inferred["separator"] = separator_name(separator)
    if separator == " ":
        data = re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]+", b" ", data))
    elif (padded := separator.encode() + b' "') in data:
        data = data.replace(padded, separator.encode() + b'"')

    rows, ends = _top_rows(data, separator)
    names, body = find_header(rows, source, context)
    width = Counter(len(row) for row in rows[body:] if len(row) > 1).most_common(1)
    if width and width[0][0] == len(names) + 1 and [row[0] for row in rows[body : body + 2]] == ["1", "2"]:
        names = ["", *names]  # R leaves the column of row names out of the header.
    start, first_line = 0, (ends[body - 1] if body else 0) + 1
    for _ in range(first_line - 1):
        start = data.index(b"\n", start) + 1
    # If most rows end in a separator, read spare columns, so that they are not set aside one by one as ragged.
    spare = max(width[0][0] - len(names), 0) if width else 0
    cells = _read_body(pa.py_buffer(data).slice(start), separator, len(names), spare, first_line, source, context)
    lines = range(first_line, first_line + len(cells[0]))
    table = Table(source, name_columns(names, cells, typed=False), lines, "line", _format_hint(context))
    if data.count(b"\n", start) > len(table):
        _check_quotes(table, separator)
    return drop_non_data_rows(table, context)


def _format_hint(context: ReadContext) -> str:
    """What to try if the columns come out wrong, which is how a wrong guess of the format shows."""
    if context.trained:
        return " If these look wrong, save the file as CSV in UTF-8."
    return " If these look wrong, set data.separator, data.encoding or data.header_row."


def _top_rows(data: bytes, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the number of the line on which each ends."""
    top = data if len(data) <= _TOP_BYTES else data[: data.rfind(b"\n", 0, _TOP_BYTES) + 1]
    reader = csv.reader(io.StringIO(top.decode(errors="ignore"), newline="\n"), delimiter=separator)
    rows, ends = [], []
    try:
        for row in itertools.islice(reader, TOP_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:
        pass  # A quote that never closes. The rows before it are enough here, and the full read reports it.
    return rows, ends


def _read_body(
    body: pa.Buffer, separator: str, width: int, spare: int, first_line: int, source: str, context: ReadContext
) -> list[pa.ChunkedArray]:
    names = [str(place) for place in range(width + spare)]
    ragged: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = [row.text]
        return "skip"

    def too_many(row: int) -> InputError:
        return InputError(
            f"Line {first_line + row:,} of {source} has more fields than the header's {width}. Quote values that hold "
            f"{separator!r}, or set data.separator or data.header_row."
        )

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            # Arrow numbers the rows that it sets aside only when one thread reads them.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 23),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        ragged = {row: next(csv.reader(text, delimiter=separator), []) for row, text in ragged.items()}
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(f"{source} cannot be split into fields; look for a quote that never closes.") from error
    if ragged:
        for row, fields in ragged.items():
            if any(field.strip() for field in fields[width:]):
                raise too_many(row)
        short = [row for row, fields in ragged.items() if 1 < len(fields) < width and any(fields[1:])]
        # Some programs drop the empty fields that end a line; when only a few lines are short, it may be damage.
        if 0 < len(short) < len(table) / 4:
            context.note(
                f"{pluralize(len(short), 'line')} had fewer fields than the header, first line "
                f"{first_line + short[0]:,}; "
                "the last fields were taken as empty. Check that the file was not cut off."
            )
        padded = [[*fields, *[""] * len(names)][: len(names)] for fields in ragged.values()]
        whole = np.delete(np.arange(len(table) + len(ragged)), list(ragged))
        table = pa.concat_tables([table, pa.table(list(map(list, zip(*padded, strict=True))), names=names)])
        table = table.take(np.argsort(np.append(whole, list(ragged))))
    for extra in table.columns[width:]:
        if (row := pc.index(pc.not_equal(pc.utf8_trim_whitespace(extra), ""), True).as_py()) >= 0:
            raise too_many(row)
    return table.columns[:width]


def _check_quotes(table: Table, separator: str) -> None:
    """A quoted cell may hold line breaks, but one that holds whole rows comes from a stray quote."""
    whole_row = f"\n([^\n{re.escape(separator)}]*{re.escape(separator)}){{{min(len(table.columns) - 1, 50)}}}"
    for column in table.columns.values():
        if (row := pc.index(pc.match_substring_regex(column.cells, whole_row), True).as_py()) >= 0:
            raise InputError(
                f"A quote on {table.where(row)} of {table.source}, in {column.name!r}, is not closed and swallows the "
                "lines after it. Close it or remove it."
            )
