"""Read columns as numbers, however they are formatted: 1.234,5 €, (12), 7-, $ 1,200."""

import re
import unicodedata
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tftexp.errors import InputError
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.parse.cells import MISSING
from tftexp.forecast.ingest.table import Column, Table
from tftexp.text import format_list, pluralize

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN|Rs\.?|kr\.?|Fr\.|zł|Kč"
_FORMATTED = (
    rf"^(?P<lead>[-+(]?) ?(?P<money>{_CURRENCY})? ?(?P<sign>[-+(]?)(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)"
    r"(?P<power>[eE][-+]?\d+)? ?(?P<unit>[\p{L}\p{Sc}%°][\p{L}\p{Sc}/.]{0,7}[23]?)? ?(?P<trail>[-)]?)$"
)
_ACCOUNTING_ZERO = rf"^({_CURRENCY}) *-$|^- *({_CURRENCY})$"
_VALID = {
    "point": r"^(\d*|[1-9]\d{0,2}((,\d\d)*(,\d{3})+|([ ']\d{3})+))(\.\d*)?$",
    "comma": r"^(\d*|[1-9]\d{0,2}((\.\d{3})+|([ ']\d{3})+))(,\d+)?$",
}
_FLAG = r"^(.*\d|[:.-]+)(?: ?[*#†‡]+| [bcdefnprsuzEPR]{1,3}| ?[(\[][a-zA-Z]{1,2}[)\]])$"
"""A statistician's mark after a number: provisional, estimated, revised and so on."""
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "inf": np.inf, "infinity": np.inf}
_WORDS |= {"-inf": -np.inf, "-infinity": -np.inf}


class _Parsed(NamedTuple):
    values: np.ndarray
    bad: np.ndarray
    """Which cells hold something that is neither a number nor a mark for a missing one."""
    notes: tuple[str, ...] = ()
    """They apply only if the column is used as numbers."""


