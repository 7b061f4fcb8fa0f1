"""What `time_limit` gives up, and in which order."""

import time
from dataclasses import replace

import pytest

from tftexp.forecast.pipeline.budget import Costs, affordable_steps, challenger_seconds
from tftexp.forecast.pipeline.config import FinishConfig

COSTS = Costs(validation=100, test=100, future=100, refit=1000, explains=True)
EVERYTHING = [
    "the calibration",
    "the backtest",
    "the MLflow model",
    "the refit",
    "the explanations",
    "a larger ensemble",
]


@pytest.mark.parametrize(
    ("seconds", "members", "left_out"),
    [
        (9000, 3, []),
        (6000, 2, ["a larger ensemble"]),
        (2900, 1, ["a larger ensemble"]),
        # What the refit would have taken goes to the less useful steps.
        (2500, 3, ["the refit"]),
        (600, 1, ["the refit", "the comparison with the default settings", "a larger ensemble"]),
        (0, 1, EVERYTHING),
    ],
)
def test_the_most_useful_steps_that_fit_are_taken(seconds, members, left_out):
    steps, found = affordable_steps(FinishConfig(register="sales"), COSTS, 8, time.time() + seconds)
    assert (steps.members, found, steps.forecast) == (members, left_out, True)
    assert COSTS.of(steps, 8) <= max(seconds, 210)


def test_challengers_share_a_part_of_the_time_or_get_none():
    assert [challenger_seconds(1, left) for left in (20, 100, 10_000)] == pytest.approx([0, 10, 60])
    assert challenger_seconds(2, 100) == pytest.approx(5)


def test_a_step_that_was_off_or_costs_nothing_is_not_reported_as_left_out():
    costs = Costs(validation=100, test=100, future=100, refit=0, explains=False)
    _, left_out = affordable_steps(FinishConfig(log_model=False), costs, 1, time.time())
    assert left_out == ["the calibration", "the backtest"]


def test_the_covariates_effects_are_left_out_if_their_forecasts_would_not_fit():
    costs = replace(COSTS, explains=False, effects=5000)
    steps, left_out = affordable_steps(FinishConfig(), costs, 8, time.time() + 9000)
    assert (steps.members, left_out) == (3, ["the explanations"])


def test_the_challengers_refits_cost_time_only_if_there_is_a_refit():
    costs = replace(COSTS, challenger_refit=5000)
    steps, left_out = affordable_steps(FinishConfig(), costs, 8, time.time() + 9000)
    assert (steps.members, left_out) == (3, ["the refit"])
