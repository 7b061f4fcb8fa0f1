import lightgbm
import numpy as np
import pytest

from tftexp.forecast.models.lightgbm.model import sum_of_trees


@pytest.mark.parametrize("rounds", [1, 50, 123])
def test_trees_summed_in_groups_give_lightgbms_own_forecast(rounds):
    rows = np.random.default_rng(0).normal(size=(300, 3))
    settings = {"objective": "huber", "min_data_in_leaf": 5, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, 7 + rows[:, 0] * rows[:, 1]), rounds)
    assert booster.num_trees() == rounds
    assert sum_of_trees(booster, rows) == pytest.approx(booster.predict(rows), rel=1e-12)
