"""Put a job on the ranks and keep it there: its spec, its files, and another launch when one is lost or retried."""

import copy
import errno
import json
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, flag_override

from tftexp import files
from tftexp.errors import SweepError
from tftexp.redaction import MASK, REFERENCE, known_secrets, redact
from tftexp.runner.ipc import pickling
from tftexp.runner.ipc.machine_faults import is_full, names_a_full_disk
from tftexp.runner.ipc.messages import Attribute, Metrics, Placement, Report, Spec, Status, Tracking, Used
from tftexp.runner.ipc.values import unchanged
from tftexp.runner.launch.attempt import Outcome
from tftexp.runner.launch.pool import Event
from tftexp.runner.sweep.plan import FunctionTask, Job
from tftexp.runner.sweep.session import Session
from tftexp.runner.sweep.snapshot import flatten, read_config, scrub, to_builtin, to_plain, to_yaml, without
from tftexp.runner.sweep.tracking.metrics_file import MetricsFile
from tftexp.runner.task import TaskFunction
from tftexp.text import format_list, format_value

_MOST_LOSSES = 3
_LONG_S = 10.0


def pack_work(task: TaskFunction, job: Job, finalize: Callable[[Any], Any] = unchanged) -> bytes:
    """`finalize` turns the task's return value into what rank 0 sends back."""
    function = task.function if isinstance(task, FunctionTask) else task
    parts = {"task": function, "config": _for_ranks(job), "context": job.context, "finalize": finalize}
    # A reference to the environment would give the secret away again when the task reads `trial.config`.
    saved = json.loads(REFERENCE.sub(MASK, json.dumps(to_builtin(job.cfg))))
    configs = {"saved_config": OmegaConf.create(saved), "flat_config": flatten(saved)}
    return pickling.pack({**parts, **configs, "optional": job.optional})


def _for_ranks(job: Job) -> DictConfig:
    """A task has no use for the tracker's password, and might save it in a checkpoint."""
    uri, changes = OmegaConf.select(job.cfg, "mlflow.tracking_uri", throw_on_resolution_failure=False), job.references
    if isinstance(uri, str) and redact(uri) != uri:
        changes = {**changes, "mlflow.tracking_uri": REFERENCE.sub(MASK, redact(uri))}
    cfg = copy.deepcopy(job.cfg) if changes else job.cfg
    with flag_override(cfg, "readonly", False):
        for key, value in changes.items():
            OmegaConf.update(cfg, key, value, merge=False)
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
        recorded: Mapping[str, Any] | None = None,
        tracking: Tracking | None = None,
        earlier_seconds: float = 0.0,
    ) -> None:
        """`recorded` is the config for config.yaml, where that differs from the job's."""
        self.name, self.job, self.placement = name, job, placement
        self.status, self._reports = name, False
        self._session, self._retries, self._losses = session, retries, 0
        self._started = time.monotonic() - earlier_seconds
        self._recorded = to_builtin(job.cfg) if recorded is None else recorded
        self._unused = job.optional_keys - flatten(read_config(job.dir)).keys() - set(params or ())
        self._write_config()
        self._metrics = MetricsFile(job.dir)
        paths = [str(Path(entry).absolute()) for entry in sys.path]
        self._spec = Spec(
            work,
            number,
            to_plain(params or {}),
            job.dir,
            job.seed,
            shards,
            direction,
            str(Path.cwd()),
            paths,
            job.env,
            known_secrets(),
            tracking,
        )
        self._logs = [job.dir / "logs" / f"rank{rank}.log" for rank in range(placement.world_size)]
        self._logs += [job.dir / name for name in job.logs]
        session.logs.update(self._logs)
        job.on_start()
        self.launch = session.pool.start(self._spec, placement)

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started, 3)

    def _write_config(self) -> None:
        files.write_text(self.job.dir / "config.yaml", to_yaml(without(self._recorded, self._unused)))

    def note(self, event: Report | Metrics | Used | Status) -> None:
        if isinstance(event, Status):
            self.status = f"{self.name}: {event.text}"
        elif isinstance(event, Used):
            self._unused -= set(event.keys)
            self._write_config()
        elif isinstance(event, Report):
            self.status, self._reports = f"{self.name}, epoch {event.step}: {format_value(event.value)}", True
            self._metrics.add_report(event.value, event.step)
        else:
            self.status = self.status if self._reports else f"{self.name}, epoch {event.step}"
            self._metrics.add(event.values, event.step)

    def relaunch(self, outcome: Outcome) -> bool:
        """Start again, from the job's last checkpoint, if the outcome calls for it."""
        # A rank redacts only what Python prints. Native code, child processes and Hydra's log file get past that.
        with suppress(OSError):
            scrub(self._logs)
        if outcome.state == "complete" and self.job.optional:
            self._warn_of_ignored(self.job.optional.chosen & self._unused)
        failed = outcome.state == "failed"
        if outcome.state == "disk full" or (failed and (names_a_full_disk(outcome.cause) or is_full(self.job.dir))):
            raise OSError(errno.ENOSPC, f"{self.name} found a disk full ({outcome.cause})")
        if deleted := not (self.job.dir / "config.yaml").exists():
            self._write_config()
            self._session.console.warn(f"the folder of {self.name} was emptied while it ran: {self.job.dir}")
        if deleted and failed and not self._losses:  # Only once, since the task itself may be what empties it.
            self._losses += 1
        elif outcome.state == "lost":
            self._losses += 1
            if self._losses > _MOST_LOSSES:
                raise SweepError(f"{self.name} keeps being lost: {outcome.cause}. See logs/ in the sweep's folder.")
        elif failed and self._retries:
            self._retries -= 1
        else:
            self._session.logs.difference_update(self._logs)
            return False
        self._session.console.print(f"Starting {self.name} again from its last checkpoint: {outcome.cause}")
        self.launch = self._session.pool.start(self._spec, self.placement)
        return True

    def _warn_of_ignored(self, keys: Collection[str]) -> None:
        if keys:
            self._session.console.warn(
                f"the task made no use of {format_list(sorted(keys))}, so that had no effect and is not recorded."
            )

    def wait(self, on_event: Callable[[Any], None] = lambda event: None) -> Outcome:
        """Follow a job that is no trial, and that runs alone, to its end."""
        while True:
            self._session.interrupts.check()
            for _, event in self._session.pool.events():
                if outcome := self.follow(event):
                    return outcome
                if not isinstance(event, Outcome | Status):
                    on_event(event)
            self.show_status()

    def follow(self, event: Event) -> Outcome | None:
        """Take in an event of a job that is no trial. Return its outcome, if it has ended."""
        if isinstance(event, Outcome):
            return None if self.relaunch(event) else event
        if not isinstance(event, Attribute):
            self.note(event)
        return None

    def show_status(self) -> None:
        self._session.console.status(self.status, news=self._reports or self.seconds > _LONG_S)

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
