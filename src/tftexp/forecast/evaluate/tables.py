"""Forecasts and scores as tables under the user's own ids and times, and the files that hold them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from tftexp.forecast.data.panel import Panel
from tftexp.forecast.evaluate.backtest import CHOSEN, Backtest
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.text import as_text


def forecast_table(panel: Panel, series: np.ndarray, origins: np.ndarray, forecast: Forecast) -> pd.DataFrame:
    """`origin` is the last time that the forecast could see. A step that never occurs has no row."""
    origin = panel.times(series, origins - 1).repeat(panel.schema.horizon)
    table = beside(_keys(panel, series, origins), {**forecast_columns(forecast), "origin": origin})
    return table[~panel.closed_steps(series, origins).ravel()].reset_index(drop=True)


def backtest_table(panel: Panel, backtest: Backtest) -> pd.DataFrame:
    """The chosen model's forecasts."""
    actuals = backtest.actuals
    origin = panel.times(actuals.series, actuals.origins - 1).repeat(panel.schema.horizon)
    columns = {"origin": origin, "actual": actuals.values.reshape(-1), **forecast_columns(backtest.forecasts[CHOSEN])}
    return beside(_keys(panel, actuals.series, actuals.origins), columns)


def score_tables(panel: Panel, backtest: Backtest) -> dict[str, pd.DataFrame]:
    models = list(backtest.forecasts)
    ids = panel.keys(backtest.series, np.zeros_like(backtest.series))[panel.schema.ids]
    by_step = [pd.DataFrame({"model": model, **backtest.by_step(model)}) for model in models]
    by_series = [beside(ids, {"model": model, **backtest.by_series(model)}) for model in models]
    return {
        "overall": pd.DataFrame([{"model": model, **backtest.overall(model)} for model in models]),
        "by_step": pd.concat(by_step, ignore_index=True),
        "by_series": pd.concat(by_series, ignore_index=True),
    }


def write_table(table: pd.DataFrame, path: Path, suffix: str) -> None:
    """Write Parquet, exactly, for the suffix .parquet; else CSV."""
    if suffix.lower() == ".parquet":
        table.to_parquet(path, index=False)
    else:
        with path.open("w", encoding="utf-8", newline="") as stream:
            write_csv(table, stream)


def write_csv(table: pd.DataFrame, stream: TextIO) -> None:
    """CSV in which no text can run as a formula, a part at a time."""
    safe = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
        safe[name] = table[name].map({value: as_text(value) for value in table[name].unique()})
    # With this line ending the writer also quotes a lone carriage return, which would otherwise start a new row.
    safe.to_csv(stream, index=False, header=[as_text(name) for name in table], lineterminator="\r\n")


def unused_name(name: str, table: pd.DataFrame) -> str:
    """If the user has a column with one of our names, such as `origin`, ours gains an underscore."""
    while name in table:
        name += "_"
    return name


def _keys(panel: Panel, series: np.ndarray, origins: np.ndarray) -> pd.DataFrame:
    horizon = panel.schema.horizon
    return panel.keys(np.repeat(series, horizon), (origins[:, None] + np.arange(horizon)).reshape(-1))


def forecast_columns(forecast: Forecast) -> dict[str, np.ndarray]:
    columns = {name: forecast.at(level).reshape(-1) for name, level in forecast.levels.columns.items()}
    return columns if forecast.mean is None else columns | {"mean": forecast.mean.reshape(-1)}


def beside(keys: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Add our columns to the user's."""
    table = keys.copy()
    for name, values in columns.items():
        table[unused_name(name, table)] = values
    return table
