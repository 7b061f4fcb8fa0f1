"""A table of named columns as the file holds them, before any column is parsed or given a role."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftexp.errors import InputError
from tftexp.text import format_list

UNNAMED = re.compile(r"unnamed( \d+)?")
_SAMPLE = 200


class Column:
    """Cells of one Arrow type. Text is parsed once for each distinct value, which is what keeps long tables quick."""

    def __init__(self, name: str, cells: pa.Array | pa.ChunkedArray, *, typed: bool = True) -> None:
        self.name = name
        self.cells = pa.chunked_array([cells]) if isinstance(cells, pa.Array) else cells
        self.typed = typed
        """Whether the source has types, so that text made of digits is meant as text."""
        self.type = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        self.is_text = pa.types.is_string(self.type) or pa.types.is_large_string(self.type)
        self.is_time = pa.types.is_temporal(self.type)

    @cached_property
    def coded(self) -> tuple[np.ndarray, pa.Array]:
        """An index into the distinct values for each row, or -1 for an empty cell; and those values, text trimmed."""
        cells = self.cells if pa.types.is_dictionary(self.cells.type) else self.cells.dictionary_encode()
        merged = cells.unify_dictionaries().combine_chunks()
        indices = merged.indices.cast(pa.int32())
        codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
        if self.is_time or cells is self.cells:
            # Keep only the dictionary-encoded copy, which is smaller.
            self.cells, cells = pa.chunked_array([merged]), None
            pa.default_memory_pool().release_unused()
        used = np.zeros(len(merged.dictionary) + 1, bool)
        used[codes] = True
        values = _trim(merged.dictionary) if self.is_text else merged.dictionary
        if pa.types.is_floating(self.type):
            used[:-1] &= ~np.isnan(values.to_numpy(zero_copy_only=False))
        distinct = pc.if_else(pa.array(used[:-1]), values, None).dictionary_encode()
        if len(distinct.dictionary) == len(values):
            return codes, distinct.dictionary
        return np.append(distinct.indices.fill_null(-1).to_numpy(), np.int32(-1))[codes], distinct.dictionary

    @property
    def codes(self) -> np.ndarray:
        return self.coded[0]

    @cached_property
    def texts(self) -> list[str]:
        """The distinct values as text."""
        return [as_text(value) for value in self.coded[1].to_pylist()]

    @cached_property
    def sample(self) -> list[str]:
        """The text of some filled cells from all over the column. Empty only if the column is."""
        size = len(self.cells)
        spread = self.cells.take(np.unique(np.linspace(0, size - 1, min(size, _SAMPLE)).astype(np.int64)))
        return [text for value in spread.to_pylist() if (text := as_text(value))] or self.texts[:_SAMPLE]

    def share(self, pattern: str) -> float:
        """The part of the sample that matches a pattern."""
        return sum(bool(re.fullmatch(pattern, text)) for text in self.sample) / max(len(self.sample), 1)

    def cell(self, row: int) -> str:
        return as_text(self.cells[int(row)].as_py())

    def release(self) -> None:
        """Free the cells of a column that has been used, so that the table shrinks while the panel is filled."""
        del self.cells
        vars(self).pop("coded", None)
        pa.default_memory_pool().release_unused()

    def take(self, rows: np.ndarray) -> "Column":
        if not self.is_text:
            return Column(self.name, self.cells.take(rows), typed=self.typed)
        return coded_column(self.name, self.codes[rows], self.coded[1], typed=self.typed)


@dataclass(frozen=True)
class Table:
    source: str
    """What to call the table in messages."""
    columns: dict[str, Column]
    lines: range | np.ndarray
    """Each row's line or row number in the source."""
    unit: str = "row"
    format_hint: str = ""
    """A sentence to follow a list of the columns in an error, if the file's format had to be guessed."""

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.unit} {self.lines[int(row)]:,}"

    def take(self, rows: np.ndarray) -> "Table":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        lines = self.lines.start + rows if isinstance(self.lines, range) else self.lines[rows]
        return replace(self, columns=columns, lines=lines)

    def only(self, names: Iterable[str]) -> "Table":
        return replace(self, columns={name: self.columns[name] for name in names})

    def get(self, name: str) -> Column | None:
        """The column of this name, or failing that the one that differs only in case, spaces or underscores."""
        if name in self.columns:
            return self.columns[name]
        wanted = loose(name) or "unnamed"
        matches = [other for other in self.columns if loose(other) == wanted]
        if len(matches) > 1:
            raise InputError(
                f"{name!r} fits several columns of {self.source}: {format_list(matches)}. Spell one exactly."
            )
        return self.columns[matches[0]] if matches else None

    def find(self, name: str, wanted_by: str) -> Column:
        if (column := self.get(name)) is not None:
            return column
        close = difflib.get_close_matches(name, list(self.columns), n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(
            f"{self.source} has no column {name!r}, which {wanted_by} names.{hint} "
            f"Its columns: {format_list(list(self.columns), 30)}.{self.format_hint}"
        )

    def fresh_name(self, name: str) -> str:
        """`name`, or a variant of it that no column has."""
        while name in self.columns:
            name += "_"
        return name


def coded_column(name: str, codes: np.ndarray, values: pa.Array | list[str], *, typed: bool = True) -> Column:
    return Column(name, pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), values), typed=typed)


def name_columns(headers: Sequence[Any], cells: Sequence[Any], *, typed: bool) -> dict[str, Column]:
    """Pair cells with names that are trimmed, never empty and never repeated."""
    columns: dict[str, Column] = {}
    seen: Counter[str] = Counter()
    for header, values in zip(headers, cells, strict=True):
        base = re.sub(r"\s*[\r\n]\s*", " ", as_text(header))
        if not base or re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", base):
            base = "unnamed"
        name = base
        while name in columns:
            seen[base] += 1
            name = f"{base} {seen[base] + 1}" if base == "unnamed" else f"{base} (copy {seen[base]})"
        columns[name] = Column(name, values, typed=typed)
    return columns


def loose(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def words(name: str) -> list[str]:
    """The lower-case words of a column name, whether it is written with spaces, underscores or capitals."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def as_text(value: Any) -> str:
    """A cell as a text file would hold it, so that a table means the same in every format."""
    if value is None or value != value:
        return ""
    if isinstance(value, str) and value.isascii():
        return value.strip().strip("\x00")
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return str(int(value))
    return unicodedata.normalize("NFC", str(value)).replace("\xa0", " ").strip().strip("\x00\ufeff")


def _trim(values: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        values = pa.array([as_text(value) for value in values.to_pylist()], pa.string())
    values = pc.utf8_trim(values, " \t\r\n\x00").cast(pa.string())
    return pc.if_else(pc.equal(values, ""), None, values)
