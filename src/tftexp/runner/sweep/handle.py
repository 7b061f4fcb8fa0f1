"""The `Sweep` that a task's `prepare` and `finish` are given."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from omegaconf import DictConfig

from tftexp.ownership import OwnedFolder
from tftexp.runner.ipc.messages import Placement
from tftexp.runner.sweep import record
from tftexp.runner.sweep.execution import Execution, pack_work
from tftexp.runner.sweep.folder import JOB_FILES
from tftexp.runner.sweep.jobs import Jobs, QueuedJob
from tftexp.runner.sweep.plan import Plan, Search
from tftexp.runner.sweep.session import Session
from tftexp.runner.sweep.snapshot import without
from tftexp.runner.sweep.study import StudyStore
from tftexp.runner.sweep.tracking.tracker import Tracker
from tftexp.runner.task import TaskFunction, TrialRecord


class SweepHandle:
    store: StudyStore

    def __init__(self, plan: Plan, search: Search, session: Session) -> None:
        self._plan, self._search, self._session = plan, search, session
        self.dir, self.deadline = plan.dir, plan.deadline
        self.owned, self.jobs = OwnedFolder(plan.dir), Jobs(session)
        self.warnings = session.console.warnings
        self.tracker = Tracker(plan.mlflow, session.console.print)
        self.searched = search.space.keys
        self.base = plan.compose(0, next(search.space.extremes()))
        """Any job of this sweep, for what all have in common."""

    def say(self, text: str) -> None:
        self._session.console.print(text)

    def status(self, text: str, slow: bool = False) -> None:
        self._session.console.status(text, news=slow)

    def warn(self, text: str) -> None:
        self._session.console.warn(text)

    @property
    def uses_gpus(self) -> bool:
        return self._plan.ddp.accelerator != "cpu" and bool(self._session.pool.slots(1)[0].gpus)

    @property
    def study(self) -> optuna.Study:
        return self.store.study

    @property
    def fingerprint(self) -> Mapping[str, Any]:
        return self.study.user_attrs[record.KEY].get("facts", {})

    @property
    def trials(self) -> list[TrialRecord]:
        return self.store.records()

    @property
    def best(self) -> list[TrialRecord]:
        return self.store.best(self.trials)

    @property
    def mlflow_run(self) -> tuple[str, str] | None:
        return self.tracker.run

    def config(self, trial: TrialRecord) -> DictConfig:
        return self._plan.as_started(self._plan.compose(trial.number, self.store.values(trial)), trial.dir).cfg

    def command(self, trial: TrialRecord) -> str | None:
        return None if self._plan.command is None else self._plan.command(self.store.values(trial))

    def run(self, function: TaskFunction, cfg: DictConfig, *, name: str) -> Any:
        return self.start(function, cfg, name=name)()

    def start(
        self,
        function: TaskFunction,
        cfg: DictConfig,
        *,
        name: str,
        half: bool = False,
        then: Callable[[], None] | None = None,
    ) -> Callable[[], Any]:
        self.jobs.add(job := QueuedJob(name, partial(self._launch, name, function, cfg), half, then))
        return partial(self.jobs.result, job)

    def _launch(self, name: str, function: TaskFunction, cfg: DictConfig, slot: Placement) -> Execution:
        hooks: dict[str, Any] = {"on_start": lambda: None, "on_end": lambda outcome: None}
        job = replace(self.base.with_config(cfg), dir=self.dir / name, optional=None, **hooks)
        self.owned.claim(f"{name}/{file}" for file in JOB_FILES)
        return Execution(
            self._session,
            name,
            job,
            pack_work(function, job),
            slot,
            shards=self._plan.ddp.shards,
            direction=self._search.directions[0],
            retries=self._search.retries,
            recorded=without(self._plan.recorded(job), self.base.optional_keys),
            tracking=self.tracker.for_ranks,
        )

    def replacing(self, name: str) -> AbstractContextManager[Path]:
        return self.owned.replacing(name)

    def log(
        self, metrics: Mapping[str, float] | None = None, artifacts: Sequence[Path] | Mapping[Path, str] = ()
    ) -> None:
        self.tracker.log_sweep(metrics=metrics, files=artifacts)
