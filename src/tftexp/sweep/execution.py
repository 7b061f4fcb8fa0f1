"""Put a job on the ranks and keep it there: its spec, its files, and another launch when one is lost or retried."""

import errno
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, flag_override

from tftexp import files
from tftexp.errors import SweepError
from tftexp.ipc import pickling
from tftexp.ipc.machine_faults import is_full, names_a_full_disk
from tftexp.ipc.messages import Metrics, Notice, Placement, Report, Spec, Status
from tftexp.ipc.values import unchanged
from tftexp.launch.attempt import Outcome
from tftexp.sweep.plan import FunctionTask, Job
from tftexp.sweep.session import Session
from tftexp.sweep.snapshot import to_builtin, to_yaml
from tftexp.sweep.tracking.metrics_file import MetricsFile
from tftexp.task import TaskFunction
from tftexp.text import format_value, redact

_MOST_LOSSES = 3
_LONG_S = 10.0


def pack_work(task: TaskFunction, job: Job, finalize: Callable[[Any], Any] = unchanged) -> bytes:
    """`finalize` turns the task's return value into what rank 0 sends back."""
    function = task.function if isinstance(task, FunctionTask) else task
    parts = {"task": function, "config": _for_ranks(job.cfg), "context": job.context, "finalize": finalize}
    return pickling.pack({**parts, "saved_config": OmegaConf.create(to_builtin(job.cfg))})


def _for_ranks(cfg: DictConfig) -> DictConfig:
    """Ranks have no use for the tracker's password, and might save it in a checkpoint."""
    uri = OmegaConf.select(cfg, "mlflow.tracking_uri")
    if isinstance(uri, str) and redact(uri) != uri:
        cfg = cfg.copy()
        with flag_override(cfg, "readonly", False):
            cfg.mlflow.tracking_uri = redact(uri)
    return cfg


class Execution:
    """A job in a slot, through as many launches as it takes."""

    def __init__(
        self,
        session: Session,
        name: str,
        job: Job,
        work: bytes,
        placement: Placement,
        *,
        shards: int | None,
        number: int | None = None,
        params: Mapping[str, Any] | None = None,
        direction: str = "minimize",
        retries: int = 0,
    ) -> None:
        self.name, self.job, self.placement = name, job, placement
        self.status, self._reports = name, False
        self._session, self._retries, self._losses = session, retries, 0
        self._started = time.monotonic()
        self._write_config()
        self._metrics = MetricsFile(job.dir)
        paths = [str(Path(entry).absolute()) for entry in sys.path]
        self._spec = Spec(
            work,
            number,
            to_builtin(params or {}),
            job.dir,
            job.seed,
            shards,
            direction,
            str(Path.cwd()),
            paths,
            job.env,
        )
        job.on_start()
        self.launch = session.pool.start(self._spec, placement)

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started, 3)

    def _write_config(self) -> None:
        files.write_text(self.job.dir / "config.yaml", to_yaml(self.job.cfg))

    def note(self, event: Report | Metrics | Status) -> None:
        if isinstance(event, Status):
            self.status = f"{self.name}: {event.text}"
            return
        if isinstance(event, Report):
            self.status, self._reports = f"{self.name}, epoch {event.step}: {format_value(event.value)}", True
        elif not self._reports:
            self.status = f"{self.name}, epoch {event.step}"
        self._metrics.add({"objective": event.value} if isinstance(event, Report) else event.values, event.step)

    def relaunch(self, outcome: Outcome) -> bool:
        """Start again, from the job's last checkpoint, if the outcome calls for it."""
        if outcome.warning:
            self._session.console.warn_once(outcome.warning)
        failed = outcome.state == "failed"
        if outcome.state == "disk full" or (failed and (names_a_full_disk(outcome.cause) or is_full(self.job.dir))):
            raise OSError(errno.ENOSPC, f"{self.name} found a disk full ({outcome.cause})")
        if deleted := not (self.job.dir / "config.yaml").exists():
            self._write_config()
            self._session.console.warn_once(f"the folder of {self.name} was emptied while it ran: {self.job.dir}")
        if deleted and failed and not self._losses:  # Only once, since the task itself may be what empties it.
            self._losses += 1
        elif outcome.state == "lost":
            self._losses += 1
            if self._losses > _MOST_LOSSES:
                raise SweepError(f"{self.name} keeps being lost: {outcome.cause}. See logs/ in the sweep's folder.")
        elif failed and self._retries:
            self._retries -= 1
        else:
            return False
        self._session.console.print(f"Starting {self.name} again from its last checkpoint: {outcome.cause}")
        self.launch = self._session.pool.start(self._spec, self.placement)
        return True

    def wait(self, on_event: Callable[[Any], None] = lambda event: None) -> Outcome:
        """Follow a job that is no trial, and so is never pruned, to its end."""
        session = self._session
        session.console.status(self.status)
        while True:
            session.interrupts.check()
            for launch, event in session.pool.events():
                if isinstance(event, Outcome):
                    if not self.relaunch(event):
                        return event
                    continue
                if isinstance(event, Notice):
                    session.console.warn_once(event.text)
                    continue
                if isinstance(event, Report):
                    session.pool.answer(launch, prune=False)
                if isinstance(event, Report | Metrics | Status):
                    self.note(event)
                    session.console.status(self.status, news=isinstance(event, Report) or self.seconds > _LONG_S)
                if not isinstance(event, Status):
                    on_event(event)

    def result(self, outcome: Outcome) -> Any:
        """Rank 0's return value; or a `SweepError` with the cause."""
        if outcome.result is None:
            cause = outcome.cause or "the task raised TrialPruned outside a search"
            raise SweepError(f"{self.name} failed: {cause} (logs: {self.job.dir / 'logs'})")
        return next(iter(pickling.unpack(outcome.result).values()))


def describe_work(outcome: Outcome) -> dict[str, str]:
    """What each rank processed, as text by rank."""
    return {
        str(rank): f"{done.device}: " + ", ".join(f"{n} {what.replace('_', ' ')}" for what, n in done.processed.items())
        for rank, done in sorted(outcome.ranks.items())
    }