class Numbers:
    """Parses one table's numbers. A column whose decimal mark is ambiguous takes that of the other columns."""

    def __init__(self, table: Table, context: ReadContext) -> None:
        self._table, self._context = table, context
        markers = context.config.names("na_values") or []
        self._missing = pa.array(sorted(MISSING | {marker.strip().lower() for marker in markers}))
        self._markers = [float(marker) for marker in markers if re.fullmatch(r"-?\d*\.?\d+(e[-+]?\d+)?", marker)]
        # Taken now, since columns are released as they are used.
        self._samples = [column.sample for column in table.columns.values() if column.is_text]
        self._parsed: dict[Column, _Parsed] = {}
        self._reads_marks = context.from_training("number_marks") is not False

    def holds_numbers(self, column: Column) -> bool:
        """Whether it is a column of numbers, a few stray cells aside."""
        if not column.is_text:
            return not column.is_time and bool(column.sample)
        if not self._looks_numeric(column):
            return False
        values, bad, _ = self._parse(column)
        return bool(np.count_nonzero(~np.isnan(values)) > 4 * np.count_nonzero(bad))

    def read(self, column: Column, table: Table, *, strict: bool) -> np.ndarray:
        """float64, NaN where missing. A cell that is no number is an error if `strict`, else missing with a notice."""
        if column.is_time:
            values, bad = np.full(len(table), np.nan), column.codes >= 0
        elif column.is_text:
            values, bad, notes = self._parse(column)
            self._parsed.pop(column)
            for note in notes:
                self._context.note(note)
        else:
            values, bad = column.cells.cast(column.type).to_numpy().astype(np.float64, copy=False), np.zeros(1, bool)
        if column.is_text and bad.any():
            bad = bad & ~self._marker_words(column, bad)
        if bad.any():
            row = int(bad.argmax())
            cause = (
                f"{column.name!r} has {pluralize(np.count_nonzero(bad), 'cell')} that cannot be read as a number, "
                f"first {column.cell(row)[:40]!r} on {table.where(row)} of {table.source}."
            )
            if strict:
                raise self._context.refuse(
                    cause, "Correct it, or name a marker of missing values in data.na_values.", "Correct it."
                )
            self._context.note(f"{cause} Such cells count as missing; correct them if they are not.")
        for marker in self._markers:
            single = column.type == pa.float32()
            values = np.where(values == (float(np.float32(marker)) if single else marker), np.nan, values)
        # Models compute in float32, which ends a little above this.
        if np.fmax.reduce(values, initial=0) > 1e38 or np.fmin.reduce(values, initial=0) < -1e38:
            infinite = np.abs(values) > 1e38
            if strict and 2 * np.count_nonzero(infinite & np.isfinite(values)) > np.count_nonzero(~np.isnan(values)):
                raise InputError(
                    f"Most values of {column.name!r} in {table.source} lie beyond 1e38, where the models' "
                    "single-precision numbers end. Give them in a larger unit."
                )
            self._context.note(
                f"{column.name!r} has {pluralize(np.count_nonzero(infinite), 'infinite value')} (or beyond 1e38), "
                "first on "
                f"{table.where(int(infinite.argmax()))}. They count as missing."
            )
            values = np.where(infinite, np.nan, values)
        return values

    def _marker_words(self, column: Column, bad: np.ndarray) -> np.ndarray:
        """The rows with a word that stands for a missing value, such as ND. A slip of the hand does not repeat."""
        codes, counts = np.unique(column.codes[bad], return_counts=True)
        known = self._context.from_training("marker_words") or []
        repeats = {column.texts[code]: count > 1 for code, count in zip(codes, counts, strict=True)}
        words = [text for text in repeats if text in known or (repeats[text] and not re.search(r"\d", text))]
        if words:
            self._context.note(f"Among numbers, read as missing: {format_list(words)}.")
            inferred = self._context.inferred
            inferred["marker_words"] = sorted({*inferred.get("marker_words", []), *words})
        return np.isin(column.codes, [code for code in codes if column.texts[code] in words])

    def _looks_numeric(self, column: Column) -> bool:
        if all(text.replace(".", "", 1).removeprefix("-").isdecimal() for text in column.sample):
            return True
        texts = self._unmarked(_normalise(pa.array(column.sample, pa.string())))[0]
        lower = pc.utf8_lower(texts)
        fits = pc.or_(pc.match_substring_regex(texts, _FORMATTED), pc.is_in(lower, pa.array(list(_WORDS))))
        return 2 * _mask(fits).sum() >= len(texts) - _mask(pc.is_in(lower, self._missing)).sum()

    def _unmarked(self, texts: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """The texts without a leading `<` or a trailing flag, and which of them had each."""
        may = self._reads_marks & ~_mask(pc.is_in(pc.utf8_lower(texts), self._missing))
        below = may & _matches(texts, r"^< ?[.,]?\d")
        # Beside amounts of money, a letter is a unit such as pence.
        flagged = may & _matches(texts, _FLAG) & ~_matches(texts, r"\p{Sc}").any()
        texts = pc.if_else(pa.array(flagged), pc.replace_substring_regex(texts, _FLAG, r"\1"), texts)
        return pc.if_else(pa.array(below), pc.utf8_ltrim(texts, "< "), texts), below, flagged

    def _parse(self, column: Column) -> _Parsed:
        if column not in self._parsed:
            self._parsed[column] = self._parse_plain(column) or self._parse_formatted(column)
        return self._parsed[column]

    def _parse_plain(self, column: Column) -> _Parsed | None:
        """Numbers as programs write them need no patterns, provided that a point cannot be a thousands mark."""
        proven = any(re.search(r"\.(\d\d?|\d{4,})$|^-?0?\.|\d{4}\.", text) for text in column.sample)
        if self._context.config.decimal == "comma" or pa.types.is_dictionary(column.cells.type):
            return None
        try:
            values = pc.if_else(pc.equal(column.cells, ""), None, column.cells).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        if not proven and pc.any(pc.match_substring(column.cells, ".")).as_py():
            return None
        if proven:
            self._context.inferred.setdefault("decimal", "point")
        return _Parsed(values, np.zeros(1, bool))

    def _parse_formatted(self, column: Column) -> _Parsed:
        codes, (texts, below, flagged) = column.codes, self._unmarked(_normalise(column.coded[1]))
        parts = pc.extract_regex(texts, _FORMATTED)
        digits = pc.struct_field(parts, "digits")
        mark = self._decimal_mark(column, digits)
        good = _matches(digits, _VALID[mark])
        plain = pc.replace_substring_regex(digits, "[, ']" if mark == "point" else "[. ']", "")
        plain = pc.binary_join_element_wise(pc.replace_substring(plain, ",", "."), parts.field("power"), "")
        values = pc.if_else(pa.array(good), plain, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
        signs = pc.binary_join_element_wise(parts.field("lead"), parts.field("sign"), parts.field("trail"), "")
        good &= _mask(pc.is_in(signs, pa.array(["", "+", "-", "()"])))
        values = np.where(_mask(pc.is_in(signs, pa.array(["-", "()"]))), 0.0 - values, values)

        # One currency may be left off some cells. Any other unit must be on all, or 1.2k beside 900 would be 1.2.
        units = pc.binary_join_element_wise(parts.field("money"), parts.field("unit"), "")
        money = _matches(units, f"^({_CURRENCY})$")
        if (nonzero := good & (values != 0)).any():
            unit = units.filter(pa.array(money if money.any() else nonzero)).value_counts()
            usual = unit.field("values")[int(np.argmax(unit.field("counts")))].as_py()
            good &= _mask(pc.is_in(units, pa.array([usual, ""] if money.any() else [usual]))) | (values == 0)
        values[~good] = np.nan

        lower = pc.utf8_lower(texts)
        word = pc.index_in(lower, pa.array(list(_WORDS))).fill_null(-1).to_numpy()
        values = np.where(word >= 0, np.array(list(_WORDS.values()))[word], values)
        values[_matches(texts, _ACCOUNTING_ZERO)] = 0
        missing = _mask(pc.is_in(lower, self._missing))
        values[missing] = np.nan
        values[below] /= 2
        notes = []
        if below.any():
            notes.append(
                f"{column.texts[int(below.argmax())]!r} is read as half of that bound; data.na_values can mask it."
            )
        if flagged.any():
            notes.append("Letters and signs after a number, as in '12 p' or '12*', are taken as flags and ignored.")
        bad = np.append(np.isnan(values) & ~missing, False)[codes]
        return _Parsed(np.append(values, np.nan)[codes], bad, tuple(notes))

    def _decimal_mark(self, column: Column, digits: pa.Array) -> str:
        context = self._context
        if context.config.decimal:
            return context.config.decimal
        marked = digits.filter(pc.match_substring_regex(digits, "[.,]"))
        ambiguous = marked.filter(pc.match_substring_regex(marked, _VALID["point"]))
        mark = _proven_mark(digits)
        if mark is None and not len(ambiguous):
            return "point"
        if mark is None:
            example, separator = ambiguous[0].as_py(), context.inferred.get("separator")
            as_before = context.from_training("decimal") if separator == context.from_training("separator") else None
            # Comma-separated files use decimal points. Elsewhere a point is taken as decimal, except among semicolons.
            usual = "point" if separator == "," or ("." in example and separator != ";") else None
            mark = self._table_mark or as_before or usual
            if ("," in example) == (mark == "comma") and _straddles_a_thousand(digits):
                mark = None
            if mark is None:
                raise context.refuse(
                    f"{example!r} in {column.name!r} of {self._table.source} may have a decimal mark or a thousands "
                    "mark, and the other numbers do not settle which.",
                    "Add data.decimal=comma or data.decimal=point.",
                    "Save the numbers without thousands marks, with commas between the fields.",
                )
            if not self._table_mark and ("," in example) == (mark == "point"):
                other = "comma" if mark == "point" else "point"
                context.note(f"{example!r} in {column.name!r} is read as thousands; if not, add data.decimal={other}.")
        # If columns use different marks, there is no single data.decimal to record.
        context.inferred["decimal"] = mark if context.inferred.get("decimal", mark) == mark else None
        return mark

    @cached_property
    def _table_mark(self) -> str | None:
        samples = [_normalise(pa.array(sample, pa.string())) for sample in self._samples]
        digits = [pc.struct_field(pc.extract_regex(texts, _FORMATTED), "digits") for texts in samples]
        marks = {_proven_mark(part) for part in digits if part.null_count <= len(part) / 2} - {None}
        return marks.pop() if len(marks) == 1 else None


def _proven_mark(digits: pa.Array) -> str | None:
    """The decimal mark under which more cells are well-formed; None if they read equally well under both."""
    point, comma = (_matches(digits, _VALID[mark]).sum() for mark in ("point", "comma"))
    if point != comma:
        return "point" if point > comma else "comma"
    return None


def _straddles_a_thousand(digits: pa.Array) -> bool:
    """Whether values such as 955 stand beside 1.040, which makes the mark unlikely to be a decimal one."""
    hundreds, low = (_matches(digits, pattern) for pattern in (r"^\d{3}$", r"^\d[.,]\d{3}$"))
    return bool(hundreds.any() and low.any() and not _matches(digits, r"^\d{3}[.,]").any())


def _normalise(texts: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        plain = str.maketrans("\u2212\u2013\u2014\u2019", "---'")
        texts = pa.array([unicodedata.normalize("NFKC", text).translate(plain) for text in texts.to_pylist()])
    return pc.replace_substring_regex(texts, "  +", " ")


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return _mask(pc.match_substring_regex(texts, pattern))


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)
