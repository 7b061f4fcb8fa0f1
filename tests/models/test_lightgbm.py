import lightgbm
import numpy as np
import pandas as pd
import pytest
from panels import fit_preprocessor, panel_of

from tftexp.forecast.base import Lookback
from tftexp.forecast.features.preprocessor import Preprocessor
from tftexp.forecast.features.relevance import minor_covariates
from tftexp.forecast.models.lightgbm.features import make_table
from tftexp.forecast.models.lightgbm.model import sum_of_trees


@pytest.mark.parametrize("rounds", [1, 50, 123])
def test_trees_summed_in_groups_give_lightgbms_own_forecast(rounds):
    rows = np.random.default_rng(0).normal(size=(300, 3))
    settings = {"objective": "huber", "min_data_in_leaf": 5, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, 7 + rows[:, 0] * rows[:, 1]), rounds)
    assert booster.num_trees() == rounds
    assert sum_of_trees(booster, rows) == pytest.approx(booster.predict(rows), rel=1e-12)


def wide_panel(flags):
    """Only `offer`, `price` and `event` have an effect, and the last flag from step 150 on."""
    random, size = np.random.default_rng(0), 800
    known = {f"flag{number}": 1 * (random.random(size) < 0.2) for number in range(flags)}
    known |= {"offer": 1 * (random.random(size) < 0.2), "price": random.normal(size=size), "unused": np.zeros(size)}
    known |= {"event": random.choice(["none", "fair", "storm"], size, p=[0.8, 0.1, 0.1])}
    steps = np.tile(np.arange(200), 4)
    units = 50 + random.normal(size=size) + 6 * known["offer"] - 2 * known["price"]
    units += 9 * (known["event"] == "fair") - 9 * (known["event"] == "storm")
    units += 99 * known[f"flag{flags - 1}"] * (steps >= 150)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(steps, "D")
    frame = pd.DataFrame({"shop": np.repeat([*"abcd"], 200), "date": days, "units": units, **known})
    return panel_of(frame, target="units", time="date", ids="shop", known=[*known], horizon=3)


def test_the_major_covariates_are_those_that_move_the_target_in_training():
    panel = wide_panel(30)
    minor = minor_covariates(panel, np.full(4, 150), 3)
    assert {*panel.schema.declared_known} - {*minor} == {"offer", "price", "event"}


def test_a_minor_covariate_costs_the_trees_one_column_and_a_saved_model_without_any_keeps_all():
    def columns(flags, *dropped):
        panel = wide_panel(flags)
        stored = fit_preprocessor(panel, np.full(4, 150), "none").to_json()
        preprocessor = Preprocessor.from_json({key: value for key, value in stored.items() if key not in dropped})
        windows = Lookback.whole(panel, np.array([0]), np.array([150]))
        return make_table(preprocessor, windows, np.array([[0, 1, 2]])).features.shape[-1]

    assert columns(30) - columns(20) == 10
    assert columns(30, "minor") - columns(20, "minor") == 110
