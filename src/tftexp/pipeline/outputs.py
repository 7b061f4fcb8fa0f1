"""The result files of a sweep. Each table is made and written before the next, since two of them can be large."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tftexp.evaluate import tables
from tftexp.files import write_text
from tftexp.report.render import ReportData, render
from tftexp.report.search import parameter_importances
from tftexp.task import Sweep

OUTPUTS = (
    *(
        "backtest.csv",
        "backtest.parquet",
        *(f"scores/{name}.csv" for name in ("overall", "by_step", "by_series", "totals")),
    ),
    *("forecast.csv", "forecast.parquet", "importances.csv", "attention.csv", "effects.csv", "report.html"),
)
_MANY_ROWS = 500_000


def write_results(report: ReportData, totals: pd.DataFrame | None, sweep: Sweep, with_page: bool) -> list[Path]:
    written, hinted = set(), False
    for name, table in _tables(report, totals):
        if table is not None:
            if (is_large := len(table) > _MANY_ROWS) and report.format == "csv" and not hinted:
                sweep.say(f"Hint: {name} has {len(table):,} rows. finish.format=parquet is smaller and quicker.")
                hinted = True
            sweep._show(f"writing {name}", is_large)
            tables.write_table(table, sweep.dir / name)
            written.add(name)
    if with_page:
        sweep._show("writing report.html", hinted)
        page = render(replace(report, parameter_importances=parameter_importances(sweep.study)))
        write_text(sweep.dir / "report.html", page)
        written.add("report.html")
    # What an earlier run wrote may describe another model than best/ now holds.
    for name in set(OUTPUTS) - written:
        (sweep.dir / name).unlink(missing_ok=True)
    return [sweep.dir / name for name in OUTPUTS if name in written]


def _tables(report: ReportData, totals: pd.DataFrame | None) -> Iterator[tuple[str, pd.DataFrame | None]]:
    panel, backtest = report.panel, report.backtest
    if backtest is not None:
        yield f"backtest.{report.format}", tables.backtest_table(panel, backtest)
        yield from ((f"scores/{name}.csv", table) for name, table in tables.score_tables(panel, backtest).items())
    yield "scores/totals.csv", totals
    future = None
    if report.future:
        series, forecast = report.future
        future = tables.forecast_table(panel, series, panel.lengths[series], forecast)
    if report.new_series is not None:
        future = pd.concat([future, report.new_series], ignore_index=True)
    yield f"forecast.{report.format}", future
    yield from (("importances.csv", report.importances), ("attention.csv", report.attention))
    yield "effects.csv", report.effects
