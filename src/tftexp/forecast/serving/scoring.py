"""Score a forecast that was written earlier, against a table that now has its actual values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.evaluate.backtest import SEASONAL, Backtest
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals, naive_error
from tftexp.forecast.evaluate.tables import beside
from tftexp.forecast.ingest.context import ReadContext
from tftexp.forecast.ingest.formats.source import read_table
from tftexp.forecast.ingest.infer.ids import is_named_as_id
from tftexp.forecast.ingest.infer.spellings import as_known
from tftexp.forecast.ingest.load import inspect_table, load_like
from tftexp.forecast.ingest.overrides import override
from tftexp.forecast.ingest.parse.numbers import Numbers
from tftexp.forecast.ingest.table import as_text as cell_text
from tftexp.forecast.serving.bundle import Bundle
from tftexp.forecast.serving.written_forecast import WrittenForecast
from tftexp.text import as_text, format_list

_CLEAR_LEAD = 2.0
"""A column is taken for the target if every other one misses the forecast by this many times as much."""


@dataclass(frozen=True)
class Scored:
    target: str
    table: pd.DataFrame
    """The forecast's rows, with `actual`."""
    scored: int
    scores: dict[str, dict[str, float | None]]
    served: dict[str, float]
    """By column: the share of actual values that did not exceed it."""
    notices: list[str]
    origin: int
    """The latest point of the timeline that the forecast could see."""
    has_totals: bool

    def steps_since_training(self, model: Bundle) -> int:
        """The place of these scores in a model's record, which takes only what the model can have forecast."""
        if self.has_totals:
            raise InputError("A model's record takes forecasts of each series and step. Drop --record for totals.")
        end, label = model.manifest["training"].get("end", self.origin + 1), model.schema.timeline.label
        if end > self.origin + 1:
            raise InputError(
                f"The forecast is from {label(self.origin)}, but this model has trained up to {label(end - 1)}. Give "
                "the version that made the forecast."
            )
        return int(self.origin + 1 - end)


def score_forecast(file: Path, config: DataConfig, model: Bundle | None) -> Scored:
    written = WrittenForecast.read(file)
    if model is not None:
        return _score(written, load_like(model.schema, str(config.path)))
    context, keys = ReadContext(config), [column.name for column in written.ids]
    table = read_table(str(config.path), context)
    is_long = all(map(table.get, keys)) and config.layout in (None, "long")
    if config.time is None and table.get(written.time.name):
        config = replace(config, time=written.time.name)
    if not is_long:
        return _score(written, inspect_table(config))
    config = replace(config, static=keys, known=None, past=[])
    if config.target is not None:
        return _score(written, _read(config, keys))

    # A forecast does not name its target, but only one column is likely to be anywhere near it.
    numbers, taken = Numbers(table, context), [table.get(name) for name in (*keys, *(config.names("time") or ()))]
    columns = [one for one in table.columns.values() if one not in taken and numbers.holds_numbers(one)]
    names = [one.name for one in columns if not is_named_as_id(one)] or [one.name for one in columns]
    found, errors = [], []
    for name in names:
        try:
            found.append(_score(written, _read(replace(config, target=name), keys)))
        except InputError as error:
            errors.append(error)
    if not found:
        raise errors[0] if errors else InputError(f"{config.path} has no column of numbers. Name one with data.target.")
    best, *others = sorted(found, key=_miss)
    if others and _miss(others[0]) <= _CLEAR_LEAD * _miss(best):
        raise InputError(
            f"The target may be any of {format_list([one.target for one in (best, *others)])}. Name it, as in "
            f"{override('target', best.target)}, or give --model."
        )
    guess = [f"{best.target!r} is taken as the target, as it is nearest to the forecast."] if len(names) > 1 else []
    return replace(best, notices=[*guess, *best.notices])


def _miss(found: Scored) -> float:
    return found.scores["forecast"]["rmse"] or 0.0


def _read(config: DataConfig, keys: list[str]) -> Panel:
    """The forecast's ids tell the table's series apart, unless it holds totals."""
    if config.ids is None and config.duplicates == "error":
        try:
            return inspect_table(replace(config, ids=keys))
        except InputError:
            pass
    return inspect_table(config)


