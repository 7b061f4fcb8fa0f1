"""What a task logs with MLflow's own functions lands in its trial's run, once.

All ranks see that run as the active one, so they can read from the store, and only rank 0 writes. MLflow is adapted
when the task imports it. A task that chooses another store is left alone.
"""

import inspect
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import wrapt

from tftexp.redaction import redact, redact_data
from tftexp.runner.ipc.messages import Tracking

_WAIT_FOR_RUN_S = 120.0


class MlflowCalls:
    def __init__(self, tracking: Tracking, number: int | None, rank: int) -> None:
        self._tracking, self._number, self._rank = tracking, number, rank
        self.config: Mapping[str, Any] = {}
        """By dotted key. The driver logs it from a thread, and so possibly after the task has logged its own."""
        self._run: Any = None
        self._starts = 0
        self._mlflow: Any = None
        wrapt.register_post_import_hook(self._adapt, "mlflow")

    def end_runs(self) -> None:
        """A forked rank never runs the exit handler with which MLflow does this."""
        while self._run is not None and self._mlflow.active_run():
            self._mlflow.end_run()

    def _adapt(self, mlflow: ModuleType) -> None:
        self._mlflow = mlflow
        mlflow.set_tracking_uri(self._tracking.uri)
        wrapt.wrap_function_wrapper(mlflow.tracking.fluent, "start_run", self._start_run)
        setattr(mlflow, "start_run", mlflow.tracking.fluent.start_run)  # noqa: B010
        writers = [name for name in vars(mlflow.MlflowClient) if name.startswith(("log_", "set_tag", "set_terminated"))]
        for name in writers:
            wrapt.wrap_function_wrapper(mlflow.MlflowClient, name, self._write)
        if self._rank:
            wrapt.wrap_function_wrapper("mlflow.models", "Model.log", self._log_no_model)

    @property
    def _is_our_store(self) -> bool:
        from_task = str(self._mlflow.get_tracking_uri())
        if from_task.startswith("sqlite:///") and self._tracking.uri.startswith("sqlite:///"):
            return Path(from_task.removeprefix("sqlite:///")).absolute() == Path(self._tracking.uri[10:])
        return from_task == self._tracking.uri

    def _start_run(self, start: Callable[..., Any], _: None, args: Any, kwargs: Any) -> Any:
        """The first run is the trial's own. Any further one, as for each fold, is a child of it."""
        if not self._is_our_store or any(args[:1]) or kwargs.get("run_id"):
            return start(*args, **kwargs)
        self._run = self._run or self._find_run()
        self._mlflow.set_experiment(experiment_id=self._run.info.experiment_id)
        is_asked_for = bool(args or kwargs)
        self._starts += 1
        if self._rank == 0 and is_asked_for and (self._starts > 1 or kwargs.get("nested")):
            parent = self._mlflow.active_run() or self._run
            return start(*args, **{"parent_run_id": parent.info.run_id, **kwargs, "experiment_id": None})
        kept = {key: kwargs[key] for key in ("nested", "tags", "log_system_metrics") if key in kwargs}
        return start(self._run.info.run_id, **kept)

    def _find_run(self) -> Any:
        """The driver makes it from a thread, so it may not be there yet."""
        client, deadline = self._mlflow.MlflowClient(), time.monotonic() + _WAIT_FOR_RUN_S
        query = f"tags.`tftexp.sweep` = '{self._tracking.sweep_id}'"
        if self._number is not None:
            query += f" and tags.`tftexp.trial` = '{self._number}' and tags.`optuna.state` = 'RUNNING'"
        while time.monotonic() < deadline:
            experiment = client.get_experiment_by_name(self._tracking.experiment)
            for run in client.search_runs([experiment.experiment_id], query) if experiment else ():
                if self._number is not None or "mlflow.parentRunId" not in run.data.tags:
                    return run
            time.sleep(0.25)
        raise RuntimeError(f"MLflow at {redact(self._tracking.uri)} has no run for this trial to log to.")

    def _write(self, write: Callable[..., Any], client: Any, args: Any, kwargs: Any) -> Any:
        call = inspect.signature(write).bind(*args, **kwargs)
        if self._run is None or call.arguments.get("run_id") != self._run.info.run_id:
            return write(*args, **kwargs)
        if self._rank or write.__name__ == "set_terminated":  # The driver ends the run.
            return None
        if write.__name__ == "log_param":
            call.arguments.update(zip(("key", "value"), self._param(call.args[1], call.args[2]), strict=True))
        elif write.__name__ == "log_batch" and (params := call.arguments.get("params")):
            call.arguments["params"] = [self._mlflow.entities.Param(*self._param(one.key, one.value)) for one in params]
        return write(*call.args, **call.kwargs)

    def _param(self, key: str, value: Any) -> tuple[str, str]:
        """MLflow refuses to change a parameter, and the config may have one of this name."""
        text = redact_data(str(value), key)
        taken = self._run.data.params.get(key, str(self.config.get(key, text)))
        return key if taken == text else f"task.{key}", text

    def _log_no_model(self, log: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
        return None if self._is_our_store else log(*args, **kwargs)
