"""What `time_limit` gives up, and in which order."""

import time

import pytest

from tftexp.pipeline.budget import Costs, affordable_steps, challenger_seconds
from tftexp.pipeline.config import FinishConfig

COSTS = Costs(validation=100, test=100, future=100, refit=1000, explains=True)
EVERYTHING = ["a larger ensemble", "the explanations", "the comparison with the default settings", "the refit"]
EVERYTHING += ["the MLflow model", "the backtest", "the calibration"]


@pytest.mark.parametrize(
    ("seconds", "members", "left_out"),
    [(9000, 3, []), (6000, 2, EVERYTHING[:1]), (2900, 1, EVERYTHING[:1]), (600, 1, EVERYTHING[:4]), (0, 1, EVERYTHING)],
)
def test_steps_are_left_out_until_the_rest_fits(seconds, members, left_out):
    steps, found = affordable_steps(FinishConfig(register="sales"), COSTS, 8, time.time() + seconds)
    assert (steps.ensemble, found, steps.forecast) == (members, left_out, True)
    assert COSTS.of(steps, 8) <= max(seconds, 210)


def test_challengers_share_a_part_of_the_time_or_get_none():
    assert [challenger_seconds(1, left) for left in (20, 100, 10_000)] == pytest.approx([0, 10, 60])
    assert challenger_seconds(2, 100) == pytest.approx(5)


def test_a_step_that_was_off_or_costs_nothing_is_not_reported_as_left_out():
    costs = Costs(validation=100, test=100, future=100, refit=0, explains=False)
    _, left_out = affordable_steps(FinishConfig(log_model=False), costs, 1, time.time())
    assert left_out == ["the backtest", "the calibration"]