def _score(written: WrittenForecast, panel: Panel) -> Scored:
    schema, source = panel.schema, written.table.source
    points, (groups, members) = written.points(written.time, schema), _groups(written, panel)
    if written.origin is None:
        origins = pd.Series(points - written.over).groupby(groups).transform("min").to_numpy()
    else:
        origins = written.points(written.origin, schema)
    first = int(min(panel.starts.min(), origins.min() - schema.season))
    sums = _sums(panel, members, groups.max() + 1, first, int(points.max()), int(origins.min()))

    back = np.arange(written.over.max())
    steps, counted = points[:, None] - back, back < written.over[:, None]
    repeated = origins[:, None] - (origins[:, None] - steps) % schema.season
    actual, naive = (
        np.where(counted, sums[groups[:, None], (one - first).clip(0)], 0).sum(axis=1) for one in (steps, repeated)
    )
    seen = ~np.isnan(actual)
    if not seen.any():
        span = " to ".join(schema.timeline.label(int(one)) for one in (points.min(), points.max()))
        raise InputError(
            f"{panel.facts['source']} has no value for any row of {source}, which runs from {span}. Its own last time "
            f"is {panel.facts['last']}. Give a later table of the same series."
        )
    pairs, places = np.unique(np.column_stack([groups, origins]), axis=0, return_inverse=True)
    scales = np.array([naive_error(sums[group, : origin + 1 - first], schema.season) for group, origin in pairs])
    actuals = Actuals(groups, origins, actual[:, None], np.where(written.over > 1, np.nan, scales[places.ravel()]))

    notices, forecasts = [], {"forecast": written.forecast}
    if not np.isnan(naive[seen]).any():
        forecasts[SEASONAL] = Forecast.point(np.nan_to_num(naive)[:, None])
    elif not np.isnan(naive[seen]).all():
        notices.append("Seasonal naive is left out, since the last season before the origin has gaps.")
    if unmatched := len(np.setdiff1d(groups, members)):
        notices.append(f"{unmatched:,} of the forecast's series are not in {panel.facts['source']}.")
    backtest, levels = Backtest(actuals, forecasts), written.forecast.levels.columns
    served = {
        name: float((actual <= written.forecast.at(level)[:, 0])[seen].mean())
        for name, level in levels.items()
        if level >= 0.9
    }
    table = pd.DataFrame({name: column.cells.to_pandas() for name, column in written.table.columns.items()})
    scores = {name: backtest.overall(name) for name in forecasts}
    table = beside(table, {"actual": actual})
    has_totals = written.over.max() > 1 or np.bincount(members[members >= 0]).max() > 1
    return Scored(schema.target, table, int(seen.sum()), scores, served, notices, int(origins.max()), has_totals)


def _groups(written: WrittenForecast, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row of the forecast, and for each series that of the rows which it is part of, or else -1."""
    labels, keys = panel.groups(), [column.name for column in written.ids]
    names = {str(spelt): name for name in labels for spelt in (name, as_text(name))}
    if lacking := [key for key in keys if key not in names]:
        raise InputError(
            f"{panel.facts['source']} has no id or static column {lacking[0]!r}, which the forecast has. Give the "
            "table in the layout that the model was trained on."
        )
    if not keys:
        return np.zeros(len(written.table), np.int64), np.zeros(len(panel), np.int64)

    def texts(cells: Iterable[object]) -> list[str]:
        """A CSV file has an apostrophe before text that looks like a formula, so all such text gets one."""
        return [as_text(cell_text(cell)) for cell in cells]

    actual, merges = [texts(labels[names[key]]) for key in keys], panel.schema.reading.get("spellings") != "keep"
    forecast = [as_known(texts(cells), known, merges) for cells, known in zip(written.labels(), actual, strict=True)]
    groups, distinct = pd.MultiIndex.from_arrays(forecast).factorize()
    return groups, distinct.get_indexer(pd.MultiIndex.from_arrays(actual))


def _sums(panel: Panel, members: np.ndarray, count: int, first: int, last: int, origin: int) -> np.ndarray:
    """[group, point - first]. NaN where a member has no value, unless it begins later or ended before the origin."""
    sums, seen = np.zeros((count, last + 1 - first)), np.zeros((count, last + 1 - first), bool)
    listed = np.flatnonzero(members >= 0)
    for series in listed[panel.adds_to_total(listed, members[listed])]:
        start, length, group = int(panel.starts[series]) - first, int(panel.lengths[series]), members[series]
        length = max(0, min(length, sums.shape[1] - start))
        values = panel.actual(panel.offsets[series] + np.arange(length))
        values[np.isnan(values) & panel.never_occurs(series, np.arange(length))] = 0
        sums[group, start : start + length] += values
        seen[group, start : start + length] = True
        if first + start + length > origin:
            sums[group, start + length :] = np.nan
    return np.where(seen, sums, np.nan)
