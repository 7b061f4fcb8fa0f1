"""Every use of Optuna's private names and tables. tests/sweep/test_replay.py compares them with `Study.optimize`."""

import copy
import json
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import optuna
import sqlalchemy
import sqlalchemy.orm
from optuna.distributions import BaseDistribution
from optuna.storages import BaseStorage, RDBStorage
from optuna.storages._rdb.storage import _create_scoped_session
from optuna.trial import FrozenTrial, TrialState

FIXED = "fixed_params"
"""The system attribute with the parameters that a trial was enqueued with."""


def read_study_attr(url: str, study_name: str, key: str) -> Any:
    """A user attribute, or None. Opening an `RDBStorage` would write to a database that has no tables yet."""
    query = sqlalchemy.text(
        "SELECT a.value_json FROM study_user_attributes a JOIN studies s ON s.study_id = a.study_id "
        "WHERE s.study_name = :name AND a.key = :key"
    )
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        return json.loads(connection.scalar(query, {"name": study_name, "key": key}) or "null")


def storage_of(study: optuna.Study) -> tuple[BaseStorage, int]:
    """With the study's id in it."""
    return study._storage, study._study_id


def database_of(study: optuna.Study) -> RDBStorage | None:
    backend = getattr(study._storage, "_backend", study._storage)
    return backend if isinstance(backend, RDBStorage) else None


def id_of(trial: FrozenTrial) -> int:
    return trial._trial_id


@contextmanager
def transaction(study: optuna.Study, idle_limit_s: float) -> Iterator[float]:
    """Lock the study, and make all that this thread does to it one transaction. Yield the database's time.

    PostgreSQL ends a transaction that stands idle for too long, so that a suspended process cannot keep the lock.
    """
    database = database_of(study)
    assert database is not None
    with database.engine.begin() as connection:
        is_server = database.engine.name == "postgresql"
        if is_server:
            connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {round(1000 * idle_limit_s)}")
        lock = sqlalchemy.text("UPDATE studies SET study_name = study_name WHERE study_id = :id")
        connection.execute(lock, {"id": study._study_id})
        clock = "SELECT extract(epoch FROM clock_timestamp())"
        now = float(connection.exec_driver_sql(clock).scalar_one()) if is_server else time.time()
        database.scoped_session.registry.set(sqlalchemy.orm.Session(connection, join_transaction_mode="rollback_only"))
        try:
            yield now
        finally:
            database.scoped_session.remove()


def set_param(study: optuna.Study, trial: FrozenTrial, name: str, value: Any, distribution: BaseDistribution) -> None:
    """In a database, a parameter may have other choices than in earlier trials, which Optuna would refuse."""
    arguments = (trial._trial_id, name, distribution.to_internal_repr(value), distribution)
    if (database := database_of(study)) is None:
        study._storage.set_trial_param(*arguments)
    else:
        with _create_scoped_session(database.scoped_session) as session:
            database._set_trial_param_without_commit(session, *arguments, previous_distribution=distribution)
    trial.params[name], trial.distributions[name] = value, distribution


def contains(distribution: BaseDistribution, value: Any) -> bool:
    with suppress(ValueError):
        return distribution._contains(distribution.to_internal_repr(value))
    return False


def agree(one: BaseDistribution, other: BaseDistribution) -> bool:
    """Whether Optuna takes them for ranges of the same parameter."""
    with suppress(ValueError):
        optuna.distributions.check_distribution_compatibility(one, other)
        return True
    return False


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


def in_place_of(trial: FrozenTrial, other: FrozenTrial) -> FrozenTrial:
    """The trial under the id of another, and with the sampler's notes on that one."""
    moved = copy.copy(trial)
    moved._trial_id, moved.system_attrs = other._trial_id, other.system_attrs
    return moved


def asks_to_stop(call: Callable[[], object]) -> bool:
    """Whether `call` called `Study.stop`. Outside `Study.optimize` that raises, after a trial's result is stored."""
    try:
        call()
    except RuntimeError as error:
        if "Study.stop" not in str(error):
            raise
        return True
    return False


def seen_as(study: optuna.Study, others: Sequence[FrozenTrial], trial: FrozenTrial) -> optuna.Study:
    """The study as a sampler or a pruner should see it while it decides on `trial`. No trial is read from storage."""
    view = copy.copy(study)
    view._storage = _TrialsInMemory(study._storage, others, trial)  # type: ignore[assignment]
    return view


class Draft(optuna.Trial):
    """A trial whose parameters are not stored. `on_suggest` hears of each before it is drawn."""

    def __init__(self, view: optuna.Study, trial: FrozenTrial, on_suggest: Callable[[str, BaseDistribution], None]):
        super().__init__(view, trial._trial_id)
        self._on_suggest = on_suggest

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        self._on_suggest(name, distribution)
        return super()._suggest(name, distribution)


class Recorded(optuna.trial.FixedTrial):
    """It gives a stored trial's parameters, whatever their ranges are today. Any other gets its first value."""

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        first = distribution.to_external_repr(getattr(distribution, "low", 0))
        self._suggested_params[name] = self._params.get(name, first)
        return self._suggested_params[name]


class _TrialsInMemory:
    """It is a storage, and not a study, because Hyperband builds its brackets from the storage."""

    def __init__(self, storage: BaseStorage, others: Sequence[FrozenTrial], trial: FrozenTrial) -> None:
        self._storage, self._trial = storage, trial
        self._before = [other for other in others if other.number < trial.number]
        self._after = [other for other in others if other.number > trial.number]

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        everyone = [*self._before, copy.copy(self._trial), *self._after]
        trials = [trial for trial in everyone if states is None or trial.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def get_trial(self, trial_id: int) -> FrozenTrial:
        return self._trial if trial_id == self._trial._trial_id else self._storage.get_trial(trial_id)

    def get_trial_system_attrs(self, trial_id: int) -> dict[str, Any]:
        return self.get_trial(trial_id).system_attrs

    def set_trial_param(self, *_: Any) -> None:
        pass

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._storage.set_trial_system_attr(trial_id, key, value)
        trial = self.get_trial(trial_id)
        trial.system_attrs = {**trial.system_attrs, key: value}  # What was handed out before stays as it was.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)
