"""Every use of Optuna's private names and tables. tests/sweep/test_replay.py compares them with `Study.optimize`."""

import copy
import json
from collections.abc import Callable, Container, Mapping
from typing import Any

import optuna
import sqlalchemy
from optuna.trial import FrozenTrial, TrialState


def read_study_attr(url: str, study_name: str, key: str) -> Any:
    """A user attribute, or None. Opening an `RDBStorage` would write to a database that has no tables yet."""
    query = sqlalchemy.text(
        "SELECT a.value_json FROM study_user_attributes a JOIN studies s ON s.study_id = a.study_id "
        "WHERE s.study_name = :name AND a.key = :key"
    )
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        return json.loads(connection.scalar(query, {"name": study_name, "key": key}) or "null")


def frozen(study: optuna.Study, trial: optuna.Trial) -> FrozenTrial:
    return study._storage.get_trial(trial._trial_id)


def set_waiting(study: optuna.Study, trial: optuna.Trial | FrozenTrial) -> None:
    study._storage.set_trial_state_values(trial._trial_id, TrialState.WAITING)


def reopen(study: optuna.Study, trial: FrozenTrial) -> optuna.Trial:
    """Run an interrupted trial again, under its own number."""
    study._storage.set_trial_state_values(trial._trial_id, TrialState.RUNNING)
    return optuna.Trial(study, trial._trial_id)


def enqueued_params(trial: FrozenTrial) -> Mapping[str, Any] | None:
    return trial.system_attrs.get("fixed_params")


def empty_copy(study: optuna.Study) -> optuna.Study:
    """A study in memory with the same sampler, pruner, name and id. Samplers tell studies apart by their ids."""
    storage = optuna.storages.InMemoryStorage()
    for _ in range(study._study_id):
        storage.delete_study(storage.create_new_study(study.directions))
    return optuna.create_study(
        storage=storage,
        study_name=study.study_name,
        directions=study.directions,
        sampler=study.sampler,
        pruner=study.pruner,
    )


def complete_params(study: optuna.Study, trial: FrozenTrial, redrawn: FrozenTrial) -> None:
    """Give an unfinished trial the parameters and the sampler's notes that only `redrawn` has."""
    for key, attr in redrawn.system_attrs.items():
        study._storage.set_trial_system_attr(trial._trial_id, key, attr)
    for name in redrawn.params.keys() - trial.params.keys():
        distribution = redrawn.distributions[name]
        value = distribution.to_internal_repr(redrawn.params[name])
        study._storage.set_trial_param(trial._trial_id, name, value, distribution)


def asks_to_stop(call: Callable[[], object]) -> bool:
    """Whether `call` called `Study.stop`. Outside `Study.optimize` that raises, after a trial's result is stored."""
    try:
        call()
    except RuntimeError as error:
        if "Study.stop" not in str(error):
            raise
        return True
    return False


def as_written(trial: optuna.Trial) -> FrozenTrial:
    """A running trial with all that was written through this object. No storage is read."""
    return trial._cached_frozen_trial


class TrialsInMemory:
    """A storage for pruners, which would otherwise read every value of each running trial again at every report.

    The trials are read once after each `forget`. It is a storage because Hyperband reads that, and not the study.
    """

    def __init__(self, study: optuna.Study) -> None:
        self._study = study
        self._trials: dict[int, FrozenTrial] = {}
        self._keep: Callable[[FrozenTrial], bool] = lambda trial: True

    def forget(self) -> None:
        self._trials = {}

    def update(self, trial: optuna.Trial) -> FrozenTrial:
        self._trials = self._trials or {one._trial_id: one for one in self._study.get_trials(deepcopy=False)}
        latest = copy.copy(as_written(trial))
        latest.system_attrs = self._trials[trial._trial_id].system_attrs
        self._trials[trial._trial_id] = latest
        return latest

    def study(self, keep: Callable[[FrozenTrial], bool]) -> optuna.Study:
        """The study with only some of its trials visible."""
        view = copy.copy(self._study)
        view._storage, self._keep = self, keep  # type: ignore[assignment]
        return view

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        found = [one for one in self._trials.values() if self._keep(one) and (states is None or one.state in states)]
        return copy.deepcopy(found) if deepcopy else found

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._study._storage.set_trial_system_attr(trial_id, key, value)
        self._trials[trial_id] = changed = copy.copy(self._trials[trial_id])
        changed.system_attrs = {**changed.system_attrs, key: value}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._study._storage, name)
