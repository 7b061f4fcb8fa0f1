"""Series laid end to end on one regular grid, as arrays that every rank maps from the same files."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tftexp.files import Format, atomic
from tftexp.forecast.data.closed_steps import slots_of, slots_seen
from tftexp.forecast.data.public_holidays import HOLIDAY_NAME
from tftexp.forecast.data.schema import BLOCKS, Schema
from tftexp.forecast.data.summary import describe
from tftexp.forecast.data.sums import find_sums
from tftexp.migrations.data import panel_1_to_2
from tftexp.text import format_list, pluralize

_FORMAT = Format("The prepared data", [panel_1_to_2])
_ARRAYS = ("offsets", "lengths", "starts", "target", *BLOCKS)
_NAMELESS = ("series", "unique_id")
"""Id columns whose name says nothing."""


@dataclass(frozen=True, eq=False)
class Panel:
    """S series in N rows. Series s has the rows `offsets[s]:offsets[s + 1]`: its history, then `horizon` more.

    A history runs from the first observed target to the last, or to the end of a calendar that all series share.
    Values are raw: nothing is scaled or filled in.
    """

    schema: Schema
    ids: dict[str, list[Any]]
    """For each id column, its value in each series."""
    offsets: np.ndarray
    """int64[S + 1]"""
    lengths: np.ndarray
    """int64[S]: the steps of history."""
    starts: np.ndarray
    """int64[S]: the point of `schema.timeline` at which each series starts."""
    target: np.ndarray
    """float64[N]; NaN where not observed, and in the rows after the history."""
    static_real: np.ndarray
    """float32[S, k]; NaN where missing, as in the other real blocks."""
    static_cat: np.ndarray
    """int32[S, k]; 0 where missing or unseen, as in the other categorical blocks."""
    known_real: np.ndarray
    """float32[N, k]"""
    known_cat: np.ndarray
    """int32[N, k]"""
    past_real: np.ndarray
    """float32[N, k]"""
    past_cat: np.ndarray
    """int32[N, k]"""
    facts: dict[str, Any] = field(default_factory=dict)
    """What the table held, as `tftexp check --json` prints it."""
    notices: list[str] = field(default_factory=list)
    """What the user should know about the table, a sentence each."""
    newcomers: list[dict[str, Any]] = field(default_factory=list)
    """Series with rows to forecast but no history. Each has its `ids` as text, the point of its `origin`, and its
    `covariates` by name: a number, a code or None for each step of the horizon. `static` has its static categories
    as text."""
    censored: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The rows, in ascending order, whose target is an estimate of demand. Models read them, but no score does."""

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def labels(self) -> list[str]:
        """A name for each series, for messages and charts."""
        return series_labels(self.ids, self.schema.target)

    @cached_property
    def first_negative(self) -> np.ndarray:
        """int64[S]: the step of each series' first value below zero, or else a step that none reaches."""
        steps = np.full(len(self), np.iinfo(np.int64).max)
        for series in np.flatnonzero(np.fmin.reduceat(self.target, self.offsets[:-1]) < 0) if len(self) else ():
            steps[series] = np.argmax(self.history(int(series)) < 0)
        return steps

    @property
    def current(self) -> np.ndarray:
        """The series that have a future. On a shared calendar, those that have ended stop before the others."""
        ends = self.starts + self.lengths
        return np.flatnonzero((ends == ends.max()) | (not self.schema.shares_calendar))

    def forecastable(self) -> np.ndarray:
        """Those of `current` whose known covariates are given for the horizon."""
        return np.setdiff1d(self.current, np.concatenate([self.current[:0], *self.missing_future().values()]))

    @cached_property
    def is_sum(self) -> np.ndarray:
        """bool[S]: whether a series is the sum of others."""
        return find_sums(self)

    def adds_to_total(self, series: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Whether each of `series` counts in the total of its group. A sum of other series does only on its own."""
        return ~self.is_sum[series] | (np.bincount(groups)[groups] == 1)

    def never_occurs(self, series: int, steps: np.ndarray, has_history: bool = True) -> np.ndarray:
        """Whether these steps are at times of the week that the series never has, or that none had in training."""
        if not (in_training := self.schema.reading.get("closed_slots")):
            return np.zeros(len(steps), bool)
        timeline, start = self.schema.timeline, self.starts[series]
        seen, never = slots_seen(timeline, self.history(series) if has_history else np.zeros(0), start)
        never |= (np.array(list(in_training)) == "1") & ~seen
        return never[slots_of(timeline, start + steps)]

    def closed_steps(self, series: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """bool[window, step]: `never_occurs` for a horizon from each origin."""
        closed = np.zeros((len(series), self.schema.horizon), bool)
        for window in range(len(series)) if self.schema.reading.get("closed_slots") else ():
            steps = origins[window] + np.arange(self.schema.horizon)
            closed[window] = self.never_occurs(series[window], steps, has_history=origins[window] != 0)
        return closed

    def title(self, series: int) -> str:
        """Its name for people, such as "Store 20, Dept 3"."""
        parts = [f"{id_prefix(name)}{values[series]}" for name, values in self.ids.items()]
        return ", ".join(parts) or self.schema.target

    def take(self, series: np.ndarray) -> "Panel":
        """A copy of these series alone. One may be taken several times."""
        rows = np.concatenate([np.arange(*self.offsets[number : number + 2]) for number in series])
        arrays: dict[str, Any] = {
            block: getattr(self, block)[series if block.startswith("static") else rows] for block in BLOCKS
        }
        return replace(
            self,
            ids={name: [values[number] for number in series] for name, values in self.ids.items()},
            offsets=np.append(0, np.cumsum(np.diff(self.offsets)[series])),
            lengths=self.lengths[series],
            starts=self.starts[series],
            target=self.target[rows],
            censored=np.flatnonzero(np.isin(rows, self.censored)),
            **arrays,
        )

    def history(self, series: int) -> np.ndarray:
        return self.target[self.offsets[series] : self.offsets[series] + self.lengths[series]]

    def actual(self, rows: np.ndarray) -> np.ndarray:
        """The target in these rows, with NaN where it is only an estimate."""
        values = self.target[rows]
        if not len(self.censored):
            return values
        return np.where(self.censored.take(np.searchsorted(self.censored, rows), mode="clip") == rows, np.nan, values)

    def times(self, series: np.ndarray, steps: np.ndarray) -> pd.Index:
        """The time of step `steps[i]` of series `series[i]`. Steps count from 0 and may lie past the history."""
        return self.schema.timeline.times(self.starts[series] + steps)

    def keys(self, series: np.ndarray, steps: np.ndarray) -> pd.DataFrame:
        """The user's id columns and time column for the same pairs."""
        columns = {name: pd.Index(values).take(series) for name, values in self.ids.items()}
        return pd.DataFrame({**columns, self.schema.time: self.times(series, steps)})

    def groups(self) -> pd.DataFrame:
        """Each series' value in each of `schema.group_columns`."""
        schema, unseen = self.schema, self.facts.get("unseen_static", {})
        # By way of text, so that 0.1 does not become 0.10000000149.
        columns: dict[str, Any] = dict(
            zip(schema.static_real, self.static_real.T.astype(str).astype(float), strict=True)
        )
        for name, codes in zip(schema.static_cat, self.static_cat.T, strict=True):
            columns[name] = unseen.get(name) or np.array([None, *schema.categories[name]], object)[codes]
        return pd.DataFrame(columns | self.ids, index=range(len(self)), columns=schema.group_columns)

    def missing_future(self) -> dict[str, np.ndarray]:
        """For each declared known covariate that is not given over a whole horizon, the series that lack it."""
        current, missing = self.current, {}
        rows = (self.offsets[:-1] + self.lengths)[current, None] + np.arange(self.schema.horizon)
        occurs = ~self.closed_steps(current, self.lengths[current])
        for name in self.schema.declared_known:
            if name in self.schema.known_real:
                absent = np.isnan(self.known_real[rows, self.schema.known_real.index(name)])
            else:
                absent = self.known_cat[rows, self.schema.known_cat.index(name)] == 0
            # A category that training never saw has code 0 too, but it was given.
            series = np.setdiff1d(
                current[(absent & occurs).any(axis=1)], self.facts.get("unseen_future", {}).get(name, [])
            )
            if len(series):
                missing[name] = series
        return missing

    def describe_missing(self) -> str:
        """Which known covariates lack future values, for which series and when; empty if none does."""
        missing = self.missing_future()
        if not missing:
            return ""
        series = np.unique(np.concatenate(list(missing.values())))
        end = self.starts[series[0]] + self.lengths[series[0]]
        first, last = (self.schema.timeline.label(end + step) for step in (0, self.schema.horizon - 1))
        names = format_list([self.labels[index] for index in series], 3)
        return (
            f"Future values of {format_list(list(missing), 20)} are missing for {pluralize(len(series), 'series')} "
            f"({names}); "
            f"{self.labels[series[0]]} needs them from {first} to {last}."
        )

    def fingerprint(self) -> dict[str, Any]:
        """Values that change whenever a model would see other data, but not with the file's name or format.

        The keys are stored in studies and compared on resume, so they must not be renamed.
        """
        schema = self.schema
        # The calendar columns, last in their block, are left out so that a newer `holidays` cannot stop a resume.
        given = {block: sum(name not in schema.calendar for name in getattr(schema, block)) for block in BLOCKS}
        covariates = [
            np.ascontiguousarray(getattr(self, block)[:, : given[block]]).reshape(-1).data for block in BLOCKS
        ]
        categories = {
            name: texts for name, texts in schema.categories.items() if schema.calendar.get(name) != HOLIDAY_NAME
        }
        return {
            "data.target": schema.target,
            "data.freq": schema.freq,
            "data.horizon": schema.horizon,
            "data.season": schema.season,
            "data.timezone": schema.timeline.zone,
            "data.holidays": schema.holidays,
            "series": len(self),
            "steps": int(self.lengths.sum()),
            "inputs": {block: getattr(schema, block) for block in BLOCKS},
            "ids and times": _digest([json.dumps(self.labels).encode(), self.starts.data, self.lengths.data]),
            "target values": _digest([self.target.data]),
            "input values": _digest([*covariates, json.dumps(categories).encode()]),
        }

    def describe(self) -> str:
        """What was understood and what was guessed, as `tftexp check` prints it."""
        return describe(self.schema, self.facts, self.notices)

    def save(self, folder: Path) -> None:
        with atomic(Path(folder)) as scratch:
            scratch.mkdir()
            for name in _ARRAYS:
                np.save(scratch / f"{name}.npy", getattr(self, name))
            if len(self.censored):
                np.save(scratch / "censored.npy", self.censored)
            content = {"schema": self.schema.to_json(), "ids": self.ids, "facts": self.facts, "notices": self.notices}
            _FORMAT.write(scratch / "panel.json", {**content, "newcomers": self.newcomers})

    @classmethod
    def load(cls, folder: Path) -> "Panel":
        """Map a saved panel read-only, so that all processes share one copy."""
        content = _FORMAT.read(Path(folder) / "panel.json")
        # Plain views index faster than numpy's memmap subclass.
        arrays: dict[str, Any] = {
            name: np.asarray(np.load(Path(folder) / f"{name}.npy", mmap_mode="r")) for name in _ARRAYS
        }
        if (censored := Path(folder) / "censored.npy").exists():
            arrays["censored"] = np.load(censored)
        return cls(schema=Schema.from_json(content.pop("schema")), **content, **arrays)


def observe(panel: Panel, series: np.ndarray, steps: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The target at `steps[n, t]` of `series[n]`; NaN before the series starts and from `ends[n]` on."""
    inside = (steps >= 0) & (steps < ends[:, None])
    return np.where(inside, panel.target[panel.offsets[series][:, None] + np.where(inside, steps, 0)], np.nan)


def id_prefix(column: str) -> str:
    """What stands before an id in a series' title."""
    return "" if column in _NAMELESS else f"{column} "


def series_labels(ids: dict[str, list[Any]], default: str) -> list[str]:
    return [" / ".join(map(str, key)) for key in zip(*ids.values(), strict=True)] if ids else [default]


def _digest(parts: list[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
