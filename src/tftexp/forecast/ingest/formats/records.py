"""Read JSON: one object for each row, a line each or in an array."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tftexp.errors import InputError
from tftexp.forecast.ingest.formats.arrow import to_arrow
from tftexp.forecast.ingest.parse.cells import kind
from tftexp.forecast.ingest.table import Table, as_text, name_columns
from tftexp.text import format_list

Record = dict[str, Any]


def read_json(data: bytes, source: str) -> Table:
    # JSON Lines are an array without its brackets and commas.
    try:
        documents = json.loads(b"[" + re.sub(rb"}(?=[ \t]*[\r\n]\s*{)", b"},", data) + b"]")
    except json.JSONDecodeError as error:
        raise InputError(f"Line {error.lineno:,} of {source} is not valid JSON: {error.msg}.") from error
    is_enclosed = len(documents) == 1 and not _is_flat(documents[0])
    records = _records(documents[0] if is_enclosed else documents, source)
    names = list(dict.fromkeys(name for record in records for name in record))
    cells = [to_arrow([record.get(name) for record in records]) for name in names]
    return Table(source, name_columns(names, cells, typed=True), range(1, len(records) + 1), "record")


def _is_flat(node: Any) -> bool:
    return isinstance(node, dict) and not any(isinstance(value, list | dict) for value in node.values())


def _records(document: Any, source: str) -> list[Record]:
    """The document's one array of rows. Others may describe it, such as a list of its fields."""
    arrays = dict(_arrays(document, ""))
    if len(arrays) > 1:
        arrays = {key: records for key, records in arrays.items() if _has_figures(records[0])}
    if len(arrays) > 1:
        raise InputError(f"{source} has rows under several keys: {format_list(list(arrays))}. Join them in one array.")
    if not arrays:
        raise InputError(f"{source} must hold one flat JSON object for each row, as orient='records' writes in pandas.")
    return arrays.popitem()[1]


def _arrays(node: Any, path: str) -> Iterator[tuple[str, list[Record]]]:
    """The outermost arrays of objects, each with the keys that lead to it."""
    if isinstance(node, list) and node and all(isinstance(item, dict) for item in node):
        yield path, node
    elif isinstance(node, list | dict):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _arrays(child, f"{path}/{key}")


def _has_figures(record: Record) -> bool:
    """Whether it could hold a time and a value."""
    return sum(kind(as_text(value)) in ("number", "date") for value in record.values()) >= 2
