"""The Optuna study, which only the driver writes: ask, report, and the one place where a trial ends."""

import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.trial import FrozenTrial, TrialState

from tftexp import __version__, files
from tftexp.errors import InputError
from tftexp.redaction import redact, redact_data
from tftexp.runner.sweep import optuna_internals, resume
from tftexp.runner.sweep.marker import DRIVER_LOCK, FORMAT_VERSION, read_marker, update_marker
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.replicates import next_replicate, rank_settings
from tftexp.runner.sweep.schedule import next_params
from tftexp.runner.sweep.space import Space
from tftexp.runner.sweep.storage import RESTORE, open_storage, sqlite_uri
from tftexp.runner.task import TrialRecord


class StudyStore:
    def __init__(self, study: optuna.Study, search: Search, folder: Path, single: bool) -> None:
        self.study, self.search, self._folder, self._single = study, search, folder, single
        self._start_times: dict[int, int] = {}
        self._memory = optuna_internals.TrialsInMemory(study)
        self.stopped = False
        """A sampler or callback has called `Study.stop`."""
        self._unfinished = [trial for trial in self._started() if not trial.state.is_finished()]
        if search.study is not None:  # A user's study may hold trials that tftexp did not start.
            self._unfinished = [trial for trial in self._unfinished if "dir" in trial.user_attrs]
        # Only SQL storages have a lock. In any other, a running trial may be that of a live driver in another folder.
        for other in {Path(trial.user_attrs.get("dir", folder / "0")).parent for trial in self._unfinished}:
            if not single and (other / DRIVER_LOCK).exists() and not other.samefile(folder):
                with files.lock_file(other / DRIVER_LOCK, f"the study '{study.study_name}' from {other}"):
                    pass

    @property
    def sweep_id(self) -> str:
        return str(self.study.user_attrs["tftexp"]["id"])

    def check_resume(
        self, fingerprint: Mapping[str, Any], config: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
    ) -> list[str]:
        """Refuse another fingerprint or space than the study's, and store them. Return the changes to the config."""
        space, started, ours = self.search.space, self._started(), self.search.study is None
        stored = self.study.user_attrs["tftexp"]
        now = {
            "version": __version__,
            "facts": {**fingerprint, "the direction": ", ".join(self.search.directions)},
            "space": {f"the space of {name}": text for name, text in space.describe().items()},
            "config": dict(config),
            "replicates": bool(self.search.seeds),
            **({} if defaults is None else {"defaults": dict(defaults)}),
        }
        now = redact_data(now)
        if not started:
            _refuse_searching_secrets(space)
        binding, changes = resume.compare(redact_data(stored), now) if "config" in stored and started else ([], [])
        if ours and started:
            resume.refuse_changes(binding + changes if self._single else binding)
            resume.refuse_changes(resume.changes_of_function(space, started))
            resume.replay(self.study, space, started)
        self.study.set_user_attr("tftexp", redact_data(stored) | now)
        update_marker(self._folder, n_trials=self.search.n_trials, direction=self.search.directions[0])
        for trial in self._unfinished:  # Left RUNNING by a kill, and perhaps beyond this command's budget.
            optuna_internals.set_waiting(self.study, trial)
        for params in self.search.enqueue:
            self.study.enqueue_trial(dict(params), skip_if_exists=True)
        return changes

    def ask(self) -> tuple[optuna.Trial, dict[str, Any] | None, bool]:
        """The next trial, its config values (None if the space rejects it), and whether it is an interrupted one."""
        resumed = bool(self._unfinished)
        self._memory.forget()
        if not resumed:
            self._enqueue_scheduled()
        with warnings.catch_warnings():
            # Heartbeats serve to find trials whose process has died, which a resume does by itself.
            warnings.filterwarnings("ignore", "Heartbeat of storage")
            trial = optuna_internals.reopen(self.study, self._unfinished.pop(0)) if resumed else self.study.ask()
        try:
            return trial, self.search.space.sample(trial), resumed
        except optuna.TrialPruned:
            return trial, None, resumed

    def report(self, trial: optuna.Trial, step: int, value: float) -> bool:
        """Store a value and say whether to prune. A resumed trial may repeat steps, and gets the same decisions."""
        if len(self.search.directions) > 1:
            return False
        with warnings.catch_warnings(action="ignore"):  # Optuna keeps a step's first value, and warns.
            trial.report(value, step)
        frozen = self._memory.update(trial)
        if "pruned_at" not in trial.user_attrs and step == frozen.last_step and self._should_prune(frozen):
            trial.set_user_attr("pruned_at", step)
        return bool(step >= trial.user_attrs.get("pruned_at", step + 1))

    def end(self, trial: optuna.Trial, state: TrialState, values: Sequence[float] | None = None) -> TrialRecord:
        """WAITING is for an interrupted trial, which a resume carries on."""
        self._memory.forget()
        if state == TrialState.WAITING:
            optuna_internals.set_waiting(self.study, trial)
        else:
            self.stopped |= optuna_internals.asks_to_stop(partial(self.study.tell, trial, values, state))
            for callback in self.search.callbacks:
                self.stopped |= optuna_internals.asks_to_stop(partial(callback, self.study, self._frozen(trial)))
        return self._record(self._frozen(trial))

    def record(self, trial: optuna.Trial) -> TrialRecord:
        """Of a running trial."""
        return self._record(optuna_internals.as_written(trial))

    def started_ms(self, number: int) -> int | None:
        if number not in self._start_times:
            started = {trial.number: trial.datetime_start for trial in self._started()}
            self._start_times = {
                one: round(1000 * time.timestamp()) for one, time in started.items() if time
            } | self._start_times
        return self._start_times.get(number)

    def records(self) -> list[TrialRecord]:
        return [self._record(trial) for trial in self._started()]

    def best(self, records: Sequence[TrialRecord]) -> list[TrialRecord]:
        if self.search.seeds:
            return [trial for setting in rank_settings(self.search, records) for trial in setting.complete]
        sign = 1 if self.search.directions[0] == "minimize" else -1
        complete = [record for record in records if record.state == "COMPLETE"]
        return sorted(complete, key=lambda record: sign * record.values[0])

    def values(self, record: TrialRecord) -> dict[str, Any]:
        """The config values that a trial's parameters stand for."""
        params = self.study.get_trials(deepcopy=False)[record.number].params
        return self.search.space.sample(optuna.trial.FixedTrial(params, record.number))

    def _enqueue_scheduled(self) -> None:
        search = self.search
        if search.shares and not self.study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            earlier = [trial.params for trial in self._started()]
            params = next_replicate(search, earlier) if search.seeds else next_params(search.shares, earlier)
            self.study.enqueue_trial(dict(params))

    def _should_prune(self, trial: FrozenTrial) -> bool:
        key = self.search.family_key
        rivals = self._memory.study(lambda other: key is None or other.params.get(key) == trial.params[key])
        return self.study.pruner.prune(rivals, trial)

    def _started(self) -> list[FrozenTrial]:
        return [trial for trial in self.study.get_trials(deepcopy=False) if trial.datetime_start is not None]

    def _frozen(self, trial: optuna.Trial) -> FrozenTrial:
        return optuna_internals.frozen(self.study, trial)

    def _record(self, trial: FrozenTrial) -> TrialRecord:
        # A folder may have been moved, or the study continued from a new one: look here first, then where it was.
        stored = Path(trial.user_attrs.get("dir", self._folder / str(trial.number)))
        here = self._folder if self._single else self._folder / stored.name
        folder, attrs = here if here.exists() or not stored.exists() else stored, dict(trial.user_attrs)
        if isinstance(checkpoint := attrs.get("checkpoint"), str) and Path(checkpoint).is_relative_to(stored):
            attrs["checkpoint"] = str(folder / Path(checkpoint).relative_to(stored))
        return TrialRecord(
            number=trial.number,
            state=trial.state.name,
            values=tuple(trial.values or ()),
            params=self.search.space.by_key(trial.params),
            curve=dict(trial.intermediate_values),
            seconds=trial.user_attrs.get("seconds", 0.0),
            dir=folder,
            attrs=attrs,
        )


