"""The objectives for stock."""

import numpy as np
import pytest
from omegaconf import OmegaConf

from tftexp import InputError
from tftexp.forecast.evaluate.forecast import Forecast, Levels
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import losses, objectives


def named(**task):
    return objectives(OmegaConf.create({"task": task}))


def test_the_stock_loss_is_the_cost_of_the_order_and_rmse_scores_the_mean():
    (name,) = named(objective="stock", cost_ratio=3)
    assert [name] == named(objective="stock", service_level=0.75) == ["stock 0.75"]
    actuals = Actuals(np.zeros(1, int), np.ones(1, int), np.array([[2.0, 10, np.nan]]), np.ones(1))
    forecast = Forecast(np.tile(np.arange(10.0), (1, 3, 1)), Levels((0.75,)), np.full((1, 3), 6.0))
    found = losses(actuals, forecast, name)
    # Ordering 7 leaves 5 units over at a cost of 1, and 3 short at a cost of 3.
    assert found[name] == pytest.approx(2 * (5 * 1 + 3 * 3) / (1 + 3) / 12)
    assert found["rmse"] == 4


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"objective": "stock"}, "exactly one of"),
        ({"objective": "stock", "service_level": 0.9, "cost_ratio": 9}, "exactly one of"),
        ({"objective": "stock", "service_level": 95}, "a share from"),
        ({"objective": "stock", "cost_ratio": "high"}, "0.001 to 999"),
        ({"objective": "blend", "service_level": 0.9}, "Add task.objective=stock"),
    ],
)
def test_a_stock_objective_needs_one_sound_level(task, message):
    with pytest.raises(InputError, match=message):
        named(**task)
