"""No trial is wasted: not on a tried setting, not where trials fail, and not by a change of the space."""

import math

import optuna
import pytest
from omegaconf import OmegaConf
from optuna.trial import TrialState

from tftexp import InputError
from tftexp.runner.sweep.edges import wider_ranges
from tftexp.runner.sweep.grammar import parse_parameter
from tftexp.runner.sweep.opening import open_study_store
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.space import Space


def space(specs):
    if callable(specs):
        return Space({}, OmegaConf.create(), specs)
    return Space({name: parse_parameter(name, spec) for name, spec in specs.items()}, OmegaConf.create())


def tpe(seed=0):
    return optuna.samplers.TPESampler(seed=seed, n_startup_trials=4, constant_liar=True)


def run(folder, specs, n_trials, value=lambda values: sum(values.values()), config=None, **options):
    """A sweep in the study alone. A value of NaN fails the trial."""
    search = Search(space(specs), n_trials, **{"sampler": tpe(), **options})
    with open_study_store(search, folder, seed=0, single=False) as store:
        store.check_resume({}, config or {})
        while store.has_work:
            trial, values, _ = store.ask()
            if values is None or math.isnan(result := value(values)):
                store.end(trial, TrialState.FAIL if values else TrialState.PRUNED)
            else:
                store.end(trial, TrialState.COMPLETE, [result])
        return store.records()


def test_the_sampler_loses_fewer_trials_to_divergence_than_random_search(tmp_path):
    specs = {"lr": "tag(log, interval(0.001, 0.03))", "width": [8, 16, 24, 32], "dropout": [0.0, 0.1]}

    def lost(name, sampler):
        def value(values):
            return math.nan if values["lr"] > 0.0128 else math.log(values["lr"] / 0.005) ** 2

        options = {"sampler": sampler, "storage": optuna.storages.InMemoryStorage()}
        return sum(trial.state == "FAIL" for trial in run(tmp_path / name, specs, 20, value, **options))

    random = sum(lost(f"random{seed}", optuna.samplers.RandomSampler(seed)) for seed in range(10))
    assert sum(lost(f"tpe{seed}", tpe(seed)) for seed in range(10)) < random


def drawn(trial):
    return {"width": trial.suggest_categorical("width", [8, 16, 32, 64]), "layers": trial.suggest_int("layers", 1, 3)}


@pytest.mark.parametrize(
    "specs", [{"width": [8, 16, 32, 64], "layers": "range(1, 4)"}, drawn], ids=["keys", "function"]
)
def test_each_setting_runs_once_and_a_resume_draws_as_an_unbroken_sweep(tmp_path, specs):
    whole = [trial.params for trial in run(tmp_path / "whole", specs, 20) if trial.state == "COMPLETE"]
    assert len({tuple(sorted(params.items())) for params in whole}) == len(whole) == 12
    run(tmp_path / "broken", specs, 9)
    assert [trial.params for trial in run(tmp_path / "broken", specs, 12)] == whole


def test_settings_that_all_failed_get_a_second_try(tmp_path):
    assert len(run(tmp_path, {"x": [1, 2]}, 9, lambda values: math.nan)) == 2
    assert [trial.state for trial in run(tmp_path, {"x": [1, 2]}, 9)] == ["FAIL", "FAIL", "COMPLETE", "COMPLETE"]
    assert len(run(tmp_path, {"x": [1, 2]}, 9)) == 4


def choosing(*widths):
    return lambda trial: {"y": trial.suggest_float("y", 0, 1), "x": trial.suggest_categorical("x", widths)}


@pytest.mark.parametrize(
    ("before", "after", "holds"),
    [
        ({"x": "interval(0, 1)"}, {"x": "interval(-9, 1)"}, lambda xs: min(xs) < 0),
        ({"x": "interval(0, 9)"}, {"x": "tag(log, interval(0.5, 1))"}, lambda xs: 0.5 <= min(xs) < max(xs) <= 1),
        ({"x": "choice(3, 4, 5, 6, 7, 8)"}, {"x": "range(1, 9)"}, lambda xs: sorted(xs) == [1, 2]),
        ({"x": "3, 4", "y": "interval(0, 1)"}, {"x": "4, 1", "y": "interval(0, 1)"}, lambda xs: set(xs) - {4} == {1}),
        (choosing(3, 4), choosing(4, 1), lambda xs: set(xs) - {4} == {1}),
    ],
)
def test_a_changed_space_keeps_every_trial_and_goes_on_in_the_new_ranges(tmp_path, before, after, holds):
    first = run(tmp_path, before, 6)
    run(tmp_path, after, 9)
    trials = run(tmp_path, after, 12)
    assert trials[:6] == first and holds([trial.params["x"] for trial in trials[6:]])
    study = optuna.load_study(study_name="tftexp", storage=f"sqlite:///{tmp_path}/study.db")
    assert [trial.params for trial in study.trials] == [trial.params for trial in trials]


def test_the_sampler_sees_the_earlier_trials_in_todays_terms(tmp_path):
    class Watching(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, name, distribution):
            seen = [(one.state.name, one.params, one.distributions.get("x")) for one in study.trials[:3]]
            study.set_user_attr("seen", repr(seen))
            return super().sample_independent(study, trial, name, distribution)

    first = [{"x": 1}, {"x": 2}, {"x": 9}]
    run(tmp_path, {"x": [1, 2, 9]}, 3, lambda values: math.nan if values["x"] == 2 else 1, {"y": 0}, enqueue=first)
    run(tmp_path, {"x": "interval(0, 5)", "y": [0, 1]}, 4, config={"y": 0}, sampler=Watching())
    today = optuna.distributions.FloatDistribution(0, 5)
    expected = [("COMPLETE", {"x": 1, "y": 0}, today), ("PRUNED", {"x": 2, "y": 0}, today), ("FAIL", {}, None)]
    study = optuna.load_study(study_name="tftexp", storage=f"sqlite:///{tmp_path}/study.db")
    assert study.user_attrs["seen"] == repr(expected)


def test_new_choices_are_refused_where_the_storage_cannot_hold_them(tmp_path):
    storage = optuna.storages.InMemoryStorage()
    run(tmp_path, {"x": [1, 2]}, 2, storage=storage)
    with pytest.raises(InputError, match="cannot store other choices"):
        run(tmp_path, {"x": [1, 2, 3]}, 3, storage=storage)


@pytest.mark.parametrize(
    ("spec", "best", "wider"),
    [
        ("choice(8, 16, 32)", 32, "choice(8,16,32,64)"),
        ("choice(8, 16, 24)", 24, "choice(8,16,24,32)"),
        ("choice(8, 16, 24)", 8, "choice(4,8,16,24)"),
        ("choice(0.0, 0.1, 0.3)", 0.3, "choice(0.0,0.1,0.3,0.5)"),
        ("tag(log, interval(0.001, 0.1))", 0.0011, "tag(log,interval(0.0001,0.1))"),
        ("interval(0.1, 0.9)", 0.11, "interval(0.05,0.9)"),
        ("range(1, 5)", 4, "range(1,7,1)"),
        ("int(interval(4, 20))", 20, "int(interval(4,28))"),
        *[("choice(8, 16, 32)", 16, None), ("choice(1, 2)", 2, None), ("choice(a, b, c)", "a", None)],
        *[("interval(0, 1)", 0.01, None), ("interval(1, 2)", 1.5, None), ("range(1, 5)", 1, None)],
    ],
)
def test_a_range_is_widened_on_the_side_of_its_best_value(spec, best, wider):
    assert dict(wider_ranges(space({"x": spec}), {"x": best})).get("x") == wider
