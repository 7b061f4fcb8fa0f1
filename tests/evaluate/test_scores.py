import json

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.evaluate.forecast import DECILES, Forecast, Levels
from tftexp.forecast.evaluate.metrics import Actuals, naive_error, score
from tftexp.forecast.ingest.load import load_panel
from tftexp.forecast.models.naive import NaiveModel

nan = np.nan


@pytest.mark.parametrize(
    ("name", "mase", "wql"), [("tourism_monthly", 1.630940, 0.104182), ("tourism_quarterly", 1.698989, 0.119375)]
)
def test_seasonal_naive_scores_the_published_values(name, mase, wql):
    config = DataConfig(name=name)
    panel = load_panel(config)
    test = split_panel(panel, config).test
    found = score(Actuals.cut(panel, *test), NaiveModel(panel.schema.season).predict(panel, *test))
    assert (found["mase"], found["wql"]) == pytest.approx((mase, wql), abs=5e-7)


def test_scores_match_a_worked_example_with_a_gap(make_panel, make_backtest):
    panel = make_panel({"a": [0, 2, 4, 10, nan, 20], "b": [5, 4, 3, 1, 1, 8]}, horizon=3)
    backtest = make_backtest(panel, chosen=np.array([[4, 1000, -2], [0.5, 0, 1]]))
    found = backtest.overall("chosen")
    assert found["mase"] == pytest.approx((3 / 2 + 0.5 / 1) / 2)
    assert found["mae"] == pytest.approx(7.5 / 5)
    assert found["bias"] == pytest.approx(3.5 / 40)
    assert found["coverage"] == pytest.approx(3 / 5)
    assert backtest.by_series("chosen")["mase"].tolist() == pytest.approx([1.5, 0.5])
    assert backtest.by_step("chosen")["mae"].tolist() == pytest.approx([2.25, 0, 1.5])

    seen = backtest.actuals.observed
    values, forecast = backtest.actuals.values[seen], backtest.forecasts["chosen"].deciles[seen]
    losses = [mean_pinball_loss(values, forecast[:, i], alpha=level) for i, level in enumerate(DECILES)]
    assert found["wql"] == pytest.approx(2 * np.mean(losses) / np.abs(values).mean())


def test_each_series_counts_once_and_each_origin_has_its_own_scale(make_panel):
    panel = make_panel({"a": [0, 1, 4, 4], "b": [0, 10, 20]}, horizon=1)
    actuals = Actuals.cut(panel, np.array([0, 0, 1]), np.array([2, 3, 2]))
    assert actuals.scale.tolist() == [1, 2, 10]
    forecast = Forecast.point(actuals.values + 2)
    assert score(actuals, forecast)["mase"] == pytest.approx(((2 + 1) / 2 + 0.2) / 2)


def test_a_constant_series_is_counted_and_left_out_of_mase_only(make_panel, make_backtest):
    backtest = make_backtest(make_panel({"flat": [3, 3, 3, 9], "moving": [1, 3, 5, 7]}, horizon=1), chosen=1.0)
    assert backtest.series_without_scale == 1
    assert backtest.overall("chosen")["mase"] == 0.5
    assert backtest.overall("last_value")["mae"] == 4


def test_undefined_scores_are_null_in_json(make_panel, make_backtest):
    found = make_backtest(make_panel({"zeros": [0] * 6}, horizon=2), chosen=1.0).overall("chosen")
    undefined = dict.fromkeys(["mase", "wql", "bias", "mean_bias"])
    assert json.loads(json.dumps(found)) == undefined | {"mae": 1.0, "coverage": 1.0, "rmse": 1.0}


def test_the_scale_ignores_rounding_and_falls_back_to_one_step():
    assert np.isnan(naive_error(np.array([0.3, 0.1 + 0.2, 0.3]), 1))
    assert np.isnan(naive_error(np.array([7.0]), 12))
    assert naive_error(np.array([1.0, 4.0, nan, 2.0]), 12) == 3


def test_baselines_skip_gaps_and_never_look_past_the_origin(make_panel):
    panel = make_panel({"gap": [1, 2, 3, 4, nan, 6, 99], "short": [7, 8, 99]}, horizon=4, season=3)
    where = (panel, np.array([0, 1]), np.array([6, 2]))
    assert NaiveModel(3).predict(*where).at(0.1).tolist() == [[4, 2, 6, 4], [8, 7, 8, 8]]
    assert NaiveModel(1).predict(*where).at(0.9).tolist() == [[6] * 4, [8] * 4]


def test_extra_levels_change_no_score():
    random, levels = np.random.default_rng(0), Levels.including([0.01, 0.55, 0.99])
    actuals = Actuals(np.arange(20), np.ones(20, int), random.normal(size=(20, 3)), np.ones(20))
    wide = np.sort(random.normal(size=(20, 3, 12)))
    assert score(actuals, Forecast(wide, levels)) == score(
        actuals, Forecast(np.delete(wide, [0, 6, 11], axis=-1).copy())
    )
