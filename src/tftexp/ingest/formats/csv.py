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
from tftexp.ingest.parse.cells import kind
from tftexp.ingest.table import Table, name_columns
from tftexp.text import pluralize

_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_TOP_BYTES = 4_000_000


def read_delimited(data: bytes, source: str, context: ReadContext) -> Table:
    """`data` is UTF-8."""
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    separator = _separator(data, context)
    context.inferred["separator"] = {"\t": "tab", " ": "space"}.get(separator, separator)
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
    # Rows that all end in a separator are not ragged, and should take the quick path.
    spare = max(width[0][0] - len(names), 0) if width else 0
    cells = _read_body(pa.py_buffer(data).slice(start), separator, len(names), spare, first_line, source, context)
    table = Table(
        source, name_columns(names, cells, typed=False), range(first_line, first_line + len(cells[0])), "line"
    )
    if data.count(b"\n", start) > len(table):
        _check_quotes(table, separator)
    return drop_non_data_rows(table, context)


def _separator(data: bytes, context: ReadContext) -> str:
    if (given := context.config.separator) is not None:
        if len(_NAMED.get(given, given).encode()) != 1 or given in '"\r\n':
            raise InputError(f"data.separator must be one character, tab or space, not {given!r}.")
        return _NAMED.get(given, given)
    if declared := re.match(rb'"?sep=([,;\t|])', data, re.IGNORECASE):
        return declared[1].decode()

    def score(separator: str) -> float:
        rows = [row for row in _top_rows(data[:200_000], separator)[0] if row]
        split = [row for row in rows if len(row) > 1]
        if len(split) < max(len(rows) / 2, 1):
            return 0
        # Decimal commas split every line too, but leave the true separator inside the pieces.
        pieces = [cell for row in split[-20:] for cell in row]
        others = [mark for mark in "\t;|" if mark != separator]
        return len(split) / len(rows) - 2 * sum(any(mark in cell for mark in others) for cell in pieces) / len(pieces)

    merits = {separator: score(separator) for separator in "\t;|,"}
    best = max(merits, key=lambda separator: round(merits[separator], 1))
    if merits[best] > 0:
        return best
    spaced = [row for row in _top_rows(data[:20_000], " ")[0] if len(row) > 1]
    return " " if len(spaced) > 2 and "number" in map(kind, spaced[len(spaced) // 2]) else ","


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

    def read(*, forgiving: bool) -> pa.Table:
        # Rows have numbers only when one thread reads them.
        return pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=not forgiving, block_size=1 << 23),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside if forgiving else None,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )

    def too_many(row: int) -> InputError:
        return InputError(
            f"Line {first_line + row:,} of {source} has more fields than the header's {width}. Quote values that hold "
            f"{separator!r}, or set data.separator or data.header_row."
        )

    try:
        table = read(forgiving=False)
    except pa.ArrowInvalid:
        try:
            table = read(forgiving=True)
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
