"""The Optuna study, which only drivers write: ask, report, and the one place where a trial ends."""

import copy
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.trial import FrozenTrial, TrialState

from tftexp.errors import InputError
from tftexp.redaction import redact_data
from tftexp.runner.sweep import attempts, optuna_internals, record
from tftexp.runner.sweep.attempts import ATTEMPT
from tftexp.runner.sweep.crew import Crew
from tftexp.runner.sweep.drawing import Drawing
from tftexp.runner.sweep.marker import update_marker
from tftexp.runner.sweep.optuna_internals import FIXED, id_of
from tftexp.runner.sweep.placing import Placing
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.replicates import rank_settings
from tftexp.runner.sweep.schedule import Schedule
from tftexp.runner.sweep.space import Space
from tftexp.runner.task import TrialRecord

_DRIVER = "tftexp:driver"


class StudyStore:
    """It keeps the trials in memory. Those that this driver runs are its own copies, which it updates as it writes."""

    def __init__(self, study: optuna.Study, search: Search, folder: Path, single: bool, crew: Crew | None) -> None:
        self.study, self.crew, self._folder, self._single = study, crew, folder, single
        self._storage, self._study_id = optuna_internals.storage_of(study)
        self._record = record.upgraded(study.user_attrs[record.KEY], study.study_name, folder)
        self._own: dict[int, FrozenTrial] = {}
        self.search, self._schedule, self._total = search, Schedule(search), search.n_trials
        self.space_changes: list[str] = []
        self.stopped = False
        """A sampler or callback has called `Study.stop`, or the space has no further setting."""
        self._follow_record()
        self.refresh()

    def _follow_record(self) -> None:
        self._placing = Placing(self.search.space, self._record)
        self._drawing = Drawing(self._placing)
        self._ended_records: dict[int, TrialRecord] = {}

    @property
    def sweep_id(self) -> str:
        return str(self._record["id"])

    @property
    def total(self) -> int:
        """How many trials the sweep is to have."""
        return self.crew.roster.total if self.crew else self._total

    @property
    def has_work(self) -> bool:
        """Whether `ask` has a trial for this driver, as of the last look at the storage."""
        orphans = self._orphans()
        taken = len(self._started()) - len(orphans) - len(self._foreign())
        return taken < self.total and not self.stopped

    def refresh(self) -> None:
        self._trials = [self._own.get(trial.number, trial) for trial in self.study.get_trials(deepcopy=False)]

    def check_resume(
        self,
        fingerprint: Mapping[str, Any],
        config: Mapping[str, Any],
        origin: Mapping[str, Any] | None = None,
        is_free: Callable[[str], bool] = lambda key: False,
    ) -> list[str]:
        """Refuse another fingerprint than the study's, and store the sweep's record. Return the changed settings."""
        _refuse_searching_secrets(self.search.space)
        self.refresh()
        stored = record.upgraded(self.study.user_attrs[record.KEY], self.study.study_name, self._folder)
        old, new = redact_data(stored), record.describe(self.search, fingerprint, config) | redact_data(origin or {})
        started, changes = self._started(), []
        if "config" in old and started:
            changes = record.changed_settings(old, new, is_free)
            if self.search.study is None:
                record.refuse_changes(record.changed_facts(old, new) + (changes if self._single else []))
            self._check_ranges_can_change()
            self.space_changes = record.changed_space(old, new)
            new["searched_since"] = record.searched_since(old, self.search, len(self._trials))
        if len(started) >= self.search.space.size() and all(trial.state == TrialState.FAIL for trial in started):
            new["forgiven"] = len(self._trials)
        self._record = old | new
        self._follow_record()
        self._total = self._count_total()
        with self._writing() as roster:
            self.study.set_user_attr(record.KEY, record.FORMAT.marked(self._record))
            if roster:
                roster.total = self._total
        update_marker(self._folder, n_trials=self._total)
        if self.crew:  # With the same seed, all drivers would draw the same.
            self.study.sampler.reseed_rng()
            return changes
        for trial in self._orphans():  # Left RUNNING by a kill, and perhaps beyond this command's budget.
            self._storage.set_trial_state_values(id_of(trial), TrialState.WAITING)
        self.refresh()
        if self.search.study is None:
            drawn = list(filter(_is_drawn, self._trials))
            self._drawing.replay(self.study, self._trials[: drawn[-1].number + 1] if drawn else [], self._tried())
        return changes

    def ask(self) -> tuple[FrozenTrial, dict[str, Any] | None, bool] | None:
        """The next trial, its config values (None if it is not to run), and whether it is an interrupted one.

        The answer is None if another driver has taken the last one.
        """
        with self._writing() as roster:
            self.refresh()
            if roster and not self.has_work:
                return None
            waiting = [*self._orphans(), *(trial for trial in self._trials if trial.datetime_start is None)]
            trial = self._take(waiting[0]) if waiting else self._create()
            if self.crew and roster:
                self._storage.set_trial_system_attr(id_of(trial), _DRIVER, self.crew.name)
                roster.idle = [name for name in roster.idle if name != self.crew.name]
            resumed = bool(waiting) and waiting[0].datetime_start is not None
            return trial, self._placing.values(trial) if _is_drawn(trial) else self._draw(trial), resumed

    def note(self, trial: FrozenTrial, attrs: Mapping[str, Any]) -> None:
        with self._writing():
            for key, value in attrs.items():
                self._storage.set_trial_user_attr(id_of(trial), key, value)
        trial.user_attrs.update(attrs)

    def add_param(self, trial: FrozenTrial, name: str, value: float) -> None:
        if name not in trial.params:
            with self._writing():
                distribution = optuna.distributions.FloatDistribution(value, value)
                optuna_internals.set_param(self.study, trial, name, value, distribution)

    def report(self, trial: FrozenTrial, step: int, value: float) -> bool:
        """Store a value and say whether to prune. A resumed trial may repeat steps, and gets the same decisions."""
        if len(self.search.directions) > 1:
            return False
        with self._writing():
            if step not in trial.intermediate_values:
                self._storage.set_trial_intermediate_value(id_of(trial), step, value)
                trial.intermediate_values[step] = value
            if "pruned_at" not in trial.user_attrs and step == trial.last_step and self._should_prune(trial):
                self.note(trial, {"pruned_at": step})
        return bool(step >= trial.user_attrs.get("pruned_at", step + 1))

    def end(self, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None = None) -> TrialRecord:
        """WAITING is for an interrupted trial, which a resume or another driver carries on."""
        with self._writing():
            if state == TrialState.WAITING:
                self._storage.set_trial_state_values(id_of(trial), state)
            else:
                self.stopped |= self._drawing.tell(self.study, trial, self._trials, state, values)
        del self._own[trial.number]
        self.refresh()
        ended = self._trials[trial.number]
        if state != TrialState.WAITING:
            if ended.user_attrs.get(ATTEMPT):
                attempts.settle(self._folder_of(ended))
            for callback in self.search.callbacks:
                self.stopped |= optuna_internals.asks_to_stop(partial(callback, self.study, copy.deepcopy(ended)))
        if self.stopped:
            with self._writing() as roster:
                if roster:
                    roster.total = min(roster.total, len(self._started()))
        return self.record(ended)

    def next_step(self, can_work: Callable[[], bool], is_out_of_time: bool) -> Literal["finish", "leave", "wait"]:
        """For a driver that has no trial. The last to fall idle finishes, and the others stand by in case it dies."""
        if self.crew is None:
            return "finish"
        with self.crew.transaction() as roster:
            self.refresh()
            if can_work():
                return "wait"
            roster.idle = sorted({*roster.idle, self.crew.name})
            if self.crew.others_at_work:
                return "leave" if is_out_of_time else "wait"
            if self.is_finished():
                return "leave"
            roster.turn = roster.turn or self.crew.name
            return "finish" if roster.turn == self.crew.name else "wait"

    def is_finished(self) -> bool:
        """Whether a driver of the crew has finished the sweep with the trials that have ended."""
        with self._writing() as roster:
            return bool(roster) and roster.finished == sum(trial.state.is_finished() for trial in self._trials)

    def mark_finished(self) -> None:
        """It holds even if the lease has run out meanwhile, since the results are written."""
        if self.crew:
            with self.crew.transaction(vouched=True) as roster:
                roster.finished = sum(trial.state.is_finished() for trial in self._trials)

    def tidy(self) -> None:
        """Of an ended trial, keep the folder that it ended in, under its plain name."""
        ended = {Path(t.user_attrs.get("dir", "")).name: t for t in self._trials if t.state.is_finished()}
        for folder in attempts.in_progress(self._folder):
            if (trial := ended.get(attempts.plain_name(folder))) is not None:
                if folder.name == attempts.plain_name(folder) + trial.user_attrs.get(ATTEMPT, ""):
                    attempts.settle(folder)
                else:
                    shutil.rmtree(folder, ignore_errors=True)

    def started_ms(self, number: int) -> int | None:
        start = self._trials[number].datetime_start
        return round(1000 * start.timestamp()) if start else None

    def records(self) -> list[TrialRecord]:
        return [self.record(trial) for trial in self._started()]

    def best(self, records: Sequence[TrialRecord]) -> list[TrialRecord]:
        if self.search.seeds:
            return [trial for setting in rank_settings(self.search, records) for trial in setting.complete]
        sign = 1 if self.search.directions[0] == "minimize" else -1
        complete = [trial for trial in records if trial.state == "COMPLETE"]
        return sorted(complete, key=lambda trial: sign * trial.values[0])

    def values(self, trial: TrialRecord) -> dict[str, Any]:
        return self._placing.values(self._trials[trial.number])

    def record(self, trial: FrozenTrial) -> TrialRecord:
        if trial.number in self._ended_records:
            return self._ended_records[trial.number]
        folder, attrs = self._folder_of(trial), dict(trial.user_attrs)
        checkpoint = attrs.get("checkpoint")
        if isinstance(checkpoint, str) and Path(checkpoint).is_relative_to(attrs.get("dir", folder)):
            attrs["checkpoint"] = str(folder / Path(checkpoint).relative_to(attrs.get("dir", folder)))
        values, curve = tuple(trial.values or ()), dict(trial.intermediate_values)
        params, seconds = self._placing.params(trial), attrs.get("seconds", 0.0)
        described = TrialRecord(trial.number, trial.state.name, values, params, curve, seconds, folder, attrs)
        if trial.state.is_finished() and folder.name == attempts.plain_name(folder):
            self._ended_records[trial.number] = described
        return described

    def _folder_of(self, trial: FrozenTrial) -> Path:
        """A folder may have been moved, or the study continued from a new one: look here first, then where it was."""
        stored = Path(trial.user_attrs.get("dir", self._folder / str(trial.number)))
        homes = [self._folder if self._single else self._folder / stored.name, stored]
        suffixes = dict.fromkeys([trial.user_attrs.get(ATTEMPT, ""), ""])
        places = (attempts.with_suffix(home, suffix) for home in homes for suffix in suffixes)
        return next(filter(Path.exists, places), homes[0])

    def _writing(self) -> AbstractContextManager[Any]:
        return self.crew.transaction() if self.crew else nullcontext()

    def _take(self, trial: FrozenTrial) -> FrozenTrial:
        self._storage.set_trial_state_values(id_of(trial), TrialState.RUNNING)
        return self._open(id_of(trial))

    def _create(self) -> FrozenTrial:
        return self._open(self._storage.create_new_trial(self._study_id))

    def _open(self, trial_id: int) -> FrozenTrial:
        trial = copy.deepcopy(self._storage.get_trial(trial_id))
        self._own[trial.number] = trial
        self._trials[trial.number : trial.number + 1] = [trial]
        return trial

    def _draw(self, trial: FrozenTrial) -> dict[str, Any] | None:
        """A kill may have left the trial with some of its parameters, and those stay."""
        tried = [other for other in self._tried() if other is not trial]
        settings = [self._placing.place(other).params for other in tried]
        if FIXED not in trial.system_attrs and (fixed := dict(self._schedule.next_params(settings))):
            self._storage.set_trial_system_attr(id_of(trial), FIXED, fixed)
            trial.system_attrs[FIXED] = fixed
        drawn = self._drawing.draw(self.study, trial, self._trials, tried)
        self.stopped |= drawn.is_exhausted
        for name, value in drawn.params.items():
            if name not in trial.params:
                optuna_internals.set_param(self.study, trial, name, value, drawn.distributions[name])
        return drawn.values if drawn.values is None or trial.params == drawn.params else self._placing.values(trial)

    def _count_total(self) -> int:
        """Trials outside today's space, and repeats, use up none of its settings."""
        search, started = self.search, self._started()
        if self._single:  # The same command again retries a failed run.
            return 1 + sum(trial.state == TrialState.FAIL for trial in started)
        if not search.space.parameters:
            return search.n_trials
        settings = {frozenset(self._placing.place(trial).params.items()) for trial in self._tried()}
        drawn = sum(_is_drawn(trial) or self._placing.place(trial).is_inside for trial in started)
        most = drawn - len(settings) + search.space.size()
        return int(most if search.listed else min(search.n_trials, most))

    def _check_ranges_can_change(self) -> None:
        if optuna_internals.database_of(self.study) is None:
            for name, parameter in self.search.space.parameters.items():
                earlier = {trial.distributions[name] for trial in self._trials if name in trial.distributions}
                if not all(optuna_internals.agree(parameter.distribution, one) for one in earlier):
                    raise InputError(
                        f"Outside an SQL database, Optuna cannot store other choices, or another scale, for {name}. "
                        "Undo the change, or start a new sweep from this one with `start_from`."
                    )

    def _should_prune(self, trial: FrozenTrial) -> bool:
        if self._schedule.is_unpruned(trial.system_attrs.get(FIXED)):
            return False
        if self.crew:
            self.refresh()
        rivals, key = self._trials, self.search.family_key
        if key is not None:
            family = self._placing.params(trial).get(key)
            rivals = [other for other in rivals if self.record(other).params.get(key) == family]
        return self.study.pruner.prune(optuna_internals.seen_as(self.study, rivals, trial), copy.copy(trial))

    def _started(self) -> list[FrozenTrial]:
        return [trial for trial in self._trials if trial.datetime_start is not None]

    def _tried(self) -> list[FrozenTrial]:
        """The trials that have had a setting of today's space."""
        counted = (trial for trial in self._started() if trial.number >= self._record.get("forgiven", 0))
        return [trial for trial in counted if self._placing.place(trial).is_inside]

    def _unfinished(self) -> list[FrozenTrial]:
        return [trial for trial in self._started() if not trial.state.is_finished() and trial.number not in self._own]

    def _foreign(self) -> list[FrozenTrial]:
        """A user's study may hold unfinished trials that tftexp did not start."""
        unfinished = self._unfinished() if self.search.study else []
        return [trial for trial in unfinished if "dir" not in trial.user_attrs and _DRIVER not in trial.system_attrs]

    def _orphans(self) -> list[FrozenTrial]:
        """The interrupted trials, and those whose driver is gone."""
        alive = self.crew.roster.leases if self.crew else {}
        foreign = {trial.number for trial in self._foreign()}
        return [
            trial
            for trial in self._unfinished()
            if trial.number not in foreign
            and (trial.state == TrialState.WAITING or trial.system_attrs.get(_DRIVER) not in alive)
        ]


def _is_drawn(trial: FrozenTrial) -> bool:
    return trial.state.is_finished() or "dir" in trial.user_attrs


def _refuse_searching_secrets(space: Space) -> None:
    """Optuna stores a search's choices as they are."""
    for parameter in space.parameters.values():
        if any(isinstance(one, str) and redact_data(one, parameter.key) != one for one in parameter.extremes()):
            key = parameter.key
            raise InputError(
                f"The choices of {key} hold a secret, which the study would store. Search over references to the "
                f"environment, as in {key}=choice('${{oc.env:FIRST}}','${{oc.env:SECOND}}'), or over names that "
                "the task looks up."
            )
