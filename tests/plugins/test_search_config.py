"""Which search a command line means. Hydra composes it for real; nothing is launched."""

import sys

import pytest

from tftexp.runner.hydra.config import PRUNERS

pytestmark = pytest.mark.slow


def test_a_fixed_value_leaves_the_default_search_and_a_given_space_replaces_it(planned):
    default = planned()
    assert default.n_trials == 5 and default.n_jobs == 1 and "model.learning_rate" in default.space.parameters
    fixed = planned("model.learning_rate=0.003", check=False)
    assert set(fixed.space.parameters) == set(default.space.parameters) - {"model.learning_rate"}
    assert all("model.learning_rate" not in first for first in fixed.enqueue)
    for given in (
        "model.dropout=interval(0,0.2)",
        "hydra.sweeper.params={model.dropout:'interval(0,0.2)'}",
        "+hydra.sweeper.params={model.dropout:'interval(0,0.2)'}",
        "+hydra.sweeper.params.model.dropout='interval(0,0.2)'",
    ):
        replaced = planned(given, check=False)
        assert (list(replaced.space.parameters), replaced.enqueue) == (["model.dropout"], [])


@pytest.mark.parametrize("name", PRUNERS)
def test_each_pruner_can_be_chosen(planned, name):
    extra = ["hydra.sweeper.pruner.upper=9"] if name == "threshold" else []
    search = planned(f"hydra/sweeper/pruner={name}", "model.dropout=0,0.1", *extra, check=False)
    assert type(search.pruner).__name__ == PRUNERS[name]["_target_"].rpartition(".")[2]
    assert (name == "none") == (type(search.pruner).__name__ == "NopPruner")


@pytest.mark.parametrize("name", ["tpe", "random", "grid", "qmc", "nsgaii"])
def test_hydra_optuna_sweepers_samplers_can_be_chosen(planned, name):
    search = planned(f"hydra/sweeper/sampler={name}", "model.dropout=0,0.1", check=False)
    assert type(search.sampler).__name__.lower() == f"{name}sampler"
    assert (search.n_trials == 2) == (name == "grid")


@pytest.mark.parametrize("name", ["quick", "thorough", "grid", "multi-objective"])
def test_each_template_is_a_usable_search(planned, name):
    search = planned(f"template={name}")
    assert search.space.parameters
    assert len(search.directions) == (2 if name == "multi-objective" else 1)
    assert (type(search.sampler).__name__ == "GridSampler") == (name == "grid")


def test_hyperband_takes_an_unlimited_number_of_epochs(dry_sweep):
    trials, _ = dry_sweep("hydra/sweeper/pruner=hyperband", "trainer.max_epochs=-1", "model.dropout=0,0.1")
    assert [len(trial.curve) > 0 for trial in trials] == [True, True]


def test_a_sampler_without_its_package_is_refused_before_launch(planned, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cmaes", None)
    with pytest.raises(SystemExit):
        planned("hydra/sweeper/sampler=cmaes", "model.dropout=interval(0,0.1)")
    assert "pip install cmaes" in capsys.readouterr().err
