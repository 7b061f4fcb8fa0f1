"""Keep MLflow up to date from a thread, so that a slow or absent server never holds a rank up."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tftexp.errors import InputError, brief
from tftexp.redaction import redact
from tftexp.runner.ipc.messages import Tracking
from tftexp.runner.sweep.crew import Crew, Displaced
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.tracking.provenance import Dataset
from tftexp.runner.sweep.tracking.runs import Runs
from tftexp.runner.sweep.tracking.store import (
    check_experiment,
    is_server,
    open_experiment,
    tracker_settings,
    tracking_uri,
)
from tftexp.runner.task import TrialRecord

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 2.0, 10.0


class Tracker:
    """It takes updates from the start, and sends them while it is `running`."""

    def __init__(self, config: MLflowConfig, notify: Callable[[str], None]) -> None:
        self.uri = tracking_uri(config) if config.enabled else None
        self.for_ranks: Tracking | None = None
        self._config = config
        self.may_write: Callable[[], bool] | None = None
        """Set if other drivers write the same runs. It says whether this one still has the right to."""
        self._notify = notify
        self._runs: Runs | None = None
        self._pending: dict[object, Callable[[Runs], None]] = {}
        self._pending_lock, self._flushing = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._failing = self._warned_of_monitor = False
        self._monitors: dict[str, Any] = {}
        self._thread = threading.Thread(target=self._work, name="tftexp-mlflow", daemon=True)

    @contextmanager
    def running(
        self,
        sweep_id: str,
        folder: Path,
        dataset: Mapping[str, Any] | None,
        *,
        single: bool,
        resumed: bool = False,
        direction: str = "minimize",
        deadline: float = math.inf,
        crew: Crew | None = None,
    ) -> Iterator[None]:
        """The run ends as the block does. `dataset` is what `Task.describe_dataset` returns."""
        if (uri := self.uri) is None:
            yield
            return
        config, notify, data = self._config, self._notify, Dataset(**dataset) if dataset else None
        check_experiment(config, uri)
        self.for_ranks = Tracking(uri, config.experiment, sweep_id)
        self.may_write = (lambda: crew.holds_lease) if crew else None
        self._connect = lambda: Runs(
            *open_experiment(config, uri, notify), sweep_id, folder, single, data, direction, bool(self.may_write)
        )
        with tracker_settings():
            self._open(uri, resumed)
            status, patience_s = "FAILED", 120.0
            try:
                yield
                status = "FINISHED"
            except KeyboardInterrupt:
                status, patience_s = "KILLED", 4.0
                raise
            except Displaced:
                self.may_write = lambda: False
                raise
            finally:
                if crew is None or not crew.others_at_work:
                    self._queue("status", lambda runs: runs.set_status(status))
                self._close(min(patience_s, max(4.0, deadline - time.time())))

    def _open(self, uri: str, resumed: bool) -> None:
        try:
            # Not in the thread: MLflow's and Optuna's migrations share Alembic's global state.
            self._runs = self._connect()
        except InputError:
            raise
        except Exception as error:
            # At the start a silent server is most likely a typo. On a resume it must not stop the sweep.
            if not (resumed and is_server(uri)):
                raise InputError(
                    f"Cannot use MLflow at {redact(uri)}: {brief(error)} "
                    "Start the server, correct mlflow.tracking_uri, or set mlflow.enabled=false."
                ) from None
        self._queue("status", lambda runs: runs.set_status("RUNNING"))
        self._thread.start()

    @property
    def run(self) -> tuple[str, str] | None:
        if self.for_ranks is None or not self._flush() or self._runs is None:
            return None
        return self.for_ranks.uri, self._runs.parent_id

    def log_trial(self, trial: TrialRecord, searched: Sequence[str] = (), started_ms: int | None = None) -> None:
        self._queue(trial.number, lambda runs: runs.log_trial(trial, searched, started_ms))

    def mark_best(self, trials: Sequence[TrialRecord], best: Collection[int]) -> None:
        self._queue("best", lambda runs: runs.mark_best(trials, best))

    def log_sweep(
        self,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, Any] | None = None,
        files: Sequence[Path] | Mapping[Path, str] = (),
    ) -> None:
        finite = {
            key: float(value) for key, value in (metrics or {}).items() if value is not None and math.isfinite(value)
        }
        places = dict(files) if isinstance(files, Mapping) else dict.fromkeys(files, "")
        self._queue(object(), lambda runs: runs.log_sweep(params or {}, finite, tags or {}, places))

    def hand_over(self) -> None:
        """Send all that is pending, and read the runs again before the next update, since others write them too."""
        if self.for_ranks is not None:
            self._flush()
            with self._flushing:
                self._runs = None

    def _close(self, patience_s: float) -> None:
        self._closing.set()
        self._thread.join(patience_s)
        if self._pending and self._is_allowed:
            self._notify("Warning: MLflow is not up to date. All is kept in the folder; resume to complete the runs.")

    @property
    def _is_allowed(self) -> bool:
        return self.may_write is None or self.may_write()

    def _queue(self, key: object, action: Callable[[Runs], None]) -> None:
        """A newer action replaces the one with its key, and goes to the back."""
        if self.uri is not None:
            with self._pending_lock:
                self._pending.pop(key, None)
                self._pending[key] = action

    def _work(self) -> None:
        spent_s = 0.0
        # A local store is written on cores that the ranks are using, so the costlier an update, the longer the pause.
        while not self._closing.wait(min(_SHORTEST_PAUSE_S + 30 * spent_s, _LONGEST_PAUSE_S)):
            start = time.thread_time()
            self._flush()
            with self._flushing:
                running = self._runs.running() if self._runs else set(self._monitors)
            self._watch_system(running)
            spent_s = time.thread_time() - start
        self._watch_system(set())
        self._flush()

    def _watch_system(self, run_ids: set[str]) -> None:
        """MLflow reads its own switch only in `start_run`, which would change the state of the whole process."""
        from mlflow.environment_variables import MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING
        from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

        for run_id in self._monitors.keys() - run_ids:
            self._monitors.pop(run_id).finish()
        try:
            for run_id in run_ids - self._monitors.keys() if MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING.get() else ():
                self._monitors[run_id] = SystemMetricsMonitor(run_id, resume_logging=True, tracking_uri=self.uri)
                self._monitors[run_id].start()
        except Exception as error:
            if not self._warned_of_monitor:
                self._notify(f"Warning: MLflow's system metrics are not recorded: {brief(error)}")
            self._warned_of_monitor = True

    def _flush(self) -> bool:
        """Try all that is pending, and say whether the store answered."""
        with self._flushing:
            with self._pending_lock:
                pending = list(self._pending.items())
            error = None
            for key, action in pending:
                if not self._is_allowed:
                    return False
                try:
                    self._runs = self._runs or self._connect()
                except Exception as unreachable:
                    error = unreachable
                    break
                try:
                    action(self._runs)
                except Exception as refused:
                    error, self._runs = refused, None  # Part of the update may have arrived, so read the runs again.
                    continue
                with self._pending_lock:
                    if self._pending.get(key) is action:
                        del self._pending[key]
            if error is not None and not self._failing:
                self._notify(f"Warning: MLflow cannot be written: {brief(error)} Training goes on; it will catch up.")
            elif error is None and self._failing:
                self._notify("MLflow is back and up to date.")
            self._failing = error is not None
            return not self._failing
