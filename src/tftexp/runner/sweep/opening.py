"""Find or create the study that belongs to a sweep's folder."""

import io
import pickle
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import cloudpickle
import optuna

from tftexp import files
from tftexp.errors import InputError
from tftexp.redaction import redact
from tftexp.runner.sweep import optuna_internals, record
from tftexp.runner.sweep.crew import Crew
from tftexp.runner.sweep.marker import DRIVER_LOCK, read_marker, update_marker
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.storage import RESTORE, open_storage, sqlite_uri
from tftexp.runner.sweep.study import StudyStore


@contextmanager
def open_study_store(search: Search, folder: Path, *, seed: int, single: bool) -> Iterator[StudyStore]:
    known = read_marker(folder)
    sweep_id = known.get("id", uuid.uuid4().hex)
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = search.study
        if study is None:
            # Hyperband's brackets follow from the name, so a study of its own always has the same one.
            unique = "tftexp" if search.storage is None else f"{folder.name}-{sweep_id[:8]}"
            name = search.study_name or known.get("study_name", unique)
            has_trials, database = known and any(folder.glob("**/config.yaml")), folder / "study.db"
            is_gone = not database.exists() or not database.stat().st_size
            if has_trials and search.storage is None and known["storage"] == database.name and is_gone:
                raise InputError(f"{database}, which holds this sweep's study, is missing or empty. {RESTORE}")
            storage = stack.enter_context(open_storage(search.storage or sqlite_uri(database), name, search.join))
            if has_trials and name not in optuna.get_all_study_names(storage):
                raise InputError(
                    f"{folder} holds the trials of the study '{known['study_name']}' in {known['storage']}, "
                    "which is not in this storage. Give the same storage and study name, or another folder."
                )
            study = _load_or_create(search, storage, name, seed)
        crew = Crew(study, search.lease) if search.join else None
        if crew:
            stack.enter_context(crew.joined())
        elif not single and (search.study is not None or optuna_internals.database_of(study) is None):
            _refuse_live_drivers(study, folder)
        with crew.transaction() if crew else nullcontext():
            if record.KEY not in study.user_attrs:
                study.set_user_attr(record.KEY, record.FORMAT.marked({"id": sweep_id}))
        store = StudyStore(study, search, folder, single, crew)
        where = redact(search.storage) if isinstance(search.storage, str) else "study.db"
        update_marker(
            folder, id=store.sweep_id, study_name=study.study_name, storage=where, direction=search.directions[0]
        )
        yield store


def _load_or_create(search: Search, storage: optuna.storages.BaseStorage, name: str, seed: int) -> optuna.Study:
    study = optuna.create_study(
        storage=storage,
        study_name=name,
        directions=list(search.directions),  # type: ignore[arg-type]
        sampler=_copy_of(search.sampler or optuna.samplers.TPESampler(seed=seed)),
        pruner=search.pruner or optuna.pruners.MedianPruner(),
        load_if_exists=True,
    )
    if (stored := [direction.name.lower() for direction in study.directions]) != list(search.directions):
        record.refuse_changes([f"the direction was {stored} and is now {list(search.directions)}"])
    return study


def _refuse_live_drivers(study: optuna.Study, folder: Path) -> None:
    """Where the storage has no lock, an unfinished trial may be that of a live driver in another folder."""
    unfinished = [trial for trial in study.get_trials(deepcopy=False) if not trial.state.is_finished()]
    for other in {Path(trial.user_attrs["dir"]).parent for trial in unfinished if "dir" in trial.user_attrs}:
        if (other / DRIVER_LOCK).exists() and not (folder.exists() and other.samefile(folder)):
            with files.lock_file(other / DRIVER_LOCK, f"the study '{study.study_name}' from {other}"):
                pass


class _Copier(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        return (threading.Lock, ()) if isinstance(obj, type(threading.Lock())) else super().reducer_override(obj)


def _copy_of(sampler: optuna.samplers.BaseSampler) -> Any:
    """So that the caller's sampler is as fresh for a resume as at the start. `copy` refuses the locks in some."""
    file = io.BytesIO()
    _Copier(file).dump(sampler)
    return pickle.loads(file.getvalue())
