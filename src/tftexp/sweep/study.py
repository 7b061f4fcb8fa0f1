"""The Optuna study, which only the driver writes: ask, report, and the one place where a trial ends."""

import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from tftexp import __version__, files
from tftexp.errors import InputError
from tftexp.sweep import resume
from tftexp.sweep.plan import Search
from tftexp.sweep.storage import open_storage, sqlite_uri
from tftexp.task import TrialRecord
from tftexp.text import redact

FORMAT_VERSION = 1
"""Of sweep.json, and of the study's user attribute `tftexp`."""


class StudyStore:
    def __init__(self, study: optuna.Study, search: Search, folder: Path, single: bool) -> None:
        self.study, self._search, self._folder, self._single = study, search, folder, single
        self.stopped = False
        """A sampler or callback has called `Study.stop`."""
        self._unfinished = [trial for trial in self._started() if not trial.state.is_finished()]
        if search.study is not None:  # Trials that tftexp did not start are their owner's business.
            self._unfinished = [trial for trial in self._unfinished if "dir" in trial.user_attrs]

    @property
    def sweep_id(self) -> str:
        return str(self.study.user_attrs["tftexp"]["id"])

    def bind(self, facts: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
        """Tie the study to an experiment's facts, or refuse others. Return the changes to the rest of the config."""
        space, started, ours = self._search.space, self._started(), self._search.study is None
        stored = self.study.user_attrs["tftexp"]
        now = {
            "version": __version__,
            "facts": {**facts, "the direction": ", ".join(self._search.directions)},
            "space": {f"the space of {name}": text for name, text in space.describe().items()},
            "config": dict(config),
        }
        binding, changes = resume.compare(stored, now) if "config" in stored and started else ([], [])
        if ours and started:
            resume.refuse_changes(binding + changes * self._single)
            resume.refuse_changes(resume.changes_of_function(space, started))
            resume.replay(self.study, space, started)
        self.study.set_user_attr("tftexp", stored | now)
        for trial in self._unfinished:  # Left RUNNING by a kill, and perhaps beyond this command's budget.
            self.study._storage.set_trial_state_values(trial._trial_id, TrialState.WAITING)
        for params in self._search.enqueue:
            self.study.enqueue_trial(dict(params), skip_if_exists=True)
        return changes

    def ask(self) -> tuple[optuna.Trial, dict[str, Any] | None, bool]:
        """The next trial, its config values (None if the space rejects it), and whether it is an interrupted one."""
        resumed = bool(self._unfinished)
        if resumed:
            trial_id = self._unfinished.pop(0)._trial_id
            self.study._storage.set_trial_state_values(trial_id, TrialState.RUNNING)
            trial = optuna.Trial(self.study, trial_id)
        else:
            trial = self.study.ask()
        try:
            return trial, self._search.space.sample(trial), resumed
        except optuna.TrialPruned:
            return trial, None, resumed

    def report(self, trial: optuna.Trial, step: int, value: float) -> bool:
        """Store a value and say whether to prune. A resumed trial may repeat steps, and gets the same verdicts."""
        if len(self._search.directions) > 1:
            return False
        with warnings.catch_warnings(action="ignore"):  # Optuna keeps a step's first value, and warns.
            trial.report(value, step)
        if "pruned_at" not in trial.user_attrs and step == self._frozen(trial).last_step and trial.should_prune():
            trial.set_user_attr("pruned_at", step)
        return bool(step >= trial.user_attrs.get("pruned_at", step + 1))

    def best_report(self, trial: optuna.Trial) -> float | None:
        best = min if self._search.directions[0] == "minimize" else max
        return best(self._frozen(trial).intermediate_values.values(), default=None)

    def end(self, trial: optuna.Trial, state: TrialState, values: Sequence[float] | None = None) -> TrialRecord:
        """WAITING is for an interrupted trial, which a resume carries on."""
        if state == TrialState.WAITING:
            self.study._storage.set_trial_state_values(trial._trial_id, state)
        else:
            self._allowing_stop(lambda: self.study.tell(trial, values, state))
            for callback in self._search.callbacks:
                self._allowing_stop(lambda: callback(self.study, self._frozen(trial)))  # noqa: B023
        return self.record(trial)

    def record(self, trial: optuna.Trial) -> TrialRecord:
        return self._record(self._frozen(trial))

    def records(self) -> list[TrialRecord]:
        return [self._record(trial) for trial in self._started()]

    def best(self, records: Sequence[TrialRecord]) -> list[TrialRecord]:
        sign = 1 if self._search.directions[0] == "minimize" else -1
        complete = [record for record in records if record.state == "COMPLETE"]
        return sorted(complete, key=lambda record: sign * record.values[0])

    def _allowing_stop(self, call: Callable[[], object]) -> None:
        """`Study.stop` works only under `optimize`; elsewhere it raises, after the result has been stored."""
        try:
            call()
        except RuntimeError as error:
            if "Study.stop" not in str(error):
                raise
            self.stopped = True

    def _started(self) -> list[FrozenTrial]:
        return [trial for trial in self.study.get_trials(deepcopy=False) if trial.datetime_start is not None]

    def _frozen(self, trial: optuna.Trial) -> FrozenTrial:
        return self.study._storage.get_trial(trial._trial_id)

    def _record(self, trial: FrozenTrial) -> TrialRecord:
        # A folder may have been moved, or the study continued from a new one: look here first, then where it was.
        stored = Path(trial.user_attrs.get("dir", self._folder / str(trial.number)))
        here = self._folder if self._single else self._folder / stored.name
        return TrialRecord(
            number=trial.number,
            state=trial.state.name,
            values=tuple(trial.values or ()),
            params=dict(trial.params),
            curve=dict(trial.intermediate_values),
            seconds=trial.user_attrs.get("seconds", 0.0),
            dir=here if here.exists() or not stored.exists() else stored,
            attrs=dict(trial.user_attrs),
        )


@contextmanager
def open_study_store(search: Search, folder: Path, *, seed: int, single: bool) -> Iterator[StudyStore]:
    marker = folder / "sweep.json"
    known = files.read_json(marker, version=FORMAT_VERSION) if marker.exists() else {}
    sweep_id = known.get("id", uuid.uuid4().hex)
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = search.study
        if study is None:
            # Hyperband's brackets follow from the name, so a study of its own always has the same one.
            unique = "tftexp" if search.storage is None else f"{folder.name}-{sweep_id[:8]}"
            name = search.study_name or known.get("study_name", unique)
            storage = stack.enter_context(open_storage(search.storage or sqlite_uri(folder / "study.db"), name))
            if known and name not in optuna.get_all_study_names(storage) and any(folder.glob("**/config.yaml")):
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
        content = {"id": stored["id"], "study_name": study.study_name, "storage": where}
        if content != known:
            files.write_json(marker, content, version=FORMAT_VERSION)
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
