"""The rules by which the default search adapts to a costly table."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf

from tftexp.forecast.models.trainer_config import TrainerConfig
from tftexp.forecast.pipeline.adaptation import has_default_length, spent_budget
from tftexp.runner.sweep.adaptive import narrowed
from tftexp.runner.sweep.plan import Search, Share
from tftexp.runner.sweep.space import Space, of_option, parse_parameter
from tftexp.runner.task import TrialRecord

BASE = OmegaConf.create({})


def space(**specs):
    return Space({key: parse_parameter(key, spec) for key, spec in specs.items()}, BASE)


@pytest.fixture
def search():
    declared = space(length="choice(0.4, 1.0, 3.0, 6.0)", width="choice(8, 32)", rate="interval(0.1, 9)")
    return Search(declared, n_trials=8, enqueue=[{"length": 1.0}, {"length": 3.0, "width": 32, "rate": 5.0}])


def test_a_ceiling_takes_the_place_of_the_choices_above_it(search):
    found = narrowed(search, ["width"], {"length": 1.5, "rate": 2.0})
    assert found.space.describe() == space(length="choice(0.4, 1.0, 1.5)", rate="interval(0.1, 9)").describe()
    assert found.enqueue == [{"length": 1.0}, {"length": 1.5, "width": 32, "rate": 5.0}]


def test_a_trial_that_the_user_enqueued_is_never_shortened(search):
    found = narrowed(replace(search, user_enqueued=True), [], {"length": 1.5})
    assert (found.enqueue, found.space.describe()) == (search.enqueue, search.space.describe())


def test_a_ceiling_reaches_each_family():
    own = of_option(space(length="choice(1.0, 3.0)").parameters, "model", "tft")
    whole = Space({"model": parse_parameter("model", ["tft"]), **own}, BASE)
    found = narrowed(
        Search(whole, n_trials=2, shares=[Share(2, [{"length": 3.0}], {"model": "tft"})]), [], {"length": 1.5}
    )
    assert found.shares[0].first == [{"length": 1.5}]
    assert found.space.grid()["tft/length"] == (1.0, 1.5)


@pytest.mark.parametrize(
    ("millions", "states", "is_spent"),
    [
        ([1.4, 1.4, 0.1, 0.2], "CCPP", True),
        ([1.4, 1.0, 0.1, 0.2], "CCPP", False),
        ([9, 9, 9], "CCC", False),
        ([9, 9, 9, 9], "CCCF", False),
        ([9, 9, 9, 9], "PPPP", False),
    ],
)
def test_the_budget_is_spent_only_after_four_trials_and_a_result(millions, states, is_spent):
    names = {"C": "COMPLETE", "P": "PRUNED", "F": "FAIL"}
    trials = [
        TrialRecord(0, names[state], (), {}, {}, 0.0, Path(), {"time_steps_trained": count * 1e6})
        for count, state in zip(millions, states, strict=True)
    ]
    assert spent_budget(trials) == is_spent


def test_a_length_of_the_users_own_lifts_the_budget():
    def is_default(batch_size=64, **trainer):
        data = SimpleNamespace(batch_size=batch_size)
        return has_default_length(SimpleNamespace(trainer=TrainerConfig(**trainer), data=data))

    assert is_default(precision="bf16-mixed")
    assert not any([is_default(max_epochs=20), is_default(limit_train_batches=1.0), is_default(batch_size=256)])
