"""The examples in the docstrings of the runner's public names."""

import doctest
import io

import optuna
import pytest
import torch

import tftexp

pytestmark = pytest.mark.slow


def run_examples(public, **names):
    """The names whose docstrings have examples, and the report of those that fail."""
    names |= {"optuna": optuna, "tftexp": tftexp, "torch": torch}
    tests, report = [test for test in doctest.DocTestFinder().find(public, globs=names) if test.examples], io.StringIO()
    for test in tests:
        doctest.DocTestRunner(verbose=False).run(test, out=report.write)
    return {test.name for test in tests}, report.getvalue()


def trial_examples(trial):
    return run_examples(tftexp.Trial, trial=trial), run_examples(tftexp.current_trial)


def lightning_examples(trial):
    return [run_examples(public) for public in (tftexp.PruningCallback, tftexp.Trainer)]


ON_RANKS = {2: [trial_examples, lightning_examples]}


def test_the_examples_for_lightning_run_on_two_ranks(on_ranks):
    assert on_ranks(2)["lightning_examples"] == [[({"PruningCallback"}, ""), ({"Trainer"}, "")]] * 2


def test_each_method_of_a_trial_has_an_example_that_runs_on_two_ranks(on_ranks):
    methods = {f"Trial.{name}" for name in vars(tftexp.Trial) if not name.startswith("_")}
    for (names, report), current in on_ranks(2)["trial_examples"]:
        assert not report, report
        assert names == {"Trial", *methods}
        assert current == ({"current_trial"}, "")


@pytest.mark.parametrize("name", ["tune", "run", "InputError"])
def test_the_example_of_a_public_name_runs(name):
    assert run_examples(getattr(tftexp, name)) == ({name}, "")
