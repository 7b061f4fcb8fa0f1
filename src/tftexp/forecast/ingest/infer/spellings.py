"""Read the ways in which people type one id or category, such as Nord, NORD and "Nord.", as the same label."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.infer.ids import id_texts, row_labels, unpadded
from tftexp.forecast.ingest.table import Column, Table, coded_column, loose
from tftexp.text import format_list


def label_key(text: str) -> str:
    """What all spellings of a label share. They differ in case, width, spaces, a final full stop or leading zeros."""
    return unpadded(loose(text).rstrip(". ")) or text


def merge_spellings(
    table: Table, ids: list[Column], categories: list[Column], times: np.ndarray, context: ReadContext
) -> Table:
    """Give each label its most frequent spelling, unless the ids show that spelling matters in this table."""
    if not context.merges_spellings:
        return table
    usual = {column: texts for column in (*ids, *categories) if (texts := _usual_spellings(column)) is not None}
    if not usual:
        return table
    merged = {column: respelled(column, texts) for column, texts in usual.items()}
    examples = [
        f"{text!r} as {chosen!r}"
        for column, texts in usual.items()
        for text, chosen in zip(id_texts(column), texts, strict=True)
        if text != chosen
    ]
    if context.spellings is None:
        keep = any(column in merged for column in ids) and _spelling_matters(ids, merged, times, examples[0], context)
        context.inferred["spellings"] = "keep" if keep else "merge"
    if not context.merges_spellings:
        return table
    context.note(f"Read as other spellings of one label: {format_list(examples)}.")
    return replace(table, columns={name: merged.get(column, column) for name, column in table.columns.items()})


def as_known(texts: list[str], known: list[str], merges: bool) -> list[str]:
    """Each text as the one label of `known` that it spells, or else unchanged. Lost zeros are always forgiven."""
    exact, key = set(known), label_key if merges else unpadded
    if exact.issuperset(texts):
        return texts
    by_key: dict[str, str | None] = {}
    for label in exact:
        by_key[key(label)] = None if key(label) in by_key else label
    return [text if text in exact else by_key.get(key(text)) or text for text in texts]


def respelled(column: Column, texts: list[str]) -> Column:
    """The column with these in place of its distinct values."""
    codes, distinct = pd.factorize(np.array(texts, object))
    rows = np.append(codes, -1).astype(np.int32)[column.codes]
    return coded_column(column.name, rows, distinct.tolist(), typed=column.typed and column.is_text)


def _usual_spellings(column: Column) -> list[str] | None:
    """For each distinct value, the most frequent spelling of its label. None if no label has two."""
    if not column.is_text:
        return None
    texts = id_texts(column)
    keys = list(map(label_key, texts))
    if len(set(keys)) == len(set(texts)):
        return None
    counts = np.bincount(column.codes + 1, minlength=len(texts) + 1)[1:]
    usual = {key: text for _, text, key in sorted(zip(counts.tolist(), texts, keys, strict=True))}
    return [usual[key] for key in keys]


def _spelling_matters(
    ids: list[Column], merged: dict[Column, Column], times: np.ndarray, example: str, context: ReadContext
) -> bool:
    """One series has one row at a time, while two series that are spelt alike mostly run side by side."""

    def distinct_rows(columns: list[Column]) -> int:
        return len(times) - int(pd.DataFrame(dict(enumerate([times, *(c.codes for c in columns)]))).duplicated().sum())

    together = [merged.get(column, column) for column in ids]
    clashes = distinct_rows(ids) - distinct_rows(together)
    changed = [row_labels(column) != row_labels(merged[column]) for column in ids if column in merged]
    # Transactions share times in one spelling too, so theirs show nothing.
    if context.config.duplicates == "error" and not 0 < 2 * clashes < np.any(changed, axis=0).sum():
        return clashes > 0
    raise context.refuse(
        f"Some ids differ only in spelling, and the table does not show whether to read {example}.",
        "Add data.spellings=merge if they are one series, or data.spellings=keep if they are two.",
        "Spell each id in one way.",
    )
