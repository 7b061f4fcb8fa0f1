"""How `time_limit` is divided."""

import math
from types import SimpleNamespace

import pytest

from tftexp.forecast.pipeline.budget import Budget


@pytest.mark.parametrize(
    ("limit", "trials", "reserve"),
    [(100, [], 50), (100, [5], 50), (3600, [], 1800), (3600, [5, 30], 300), (-1, [], 0), (math.inf, [5], 0)],
)
def test_the_search_leaves_half_of_the_time_unless_less_is_ample(limit, trials, reserve):
    assert Budget.of(1000, 1000 + limit, trials).reserve == reserve


@pytest.mark.parametrize(
    ("now", "each_of_three", "one", "optional"),
    [(50, 10, 30, True), (75, 0, 5, True), (85, 0, 0, True), (95, 0, 0, False)],
)
def test_training_stops_first_and_the_optional_steps_later(monkeypatch, now, each_of_three, one, optional):
    monkeypatch.setattr("tftexp.forecast.pipeline.budget.time", SimpleNamespace(time=lambda: now))
    budget = Budget(deadline=100, reserve=50)
    assert (budget.fit_seconds(3), budget.fit_seconds(), budget.allows_optional_step) == (each_of_three, one, optional)
    assert (Budget().fit_seconds(3), Budget().allows_optional_step) == (math.inf, True)
