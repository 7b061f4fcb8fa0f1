"""Find the columns that tell series apart, and number the series."""

import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tftexp.errors import InputError
from tftexp.forecast.ingest.parse.cells import fold
from tftexp.forecast.ingest.table import Column, Table, words

_KEYS = {"id", "code", "key", "sku", "ticker", "symbol", "nbr", "upc", "ean", "isin"}
_THINGS = {"series", "store", "shop", "item", "product", "part", "article", "stock", "station", "site", "sensor"}
_THINGS |= {"meter", "device", "machine", "country", "region", "state", "city", "zone", "dept", "department", "agency"}
_SAMPLE_ROWS = 50_000
_BEAM = 8


class _Grouping(NamedTuple):
    """How well a choice of id columns groups the rows into series."""

    cells: int
    """Distinct pairs of series and time. Right ids leave as many as there are rows."""
    span: int
    """Times between each series' first and last, summed. Wrong ids leave gaps, so this far exceeds `cells`."""


def find_ids(columns: list[Column], times: np.ndarray) -> list[Column]:
    """The columns that best leave each series one row for each time. `times` are ranks in time order."""
    n_times = int(times.max()) + 1
    ids = _search(columns, times, n_times) if n_times < len(times) else []
    named = (column for column in columns if is_named_as_id(column) and _may_be_id(column))
    return ids or [column for column in named if _in_blocks(column.codes, times)][:3]


