"""What a table's rows of data look like, so that titles, headers and notes can be told from them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median_high

import numpy as np

from tftexp.forecast.ingest.parse.cells import kind

Row = Sequence[str]
_WIDEST = 60
_LONG_RUN = 12


def kinds_of(row: Row) -> list[str]:
    return [kind(cell) for cell in row[:_WIDEST]]


def has_values(kinds: Sequence[str]) -> bool:
    return "number" in kinds or "date" in kinds


def is_blank(row: Row) -> bool:
    return not any(cell.strip() for cell in row)


@dataclass(frozen=True)
class RowShape:
    usual: dict[int, str]
    """The most common kind of cell in each column that has any."""

    @classmethod
    def of(cls, kinds: Sequence[Sequence[str]]) -> "RowShape":
        """From the later rows of the first table, which are the least likely to be headers."""
        end = 0
        for starts_with_time, run in groupby(kinds, lambda row: len(row) > 1 and has_values(row[:1])):
            end += (length := len(list(run)))
            if starts_with_time and length >= _LONG_RUN and end < len(kinds) and set(kinds[end]) <= {"empty"}:
                break
        valued = [row for row in kinds[:end] if has_values(row)]
        votes: dict[int, Counter[str]] = {}
        later = valued[len(valued) // 2 :]
        width = median_high(map(len, later or [()]))
        for row in later:
            for place, cell_kind in enumerate(row[:width]):
                if cell_kind != "empty":
                    votes.setdefault(place, Counter())[cell_kind] += 1
        return cls({place: votes[place].most_common(1)[0][0] for place in sorted(votes)})

    @property
    def values(self) -> list[int]:
        """The columns of numbers or dates."""
        return [place for place, cell_kind in self.usual.items() if cell_kind != "word"]

    @property
    def dates(self) -> list[int]:
        return [place for place, cell_kind in self.usual.items() if cell_kind == "date"]

    def odd_cells(self, kinds: Sequence[str]) -> list[int]:
        return [at for at in self.values if at < len(kinds) and kinds[at] not in (self.usual[at], "empty")]

    def holds_data(self, row: Row) -> bool:
        """A number counts in a column of dates too, where it may be a year."""
        kinds = kinds_of(row)
        return any(at < len(kinds) and kinds[at] in (self.usual[at], "number") for at in self.values)

    def is_label(self, row: Row) -> bool:
        """Whether it begins with a word where data has its date, as a row that describes each column does."""
        return self.dates[:1] == [0] and kinds_of(row[:1]) == ["word"] and not re.search(r"\d", row[0])

    def is_time_axis(self, row: Row) -> bool:
        """Whether a row runs through dates, years or steps, as the header over a row for each series does."""
        cells, dates = [cell.strip() for cell in row[:_WIDEST]], self.dates
        if len({cell for place, cell in enumerate(cells) if place not in dates and kind(cell) == "date"}) >= 3:
            return True
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
        if len(numbers) < 3 or any(kind(cells[place]) == "date" for place in dates if place < len(cells)):
            return False
        steps = set(np.abs(np.diff(numbers)).tolist())
        if all(re.fullmatch(r"(1[6-9]|20)\d\d(\d\d){0,2}", str(number)) for number in numbers):
            ordered = numbers in (sorted(numbers), sorted(numbers, reverse=True)) and 0 not in steps
            return ordered and (len(steps) == 1 or len(numbers) >= 6)
        return steps == {1} and len(set(numbers)) == len(numbers) >= 8

    def ends_in_a_remark(self, row: Row, width: int) -> bool:
        """Whether the cells beyond the header's width are words after a whole row, and not its last cells displaced."""
        kinds = kinds_of(row)
        whole = self.usual.get(width - 1) == "number" and not self.odd_cells(kinds[:width])
        return whole and kinds[width : width + 1] == ["word"]
