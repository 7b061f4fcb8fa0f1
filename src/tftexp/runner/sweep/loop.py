"""The search loop: fill each free slot with a trial, pass on the pruner's decisions, and end each trial once."""

import functools
import math
import os
import shutil
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from tftexp.errors import InputError, SweepError
from tftexp.redaction import redact_data
from tftexp.runner.ipc.messages import Attribute, Placement, Report, Status
from tftexp.runner.ipc.values import to_values
from tftexp.runner.launch.attempt import Outcome
from tftexp.runner.launch.pool import Event
from tftexp.runner.sweep import attempts
from tftexp.runner.sweep.attempts import ATTEMPT
from tftexp.runner.sweep.execution import Execution, describe_work, pack_work
from tftexp.runner.sweep.handle import SweepHandle
from tftexp.runner.sweep.plan import SEED, Plan, Search
from tftexp.runner.sweep.session import Session
from tftexp.runner.sweep.tracking.metrics_file import read_reports
from tftexp.runner.task import TrialRecord
from tftexp.text import duration, format_params, format_value

_SAVE_SECONDS_EVERY = 5.0
"""So that a killed driver loses little of a trial's duration."""


class Loop:
    def __init__(
        self, plan: Plan, search: Search, session: Session, sweep: SweepHandle, on_change: Callable[[TrialRecord], None]
    ) -> None:
        self._plan, self._search, self._session = plan, search, session
        self._sweep, self._store, self._on_change = sweep, sweep.store, on_change
        self._announced: dict[int, TrialRecord] = {}
        self._running: dict[Execution, FrozenTrial] = {}
        self._new_failures: list[TrialRecord] = []
        self._n_jobs = 1
        self._deadline = time.monotonic() + (search.timeout or math.inf)

    @property
    def has_work(self) -> bool:
        return self._store.has_work and not self.is_out_of_time

    @property
    def is_out_of_time(self) -> bool:
        if math.isinf(min(self._deadline, self._plan.deadline)):
            return False
        seconds_left, ended = self._seconds_left(), self._ended
        if not (ended or self._running):
            return False
        # Under a time limit there must be a result. Once there is, a trial starts only if a typical one would fit.
        if self._has_result:
            fits = seconds_left >= statistics.fmean(each.seconds for each in ended if each.state != "FAIL")
        else:
            fits = seconds_left > 0 or not self._running
        return not fits or time.monotonic() >= self._deadline

    @property
    def _ended(self) -> list[TrialRecord]:
        return [record for record in self._sweep.trials if record.state in ("COMPLETE", "PRUNED", "FAIL")]

    @property
    def _total(self) -> int:
        return self._store.total

    @property
    def _has_result(self) -> bool:
        return any(record.state == "COMPLETE" for record in self._ended)

    def _seconds_left(self) -> float:
        """Of `time_limit`, for the search."""
        if math.isinf(self._plan.deadline):
            return math.inf
        return self._plan.deadline - time.time() - self._plan.task.seconds_to_finish(self._sweep)

    def run(self, slots: list[Placement]) -> None:
        self._n_jobs = len(slots)
        try:
            while True:
                self._session.interrupts.check()
                if self._store.crew:
                    self._store.crew.check()
                free = [slot for slot in slots if all(slot is not busy.placement for busy in self._running)]
                if free and self.has_work:
                    self._start(free[0])
                elif not self._running:
                    return
                else:
                    for launch, event in self._sweep.jobs.events():
                        self._handle(next(each for each in self._running if each.launch == launch), event)
        finally:
            for execution, trial in self._running.items():
                with suppress(Exception):  # The storage may be what failed; a resume finds the trial either way.
                    self._add_seconds(trial, execution)
                    self._on_change(self._store.end(trial, TrialState.WAITING))

    def explain_early_end(self) -> None:
        ended, say = len(self._ended), self._session.console.print
        if ended >= self._total or self._store.stopped:
            if self._search.space.size() <= ended < self._search.n_trials and self._search.space.parameters:
                say(f"The search ends after {ended} of {self._search.n_trials} trials: the space has no other setting.")
        else:
            say(f"The time budget is spent after {ended} of {self._total} trials.")

    def _start(self, slot: Placement) -> None:
        plan, search, crew = self._plan, self._search, self._store.crew
        if (asked := self._store.ask()) is None:
            return None
        trial, values, resumed = asked
        if values is None:
            return self._end(trial, TrialState.PRUNED)
        earlier = self._store.record(trial).dir if "dir" in trial.user_attrs else None
        suffix = attempts.suffix_of(crew.name) if crew else ""
        try:
            job = plan.compose(trial.number, values, suffix)
            if search.seeds and SEED in values:
                job = replace(job, seed=values[SEED])
            if earlier:  # Its checkpoint fits the settings that it began with.
                job = plan.as_started(job, earlier)
            plan.task.check(job.cfg)
        except InputError as error:
            return self._end(trial, TrialState.FAIL, failure=str(error))
        if resumed:
            self._session.console.print(f"Continuing trial {trial.number}.")
        self._move_in(trial, job.dir, earlier, suffix)
        self._store.note(trial, {"world_size": slot.world_size})
        work = pack_work(plan.task, job, functools.partial(to_values, count=len(search.directions)))
        execution = Execution(
            self._session,
            "the run" if plan.single else f"trial {trial.number}",
            job,
            work,
            slot,
            shards=plan.ddp.shards,
            number=trial.number,
            params=values,
            direction=search.directions[0],
            retries=search.retries,
            recorded=plan.recorded(job),
            tracking=self._sweep.tracker.for_ranks,
            earlier_seconds=trial.user_attrs.get("seconds", 0.0),
        )
        self._running[execution] = trial
        self._announce(trial)
        self._show_status()

    def _move_in(self, trial: FrozenTrial, folder: Path, earlier: Path | None, suffix: str) -> None:
        """Make `folder` the one that holds the trial, with all that it had in `earlier`."""
        plan, home = self._plan, folder.with_name(folder.name.removesuffix(suffix))
        if not plan.single:
            if earlier is None and home.exists():
                attempts.set_aside(home)  # Another study's trial: its checkpoints must be neither used nor lost.
            self._sweep.owned.adopt({os.path.relpath(one, plan.dir) for one in (home, folder)}, by_content=False)
        source = earlier if earlier and earlier != folder and earlier.exists() else None
        if source:
            attempts.carry_over(source, folder)
        attempt = {ATTEMPT: suffix} if suffix or ATTEMPT in trial.user_attrs else {}
        self._store.note(trial, {"dir": str(home), **attempt})
        if source and source.parent == folder.parent:
            shutil.rmtree(source, ignore_errors=True)

    def _announce(self, trial: FrozenTrial) -> None:
        self._announced[trial.number] = self._store.record(trial)
        self._on_change(self._announced[trial.number])

    def _handle(self, execution: Execution, event: Event) -> None:
        trial = self._running[execution]
        if isinstance(event, Outcome):
            if not execution.relaunch(event):
                self._conclude(execution, trial, event)
        elif isinstance(event, Status):
            execution.note(event)
            self._show_status()
        elif isinstance(event, Attribute) and event.is_param:
            self._store.add_param(trial, event.key, event.value)
        elif isinstance(event, Attribute):
            is_path = event.key == "checkpoint" and os.path.exists(str(event.value))  # noqa: PTH110  It never raises.
            value = event.value if is_path else redact_data(event.value, event.key)
            if is_path and trial.user_attrs.get(ATTEMPT):  # Where it will be once the trial has ended.
                value = str(value).replace(trial.user_attrs[ATTEMPT], "")
            self._store.note(trial, {event.key: value})
        elif isinstance(event, Report):
            execution.note(event)
            prune = self._store.report(trial, event.step, event.value)
            if time.time() >= self._plan.deadline and self._has_result:
                self._store.note(trial, {"pruned_at": event.step})
                prune = True
            self._session.pool.answer(execution.launch, prune)
            if execution.seconds - trial.user_attrs.get("seconds", 0) > _SAVE_SECONDS_EVERY:
                self._add_seconds(trial, execution)
            self._show_status(news=True)
            self._announce(trial)
        else:  # A task may log at every step, and the next pruning decision must not queue behind reads of the storage.
            execution.note(event)
            self._on_change(self._announced[trial.number])

    def _conclude(self, execution: Execution, trial: FrozenTrial, outcome: Outcome) -> None:
        self._add_seconds(trial, execution)
        if outcome.ranks:
            self._store.note(trial, {"ranks": describe_work(outcome)})
        values: list[float] = []
        failure = outcome.cause
        # A task that swallows TrialPruned, as some trainers do with every exception, was pruned all the same.
        pruned = outcome.state == "pruned" or "pruned_at" in trial.user_attrs
        if outcome.state == "complete" and not pruned:
            values = execution.result(outcome) or self._best_report(trial, execution)
            if not values:
                failure = "the task returned no value and reported none"
            elif not all(map(math.isfinite, values)):
                values, failure = [], f"training diverged: the task returned {format_value(tuple(values))}"
        state = TrialState.PRUNED if pruned else TrialState.COMPLETE if values else TrialState.FAIL
        del self._running[execution]
        execution.job.on_end(SweepError(failure) if state == TrialState.FAIL else _unwrapped(values))
        self._end(trial, state, values or None, failure)
        if state == TrialState.COMPLETE and not trial.intermediate_values and self._expects_reports:
            self._session.console.warn(
                "the pruner has received no report, so it cannot stop a trial. Call trial.report(value, step), or give "
                "a Lightning Trainer tftexp.PruningCallback(METRIC)."
            )

    def _best_report(self, trial: FrozenTrial, execution: Execution) -> list[float]:
        """The study has only the first value of a step that was reported both before and after a resume."""
        reports = [*self._store.record(trial).curve.items(), *read_reports(execution.job.dir)]
        ranked = sorted((value for _, value in reports), reverse=self._search.directions[0] == "maximize")
        return ranked[:1] if len(self._search.directions) == 1 else []

    @property
    def _expects_reports(self) -> bool:
        prunes = not isinstance(self._store.study.pruner, optuna.pruners.NopPruner)
        searches = self._total > 1 and len(self._search.directions) == 1
        return prunes and searches and self._plan.task.always_reports

    def _end(self, trial: FrozenTrial, state: TrialState, values: Any = None, failure: str = "") -> None:
        if state == TrialState.FAIL:
            self._store.note(trial, {"failure": failure})
        record = self._store.end(trial, state, values)
        self._announced.pop(trial.number, None)
        self._on_change(record)
        self._session.console.print(self._describe(record))
        if state == TrialState.FAIL:
            self._new_failures.append(record)
            self._check_failures()

    def _check_failures(self) -> None:
        failed = sum(record.state == "FAIL" for record in self._ended)
        if failed == len(self._ended) and len(self._new_failures) >= self._search.max_initial_failures:
            raise no_result(self._new_failures, f"The first {failed} trials all failed")
        if failed > self._search.max_failure_rate * self._total:
            raise no_result(self._new_failures, f"{failed} trials failed, more than max_failure_rate allows")

    def _add_seconds(self, trial: FrozenTrial, execution: Execution) -> None:
        self._store.note(trial, {"seconds": execution.seconds})

    def _describe(self, record: TrialRecord) -> str:
        name = "Run" if self._plan.single else f"Trial {record.number}"
        if record.state == "FAIL":
            return f"{name} failed: {record.attrs['failure']}"
        when = f" at epoch {max(record.curve)}" if record.curve else ""
        how = f"pruned{when}" if record.state == "PRUNED" else "complete"
        value, params = format_value(record.values) or "no value", format_params(record.params)
        line = f"{name} {how}: {value} in {duration(record.seconds)}  {params}".rstrip()
        if len(self._ended) == 1:  # Once on the screen, to show that every device works; always in the logs and runs.
            line += "".join(f"\n  rank {rank} on {text}" for rank, text in record.attrs.get("ranks", {}).items())
        return line

    def _show_status(self, news: bool = False) -> None:
        parts, ended = [execution.status for execution in self._running], self._ended
        if not self._plan.single:
            parts.append(f"{len(ended)}/{self._total} done")
        if complete := [record.values[0] for record in ended if record.state == "COMPLETE"]:
            if not self._search.seeds:  # The best single trial would be a lucky seed.
                best = min if self._search.directions[0] == "minimize" else max
                parts.append(f"best {format_value(best(complete))}")
            each = sum(record.seconds for record in ended) / len(ended)
            left = (each * (self._total - len(ended)) - sum(e.seconds for e in self._running)) / self._n_jobs
            left = min(left, self._deadline - time.monotonic(), self._plan.deadline - time.time())
            parts.append(f"{duration(max(0, left))} left")
        self._session.console.status(" | ".join(parts), len(ended), self._total, news=news)


def no_result(failures: list[TrialRecord], headline: str) -> SweepError:
    first = failures[0]
    return SweepError(f"{headline}. First cause: {first.attrs.get('failure', 'unknown')} (logs: {first.dir / 'logs'})")


def _unwrapped(values: list[float]) -> Any:
    return values[0] if len(values) == 1 else values or None