def _refuse_searching_secrets(space: Space) -> None:
    """Optuna stores a search's choices as they are."""
    for values in space.extremes():
        for key, value in values.items():
            if isinstance(value, str) and redact_data(value, key) != value:
                raise InputError(
                    f"The choices of {key} hold a secret, which the study would store. Search over references to the "
                    f"environment, as in {key}=choice('${{oc.env:FIRST}}','${{oc.env:SECOND}}'), or over names that "
                    "the task looks up."
                )


def stored_record(folder: Path, storage: Any = None, study_name: str | None = None) -> dict[str, Any]:
    """The study's attribute `tftexp`, read without a lock and without creating anything; empty for a new sweep."""
    name = study_name or read_marker(folder).get("study_name")
    if name is None:
        return {}
    # Opening the study comes next, and explains what is wrong with the storage.
    with suppress(KeyError, ImportError, sqlalchemy.exc.SQLAlchemyError):
        if isinstance(storage, optuna.storages.BaseStorage):
            return dict(optuna.load_study(study_name=name, storage=storage).user_attrs["tftexp"])
        uri = storage or sqlite_uri(folder / "study.db")
        url = sqlalchemy.make_url(uri)
        if url.get_backend_name() != "sqlite" or Path(str(url.database)).is_file():
            return dict(optuna_internals.read_study_attr(uri, name, "tftexp") or {})
    return {}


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
            storage = stack.enter_context(open_storage(search.storage or sqlite_uri(folder / "study.db"), name))
            if has_trials and name not in optuna.get_all_study_names(storage):
                raise InputError(
                    f"{folder} holds the trials of the study '{known['study_name']}' in {known['storage']}, "
                    "which is not in this storage. Give the same storage and study name, or another folder."
                )
            study = _load_or_create(search, storage, name, seed)
        stored = study.user_attrs.get("tftexp", {"format_version": FORMAT_VERSION, "id": sweep_id})
        files.check_version(f"The study '{study.study_name}'", stored["format_version"], FORMAT_VERSION)
        if "tftexp" not in study.user_attrs:
            study.set_user_attr("tftexp", stored)
        where = redact(search.storage) if isinstance(search.storage, str) else "study.db"
        update_marker(folder, id=stored["id"], study_name=study.study_name, storage=where)
        yield StudyStore(study, search, folder, single)


def _load_or_create(search: Search, storage: optuna.storages.BaseStorage, name: str, seed: int) -> optuna.Study:
    study = optuna.create_study(
        storage=storage,
        study_name=name,
        directions=list(search.directions),  # type: ignore[arg-type]
        sampler=resume.copy_of(search.sampler or optuna.samplers.TPESampler(seed=seed)),
        pruner=search.pruner or optuna.pruners.MedianPruner(),
        load_if_exists=True,
    )
    stored = [direction.name.lower() for direction in study.directions]
    resume.refuse_changes(resume.differences({"the direction": stored}, {"the direction": list(search.directions)}))
    return study
