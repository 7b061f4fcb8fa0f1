"""Read CSV and its relatives. Every cell stays text, so that no leading zero or decimal comma is lost."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.footer import RULE, drop_non_data_rows, find_end, is_gap
from tftexp.forecast.ingest.formats.header import Header, find_header, rows_to_show
from tftexp.forecast.ingest.formats.row_shape import Row, RowShape
from tftexp.forecast.ingest.formats.separator import find_separator, separator_name
from tftexp.forecast.ingest.table import Table, name_columns
from tftexp.text import pluralize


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

    top = list(itertools.islice(_rows(data, separator, 0), rows_to_show(context)))
    rows, ends = [row for row, _ in top], [end for _, end in top]
    names, body, shape = header = find_header(rows, source, context)
    first_rows = list(itertools.takewhile(lambda row: not is_gap(row), rows[body:]))
    width = Counter(len(row) for row in first_rows if len(row) > 1).most_common(1)
    if width and width[0][0] == len(names) + 1 and [row[0] for row in rows[body : body + 2]] == ["1", "2"]:
        names = ["", *names]  # R leaves the column of row names out of the header.
    first_line = (ends[body - 1] if body else 0) + 1
    start = _line_start(data, first_line)
    data = _without_footer(data, separator, start, header, first_rows, context)
    # If most rows end in a separator, read spare columns, so that they are not set aside one by one as ragged.
    spare = max(width[0][0] - len(names), 0) if width else 0
    text = pa.py_buffer(data).slice(start)
    cells = _read_body(text, separator, len(names), spare, shape, first_line, source, context)
    lines = range(first_line, first_line + len(cells[0]))
    table = Table(source, name_columns(names, cells, typed=False), lines, "line", _format_hint(context))
    if data.count(b"\n", start) > len(table):
        _check_quotes(table, separator)
    return drop_non_data_rows(table, rows[:body], context)


def _format_hint(context: ReadContext) -> str:
    """What to try if the columns come out wrong, which is how a wrong guess of the format shows."""
    if context.trained:
        return " If these look wrong, save the file as CSV in UTF-8."
    return " If these look wrong, set data.separator, data.encoding or data.header_row."


def _rows(data: bytes, separator: str, start: int) -> Iterator[tuple[list[str], int]]:
    """The rows from a byte on, each with the number of lines read so far."""
    stream = io.BytesIO(data)
    stream.seek(start)
    reader = csv.reader((line.decode(errors="ignore") for line in stream), delimiter=separator)
    # After a quote that never closes. The rows before it are enough here, and the full read reports it.
    with suppress(csv.Error):
        for row in reader:
            yield row, reader.line_num


def _line_start(data: bytes, number: int) -> int:
    return sum(map(len, itertools.islice(io.BytesIO(data), number - 1)))


def _without_footer(
    data: bytes, separator: str, start: int, header: Header, first_rows: Sequence[Row], context: ReadContext
) -> bytes:
    """Page headings within the table become empty lines, so that every other line keeps its number."""

    def rows_from(offset: int) -> Iterator[Row]:
        return (row for row, _ in _rows(data, separator, offset))

    def gaps() -> Iterator[tuple[int, Callable[[], Iterator[Row]]]]:
        nothing = f"[ {re.escape(separator)}]*"
        line, quotes, seen = data.count(b"\n", 0, start) + 1, 0, start
        for gap in re.compile(f"\n(?:{nothing}(?:{RULE}{nothing})?\n)+".encode()).finditer(data, start):
            line, quotes = line + data.count(b"\n", seen, gap.end()), quotes + data.count(b'"', seen, gap.end())
            seen = gap.end()
            if quotes % 2 == 0:
                yield line, partial(rows_from, seen)

    end, titles = find_end(header, first_rows, gaps(), "line", context)
    if end is None and not titles:
        return data
    lines = data.split(b"\n")[: None if end is None else end - 1]
    while re.fullmatch(RULE, lines[-1].decode(errors="ignore").strip(f" {separator}")) or not lines[-1].strip():
        lines.pop()
    for number in titles:
        lines[number - 1] = b""
    return b"\n".join(lines)


def _read_body(
    body: pa.Buffer,
    separator: str,
    width: int,
    spare: int,
    shape: RowShape,
    first_line: int,
    source: str,
    context: ReadContext,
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
        remarks = [row for row, fields in ragged.items() if any(field.strip() for field in fields[width:])]
        for row in remarks:
            if not shape.ends_in_a_remark(ragged[row], width):
                raise too_many(row)
        if remarks:
            context.note(
                f"Left out: the words after the last column of {pluralize(len(remarks), 'line')}, first "
                f"{ragged[remarks[0]][width].strip()[:40]!r} on line {first_line + remarks[0]:,}."
            )
        short = [row for row, fields in ragged.items() if 1 < len(fields) < width and any(fields[1:])]
        # Some programs drop the empty fields that end a line; when only a few lines are short, it may be damage.
        if short == [len(table) + len(ragged) - 1] and len(table) > 4 and body[-1] != ord("\n"):
            context.note(
                f"The file is cut off in line {first_line + short[0]:,}, whose last field is left out. Export it again."
            )
            ragged[short[0]].pop()
        elif 0 < len(short) < len(table) / 4:
            context.note(
                f"{pluralize(len(short), 'line')} had fewer fields than the header, first line "
                f"{first_line + short[0]:,}; "
                "the last fields were taken as empty. Check that the file was not cut off."
            )
        padded = [[*fields[:width], *[""] * len(names)][: len(names)] for fields in ragged.values()]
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
