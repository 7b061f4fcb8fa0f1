"""Recognise the columns that are known in advance: those that are filled in for the steps to forecast."""

from dataclasses import dataclass

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.ingest.build.reindex import RowIndex
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.source import Source, read_table
from tftexp.forecast.ingest.infer.layout import Rows
from tftexp.forecast.ingest.overrides import override
from tftexp.forecast.ingest.parse.cells import MISSING
from tftexp.forecast.ingest.table import Column, Table

_MATERIAL_SHARE = 0.25
"""Of the horizon. A forecast is much the same without a shorter plan."""


@dataclass(frozen=True)
class Plan:
    target: np.ndarray
    ahead: np.ndarray
    """The table's rows that lie in a horizon."""
    series: np.ndarray
    steps: np.ndarray
    """The series of each of those, and its step in the horizon."""
    current: int
    """How many series are forecast."""
    second_table: Table | None

    @classmethod
    def of(
        cls,
        rows: Rows,
        series: np.ndarray,
        points: np.ndarray,
        index: RowIndex,
        future: Source | None,
        context: ReadContext,
    ) -> "Plan":
        is_current = (index.ends == index.ends.max()) | (not context.shares_calendar)
        ends = np.full(int(series.max()) + 1, int(points.max()) + 1)
        ends[index.kept[is_current]] = index.ends[is_current]
        empty = np.flatnonzero(np.isnan(rows.target))
        steps = points[empty] - ends[series[empty]]
        within = (steps >= 0) & (steps < (context.config.horizon or np.inf))
        second = None if future is None else read_table(future, ReadContext(type(context.config)()))
        return cls(rows.target, empty[within], series[empty[within]], steps[within], int(is_current.sum()), second)

    def covers(self, column: Column, values: np.ndarray, context: ReadContext) -> bool:
        """Whether most series have it for the whole horizon. `values` are its numbers, or its codes."""
        if self.second_table is not None and (given_there := self.second_table.get(column.name)):
            return bool(given_there.sample)
        if not len(self.ahead):
            return False
        filled = ~np.isnan(values) if values.dtype.kind == "f" else _is_filled(column)
        given = filled[self.ahead]
        if not given.any() or self._is_placeholder(values):
            return False
        # A column of events is blank on most days, in the plan as in the history.
        given |= (values.dtype.kind != "f" or len(column.texts) == 1) and filled[~np.isnan(self.target)].mean() < 0.5
        horizon = context.config.horizon or int(self.steps.max()) + 1
        steps_given = np.bincount(np.unique(np.stack([self.series, self.steps])[:, given], axis=1)[0])
        whole = np.count_nonzero(steps_given == horizon)
        if 0 < 2 * whole < self.current and (context.config.horizon or 0) > 1:
            raise InputError(
                f"{column.name!r} is planned over the whole horizon for only {whole:,} of {self.current:,} series. To "
                f"use the plan, complete it for the others. To ignore it, add {override('known', [])}, or list the "
                "columns that are complete there."
            )
        reach = np.sort(np.pad(steps_given, (0, self.current)))[-((self.current + 1) // 2)]
        # A target that is reported a step or two later than its covariates looks like a very short plan.
        if max(2, _MATERIAL_SHARE * horizon) <= reach < (context.config.horizon or 0):
            raise InputError(
                f"{column.name!r} is planned for only {reach:,} of the {horizon:,} steps to forecast. To use the plan, "
                f"complete it or set data.horizon={reach}. To ignore it, add {override('known', [])}, or list the "
                "columns that are complete there."
            )
        if 2 * whole < self.current:
            context.note(
                f"{column.name!r} is read only up to the present, since just {whole:,} of {self.current:,} series have "
                f"it for all {horizon:,} steps ahead. To use it, complete it or lower data.horizon."
            )
        return bool(2 * whole >= self.current)

    def _is_placeholder(self, values: np.ndarray) -> bool:
        """Zeros throughout the horizon, in a column such as the customers, which is zero only when the target is."""
        if values.dtype.kind != "f" or np.nan_to_num(values[self.ahead]).any():
            return False
        targets = self.target[(values == 0) & ~np.isnan(self.target)]
        return bool(np.count_nonzero(targets) <= 0.1 * len(targets))


def _is_filled(column: Column) -> np.ndarray:
    return np.array([*(text.lower() not in MISSING - {"none", "-"} for text in column.texts), False])[column.codes]
