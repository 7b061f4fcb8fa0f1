"""The result files of a sweep, and what becomes of those that an earlier run in its folder left."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tftexp import Sweep
from tftexp.files import read_json
from tftexp.forecast.ensemble.cold_start import newcomer_table
from tftexp.forecast.evaluate import tables
from tftexp.forecast.pipeline.config import FinishConfig
from tftexp.forecast.report.render import ReportData, render
from tftexp.forecast.report.search import parameter_importances
from tftexp.forecast.serving.bundle import MANIFEST
from tftexp.ownership import OwnedFolder

_MANY_ROWS = 500_000
_SUMMARY_VERSION = 1
_PAGE = "report.html"
Tables = Iterator[tuple[str, pd.DataFrame | None]]


def earlier_summary(folder: Path) -> dict[str, Any]:
    """summary.json, if the sweep has finished before and its model is still there."""
    if not all(map(OwnedFolder(folder).holds, ("summary.json", f"best/{MANIFEST}"))):
        return {}
    return read_json(folder / "summary.json", version=_SUMMARY_VERSION)


def write_tables(named: Tables, sweep: Sweep) -> list[str]:
    """Each table is made and written before the next, since two of them can be large. Return the names."""
    written, hinted = [], False
    for name, table in named:
        if table is not None:
            if (is_large := len(table) > _MANY_ROWS) and name in ("backtest.csv", "forecast.csv") and not hinted:
                sweep.say(f"Hint: {name} has {len(table):,} rows. finish.format=parquet is smaller and quicker.")
                hinted = True
            sweep.status(f"writing {name}", slow=is_large)
            with sweep.replacing(name) as scratch:
                tables.write_table(table, scratch, Path(name).suffix)
            written.append(name)
    return written


def write_page(report: ReportData, sweep: Sweep) -> str:
    sweep.status(f"writing {_PAGE}")
    page = render(replace(report, parameter_importances=parameter_importances(sweep.study)))
    with sweep.replacing(_PAGE) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return _PAGE


def left_from_earlier(folder: Path, written: list[str]) -> list[str]:
    """The results in the folder that this run has not written again."""
    names = [name for form in ("csv", "parquet") for name in FinishConfig(format=form).result_files()]
    return list(filter(OwnedFolder(folder).holds, dict.fromkeys(name for name in names if name not in written)))


def forecast_tables(report: ReportData) -> Tables:
    panel, backtest = report.panel, report.backtest
    if backtest is not None:
        yield f"backtest.{report.format}", tables.backtest_table(panel, backtest)
        yield from ((f"scores/{name}.csv", table) for name, table in tables.score_tables(panel, backtest).items())
    yield "scores/totals.csv", report.total_scores
    future = None
    if report.future:
        series, forecast = report.future
        future = tables.forecast_table(panel, series, panel.lengths[series], forecast)
    if report.new_series is not None:
        future = pd.concat([future, newcomer_table(panel, report.new_series)], ignore_index=True)
    yield f"forecast.{report.format}", future
    yield "forecast_totals.csv", report.totals.table() if report.totals else None


def explanation_tables(report: ReportData) -> Tables:
    yield from (("importances.csv", report.importances), ("attention.csv", report.attention))
    yield "effects.csv", report.effects
