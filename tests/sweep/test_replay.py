"""A study that is stopped and opened again, at any point, goes on as Optuna's own loop would have."""

import json

import optuna
import pytest
from omegaconf import OmegaConf
from optuna import pruners, samplers
from optuna.trial import TrialState

from tftexp import InputError
from tftexp.files import lock_file
from tftexp.runner.sweep.grammar import parse_parameter
from tftexp.runner.sweep.marker import DRIVER_LOCK
from tftexp.runner.sweep.opening import open_study_store
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.space import Space

SPACE = {"a": "range(0, 400)", "b": "choice(1, 2, 3)", "c": {"space": "range(0, 2)", "when": {"b": [2, 3]}}}
TRIALS = 6
SETUPS = {
    "tpe": lambda: (samplers.TPESampler(seed=1, n_startup_trials=3), pruners.MedianPruner(n_startup_trials=2)),
    "hyperband": lambda: (samplers.TPESampler(seed=1, n_startup_trials=2), pruners.HyperbandPruner(1, 4, 2)),
    "halving": lambda: (samplers.RandomSampler(seed=1), pruners.SuccessiveHalvingPruner(1, 2)),
    "grid": lambda: (samplers.GridSampler(space().grid(), seed=1), pruners.NopPruner()),
    "nsga": lambda: (samplers.NSGAIISampler(seed=1, population_size=3, mutation_prob=0.9), pruners.NopPruner()),
}


def space(specs=SPACE):
    return Space({name: parse_parameter(name, spec) for name, spec in specs.items()}, OmegaConf.create())


def curve(values):
    return [(sum(values.values()) - 133) ** 2 + 1 / (step + 1) for step in range(3)]


def summary(study):
    return [(t.params, t.state, t.value, t.intermediate_values) for t in study.trials]


def opened(folder, search):
    return open_study_store(search, folder, seed=0, single=False)


@pytest.mark.slow
@pytest.mark.parametrize("setup", SETUPS)
def test_a_study_stopped_within_and_between_all_trials_equals_plain_optuna(tmp_path, setup):
    def objective(trial):
        for step, value in enumerate(curve(space().sample(trial))):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    sampler, pruner = SETUPS[setup]()
    plain = optuna.create_study(study_name="tftexp", sampler=sampler, pruner=pruner)
    plain.optimize(objective, n_trials=TRIALS)

    sampler, pruner = SETUPS[setup]()
    search = Search(space(), TRIALS, sampler=sampler, pruner=pruner)
    for number in range(TRIALS):
        with opened(tmp_path, search) as store:
            store.check_resume({}, {})
            if number % 2:  # Killed after the first of its parameters.
                store.study.ask().suggest_int("a", 0, 399)
            else:  # Killed after two reports.
                trial, values, _ = store.ask()
                any(store.report(trial, step, value) for step, value in enumerate(curve(values)[:2]))
        with opened(tmp_path, search) as store:
            store.check_resume({}, {})
            trial, values, resumed = store.ask()
            assert (trial.number, resumed) == (number, True)
            if any(store.report(trial, step, value) for step, value in enumerate(curve(values))):
                store.end(trial, TrialState.PRUNED)
            else:
                store.end(trial, TrialState.COMPLETE, curve(values)[-1:])
            found = summary(store.study)
    assert found == summary(plain)


def one_trial(folder, search, facts):
    with opened(folder, search) as store:
        changes = store.check_resume(facts, {"epochs": facts.get("epochs")})
        store.end(store.ask()[0], TrialState.COMPLETE, [1.0])
    return changes


@pytest.mark.parametrize(
    ("before", "after", "facts", "named"),
    [
        (Search(space()), Search(space()), {"data": "other"}, "data was same and is now other"),
        (Search(space()), Search(space(), directions=["maximize"]), {"data": "same"}, "the direction was"),
    ],
)
def test_a_changed_experiment_is_refused_by_name_and_nothing_is_lost(tmp_path, before, after, facts, named):
    one_trial(tmp_path, before, {"data": "same"})
    with pytest.raises(InputError, match=named):
        one_trial(tmp_path, after, facts)
    one_trial(tmp_path, before, {"data": "same"})
    with opened(tmp_path, before) as store:
        assert [trial.state for trial in store.records()] == ["COMPLETE", "COMPLETE"]


def test_a_key_that_another_version_did_not_record_is_no_change(tmp_path, monkeypatch):
    def resume(fingerprint, config):
        with open_study_store(Search(space({})), tmp_path, seed=0, single=True) as store:
            changes = store.check_resume(fingerprint, config)
            store.ask()
        return changes

    resume({"dropped": 1}, {"a": 1, "dropped": 1})
    with pytest.raises(InputError, match="b was absent"):
        resume({}, {"a": 1, "dropped": 1, "b": 2})
    monkeypatch.setattr("tftexp.runner.sweep.record.__version__", "9.0")
    with pytest.raises(InputError, match="a was 1 and is now 3"):
        resume({}, {"a": 3})
    assert resume({"a new fact": 5}, {"a": 1, "b": 2}) == []


def test_newer_formats_are_refused(tmp_path):
    with opened(tmp_path, Search(space())) as store:
        store.study.set_user_attr("tftexp", {"format_version": 99, "id": "a"})
    with pytest.raises(InputError, match=r"The study 'tftexp' has format version 99.*Upgrade"):
        one_trial(tmp_path, Search(space()), {})
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"sweep.json has format version 99"):
        one_trial(tmp_path, Search(space()), {})


def test_a_study_has_one_driver_whatever_its_folder(tmp_path):
    search = Search(space(), storage=f"sqlite:///{tmp_path}/team.db", study_name="shared")
    with (
        opened(tmp_path / "a", search),
        pytest.raises(InputError, match="Another driver is running the study 'shared'"),
    ):
        one_trial(tmp_path / "b", search, {})


def test_a_storage_without_locks_does_not_take_a_live_drivers_trial(tmp_path):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(tmp_path / "journal")))
    search = Search(space(), storage=storage, study_name="shared")
    with opened(tmp_path / "a", search) as store, lock_file(tmp_path / "a" / DRIVER_LOCK, "a"):
        store.check_resume({}, {})
        store.note(store.ask()[0], {"dir": str(tmp_path / "a/0")})
        with pytest.raises(InputError, match="Another driver is running the study 'shared' from"):
            one_trial(tmp_path / "b", search, {})
    one_trial(tmp_path / "b", search, {})
    assert [trial.state for trial in optuna.load_study(study_name="shared", storage=storage).trials] == [
        TrialState.COMPLETE
    ]
