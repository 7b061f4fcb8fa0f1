"""Every use of Optuna's private names and tables. tests/sweep/test_replay.py compares them with `Study.optimize`."""

import copy
import json
from collections.abc import Callable, Mapping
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


def filtered(study: optuna.Study, keep: Callable[[FrozenTrial], bool]) -> optuna.Study:
    """The study with only some of its trials visible. The filter is in the storage, which Hyperband reads directly."""
    view = copy.copy(study)
    view._storage = _FilteredStorage(study._storage, keep)  # type: ignore[assignment]
    return view


class _FilteredStorage:
    def __init__(self, storage: optuna.storages.BaseStorage, keep: Callable[[FrozenTrial], bool]) -> None:
        self._storage, self._keep = storage, keep

    def get_all_trials(self, *args: Any, **kwargs: Any) -> list[FrozenTrial]:
        return list(filter(self._keep, self._storage.get_all_trials(*args, **kwargs)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)