def _search(columns: list[Column], times: np.ndarray, n_times: int) -> list[Column]:
    """A beam search over sets of columns, on a sample of the times."""
    stride = max(1, min(len(times) // _SAMPLE_ROWS, n_times // 16))
    rows = np.flatnonzero((np.arange(n_times) % stride == 0)[times])
    times = times[rows] // stride

    @cache
    def codes(column: Column) -> np.ndarray:
        return column.codes[rows] + 1

    @cache
    def grouping(chosen: frozenset[Column]) -> _Grouping:
        series = _combine(list(map(codes, chosen))) if chosen else np.zeros(len(rows), np.int32)
        first, last = np.full(series.max() + 1, n_times, times.dtype), np.zeros(series.max() + 1, times.dtype)
        np.minimum.at(first, series, times)
        np.maximum.at(last, series, times)
        return _Grouping(len(pd.unique(series.astype(np.int64) * n_times + times)), int((last - first + 1).sum()))

    def helps(column: Column, chosen: frozenset[Column]) -> bool:
        before, after, rank = grouping(chosen - {column}), grouping(chosen), _rank(column)
        gained = after.cells - before.cells
        if not gained or after.cells < after.span * (0, 0, 0.02, 0.5 * before.cells / before.span)[rank]:
            return False
        # A column is not an id merely because a few duplicate rows happen to differ in it.
        tidy = after.span - before.span <= 2 * gained and (gained > 2 or rank < 2)
        return tidy or gained >= (0.02 if rank < 2 else 0.2) * before.cells

    def score(chosen: frozenset[Column]) -> tuple[Any, ...]:
        ranks, names = sorted(map(_rank, chosen)), sorted(column.name for column in chosen)
        blanks = any(codes(column).min() == 0 for column in chosen)
        return -grouping(chosen).cells, grouping(chosen).span, blanks, 3 in ranks, len(chosen), ranks, names

    # Integer columns whose names do not suggest an id are tried last, so most tables never pay for them.
    best: frozenset[Column] = frozenset()
    for worst_rank in (1, 2, 3):
        if grouping(best).cells == len(rows) and not any(codes(column).min() == 0 for column in best):
            break
        pool = [column for column in columns if _rank(column) <= worst_rank and _may_be_id(column)]
        frontier: list[frozenset[Column]] = [frozenset()]
        while frontier and grouping(frontier[0]).cells < len(rows):
            wider = {chosen | {column} for chosen in frontier for column in pool if column not in chosen}
            frontier = sorted((chosen for chosen in wider if all(helps(c, chosen) for c in chosen)), key=score)[:_BEAM]
            best = min([best, *frontier], key=score)
    return [column for column in columns if column in best]


def is_named_as_id(column: Column) -> bool:
    return _rank(column) < 2


def number_series(ids: list[Column], table: Table) -> tuple[np.ndarray, dict[str, list[Any]]]:
    """Each row's series, numbered in the order of the ids and not of the rows; and each series' ids."""
    if not ids:
        return np.zeros(len(table), np.int32), {}
    ranks, values = [], []
    for column in ids:
        # One part of a key may well be empty in many series, such as the province of a small country.
        blank = column.codes < 0
        optional = len(ids) > 1 and 0.1 < blank.mean() < 0.9
        if blank.any() and not optional:
            raise InputError(
                f"The id column {column.name!r} is empty in {np.count_nonzero(blank):,} rows of {table.source}, first "
                f"on {table.where(int(blank.argmax()))}. Give every row its id, or choose others with data.ids."
            )
        texts = [*id_texts(column), ""] if optional else id_texts(column)
        distinct = sorted(set(texts), key=natural)
        ranks.append(pd.Index(distinct).get_indexer(texts).astype(np.int32)[column.codes])
        whole = not (column.typed and column.is_text) and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", t) for t in distinct)
        values.append(np.array(list(map(int, distinct)) if whole else distinct, object))
    if len(ids) == 1:
        return ranks[0], {ids[0].name: values[0].tolist()}
    series = _combine(ranks)
    example = np.zeros(series.max() + 1, np.int64)
    example[series] = np.arange(len(series))
    return series, {c.name: value[rank[example]].tolist() for c, value, rank in zip(ids, values, ranks, strict=True)}


def only_in(table: Table, rows: np.ndarray, names: list[str]) -> tuple[dict[str, list[Any]], np.ndarray]:
    """The ids that occur in the marked rows and in no other, and their rows. A row without any id is of no series."""
    if not (names and rows.any()):
        return {}, np.zeros(len(rows), bool)
    columns = [table.columns[name] for name in names]
    labels = pd.DataFrame({column.name: row_labels(column) for column in columns})
    theirs = labels.assign(_marked=rows).groupby(names)["_marked"].transform("all") & labels.ne("").any(axis=1)
    return dict(labels[theirs].drop_duplicates().to_dict("list")), theirs.to_numpy()


def id_texts(column: Column) -> list[str]:
    """A column's distinct values as labels: 12.0 is how some programs save the id 12."""
    if all(re.fullmatch(r"\d+(\.0)?", text) for text in column.texts):
        return [text.removesuffix(".0") for text in column.texts]
    return column.texts


def row_labels(column: Column, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The label in each of these rows, which is empty for an empty cell."""
    return np.array([*id_texts(column), ""], object)[column.codes[rows]]


def unpadded(text: str) -> str:
    """An id without its leading zeros, since pandas and spreadsheets turn 007 into 7."""
    return text.lstrip("0") or "0" if text.isdecimal() else text


def natural(text: str) -> tuple[list[Any], str]:
    """A sort key that puts store 2 before store 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d{1,30})", text))], text


def _rank(column: Column) -> int:
    """How much a column looks like an id: 0 and 1 by its name, 2 for other text, 3 for other numbers."""
    # A name with a digit, such as Store 1 or sku_2, belongs to one series of a wide table, not to an id column.
    named = [] if re.search(r"\d", column.name) else [fold(word) for word in words(column.name)]
    if named and named[-1] in _KEYS and not {"weather", "status", "holiday", "promo", "event", "day"} & set(named):
        return 0
    if named and set(named) - {"name", "no", "number", "num"} <= _THINGS and set(named) & _THINGS:
        return 1
    return 3 if all(re.fullmatch(r"-?([1-9]\d*|0)(\.0)?", text) for text in column.sample) else 2


def _may_be_id(column: Column) -> bool:
    if column.is_time or not column.sample:
        return False
    if is_named_as_id(column) and (column.is_text or not pa.types.is_floating(column.type)):
        return True
    if column.share(r"\W*\d[\d.,' ]*[.,]\d*[1-9]\d*(e[-+]?\d+)?\W*|-?\.\d+") > 0.2:  # Fractions.
        return False
    return len(column.coded[1]) <= len(column.cells) / 2 and (_rank(column) < 3 or (column.codes < 0).mean() < 0.5)


def _in_blocks(codes: np.ndarray, times: np.ndarray) -> bool:
    """Whether each value has one long stretch of time to itself, as series that never overlap do."""
    if len(times) > 1.1 * times.max() + 2:
        return False
    changes = np.count_nonzero(np.diff(codes[np.argsort(times)]))
    return bool(codes.min() >= 0 and changes == codes.max() and len(codes) >= 10 * changes)


def _combine(columns: list[np.ndarray]) -> np.ndarray:
    """Number the distinct combinations of non-negative codes, in sorted order."""
    combined = np.zeros(len(columns[0]), np.int32)
    for codes in columns:
        combined = pd.factorize(combined.astype(np.int64) * (int(codes.max()) + 1) + codes, sort=True)[0]
    return combined.astype(np.int32)
