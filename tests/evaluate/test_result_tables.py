import csv

import numpy as np
import pandas as pd
from support import QUANTILE_COLUMNS

from tftexp.forecast.evaluate.forecast import Forecast, Levels
from tftexp.forecast.evaluate.tables import backtest_table, forecast_table, score_tables, write_table


def test_only_text_that_would_run_gets_an_apostrophe_and_only_in_csv(make_panel, tmp_path):
    names = ["=1+1", "@SUM(A1)", "-5", "a=b", "<script>", "x\r=2+2"]
    panel = make_panel({name: [1.0, 2.0] for name in names}, horizon=1, id_column="=id")
    table = forecast_table(panel, np.arange(6), panel.lengths, Forecast(np.full((6, 1, 9), -1 / 3)))
    write_table(table, tmp_path / "out.csv", ".csv")
    write_table(table, tmp_path / "out.parquet", ".parquet")

    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "month", *QUANTILE_COLUMNS, "origin"]
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", *names[2:]]
    assert rows[0][1:3] == ["2020-03-01", repr(-1 / 3)]
    assert table["=id"].tolist() == names
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), table)


def test_the_backtest_table_pairs_each_time_with_its_origin_and_actual(make_panel, make_backtest):
    panel = make_panel({"a": [1, 2, 3, 4], "b": [5, 6, 7, np.nan, 9]}, horizon=2)
    table = backtest_table(panel, make_backtest(panel, chosen=0.5))
    assert list(table) == ["item", "month", "origin", "actual", *QUANTILE_COLUMNS]
    assert table["month"].dt.month.tolist() == [3, 4, 4, 5]
    assert table["origin"].dt.month.tolist() == [2, 2, 3, 3]
    np.testing.assert_array_equal(table["actual"], [3, 4, np.nan, 9])


def test_a_users_column_keeps_its_name_when_it_is_one_of_ours(make_panel, make_backtest):
    panel = make_panel({"JFK": [1, 2, 3, 4]}, horizon=1, id_column="origin")
    backtest = make_backtest(panel, chosen=0.5)
    assert list(backtest_table(panel, backtest))[:4] == ["origin", "month", "origin_", "actual"]
    assert score_tables(panel, backtest)["by_series"]["origin"].tolist() == ["JFK"] * 3


def test_extra_levels_and_the_mean_come_after_the_deciles(make_panel):
    panel, levels = make_panel({"a": [1.0, 2.0]}, horizon=1), Levels.including([0.99, 0.5, 0.05])
    forecast = Forecast(np.array([[levels.values]]), levels, mean=np.array([[7.0]]))
    table = forecast_table(panel, np.arange(1), panel.lengths, forecast)
    assert list(table) == ["item", "month", *QUANTILE_COLUMNS, "q0.05", "q0.99", "mean", "origin"]
    assert table.iloc[0, 2:-1].tolist() == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.05, 0.99, 7]
