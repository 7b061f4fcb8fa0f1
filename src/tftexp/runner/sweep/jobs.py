"""The jobs that a task starts outside its study: when each one runs, and on which devices.

Jobs on one core run beside anything, and the system shares the cores among them. Wider ones never compete for a core
or a GPU: threads spin while they wait for one another, and a GPU's memory is sized for one job.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tftexp.errors import SweepError
from tftexp.runner.ipc.messages import Placement
from tftexp.runner.launch.attempt import Outcome
from tftexp.runner.launch.pool import Event
from tftexp.runner.sweep.execution import Execution
from tftexp.runner.sweep.session import Session


@dataclass(eq=False)
class QueuedJob:
    name: str
    launch: Callable[[Placement], Execution]
    half: bool
    then: Callable[[], None] | None
    execution: Execution | None = None
    outcome: Outcome | None = None


class Jobs:
    def __init__(self, session: Session) -> None:
        self._session, self._pool = session, session.pool
        self._waiting: list[QueuedJob] = []
        self._running: dict[Execution, QueuedJob] = {}
        self._is_searching = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Stop those whose results nobody has asked for. After any other error, the session ends them."""
        if self._running and isinstance(error, SweepError | None):
            self._pool.abandon()

    def add(self, job: QueuedJob) -> None:
        self._waiting.append(job)
        self._launch()

    def result(self, job: QueuedJob) -> Any:
        """Wait for it. It goes before the others that have not begun."""
        self._waiting.sort(key=lambda each: each is not job)
        while job.outcome is None:
            self._follow(job.execution)
        assert job.execution is not None
        return job.execution.result(job.outcome)

    @contextmanager
    def beside_trials(self) -> Iterator[None]:
        self._is_searching = True
        while not all(_is_one_core(each.placement) for each in self._running):
            self._follow()
        try:
            yield
        finally:
            self._is_searching = False

    def events(self) -> Iterator[tuple[int, Event]]:
        """As `Pool.events`, less those of these jobs, which are dealt with."""
        self._launch()
        for launch, event in self._pool.events():
            execution = next((each for each in self._running if each.launch == launch), None)
            if execution is None:
                yield launch, event
            elif outcome := execution.follow(event):
                job = self._running.pop(execution)
                job.outcome = outcome
                if job.then and outcome.result is not None:
                    job.then()
                self._launch()

    def _follow(self, shown: Execution | None = None) -> None:
        self._session.interrupts.check()
        if shown := shown or next(iter(self._running), None):
            shown.show_status()
        list(self.events())

    def _launch(self) -> None:
        for job in list(self._waiting):
            # Two jobs of one name would share a folder.
            if all(job.name != each.name for each in self._running) and (place := self._free_place(job)):
                self._waiting.remove(job)
                job.execution = job.launch(place)
                self._running[job.execution] = job

    @cached_property
    def _devices(self) -> tuple[int, Placement, list[Placement]]:
        """A node's cores, the place of a job on all devices, and the places of those on half."""
        cores, whole = min(node.cores for node in self._pool.devices()), self._pool.slots(1)[0]
        # On fewer GPUs, each would get a larger part of the batch than in a trial, and might not hold it.
        return cores, whole, [whole] if whole.gpus else self._pool.slots(min(2, self._pool.count_slots()))

    def _free_place(self, job: QueuedJob) -> Placement | None:
        cores, whole, halves = self._devices
        narrow = [each for each in self._running if _is_one_core(each.placement)]
        if self._is_searching:
            has_room = len(narrow) < cores // 2 and whole.nnodes == 1
            return replace(whole, nproc=1, threads=1, gpus=(), nccl=False) if has_room else None
        places = halves if job.half else [whole]
        if _is_one_core(places[0]):
            return places[0] if len(narrow) < cores else None
        wide = [each for each in self._running if each not in narrow]
        if len(wide) >= len(places) or not all(self._running[each].half for each in wide):
            return None
        # On one node the places are alike. Across nodes, each has its own port.
        return next((place for place in places if all(place != each.placement for each in wide)), places[0])


def _is_one_core(place: Placement) -> bool:
    return place.world_size * place.threads == 1 and not place.gpus
