"""Make a sweep's MLflow runs match what is on disk. Each step can be repeated, so a retry mends any failure."""

from __future__ import annotations

import hashlib
import json
import platform
import re
import time
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from tftexp.sweep.snapshot import flatten, to_builtin
from tftexp.sweep.tracking.display import closing_points, is_generated, sweep_name, trial_name
from tftexp.sweep.tracking.metrics_file import read_points
from tftexp.sweep.tracking.provenance import Dataset, source_tags
from tftexp.task import TrialRecord
from tftexp.text import shortened

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

FORMAT_VERSION = 1
_LONGEST_KEY = 250
_STATUS = {"RUNNING": "RUNNING", "COMPLETE": "FINISHED", "PRUNED": "FINISHED", "FAIL": "FAILED", "WAITING": "KILLED"}
_PACKAGES = ("tftexp", "torch", "lightning", "pytorch-forecasting", "optuna", "hydra-core")


class Runs:
    def __init__(
        self,
        client: MlflowClient,
        experiment_id: str,
        sweep_id: str,
        folder: Path,
        single: bool,
        dataset: Dataset | None,
    ) -> None:
        import mlflow

        self._client, self._experiment_id, self._dataset = client, experiment_id, dataset
        self._single, self._folder = single, folder
        self._tags = {
            "tftexp.sweep": sweep_id,
            "tftexp.format_version": str(FORMAT_VERSION),
            "version.python": platform.python_version(),
            "version.mlflow": mlflow.__version__,  # Its distribution may be mlflow-skinny.
            **{f"version.{package}": version(package) for package in _PACKAGES},
            **source_tags(),
        }
        # Runs are found by their tags, so one whose creation was never acknowledged is not made twice.
        self._runs = {run.data.tags.get("tftexp.trial"): run for run in self._search(sweep_id)}
        if not self._runs or (None not in self._runs and not single):
            self._runs[None] = self._create(sweep_name(folder), {}, None)
        self._parent = self._runs.get(None) or next(iter(self._runs.values()))
        self.parent_id: str = self._parent.info.run_id
        self._points_sent: dict[int, int] = {}

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self._client.update_run(self.parent_id, status)
        else:
            self._client.set_terminated(self.parent_id, status)

    def log_sweep(
        self, params: Mapping[str, Any], metrics: Mapping[str, float], tags: Mapping[str, Any], files: Sequence[Path]
    ) -> None:
        known = self._client.get_run(self.parent_id).data.metrics
        now_ms = int(time.time() * 1000)
        points = [(key, 0, value, now_ms) for key, value in metrics.items() if known.get(_key(key)) != value]
        self._log(self._parent, params, points, tags)
        for file in files:
            log = self._client.log_artifacts if file.is_dir() else self._client.log_artifact
            log(self.parent_id, str(file), file.name if file.is_dir() else None)

    def mark_best(self, trials: Sequence[TrialRecord], best: Collection[int]) -> None:
        if self._single:
            return
        for trial in trials:
            self._rename(self._runs.get(str(trial.number)), trial_name(trial, trial.number in best))
        winners = [trial for trial in trials if trial.number in best]
        self._rename(self._parent, sweep_name(self._folder, winners[0] if len(winners) == 1 else None))

    def running(self) -> set[str]:
        """The ids of the sweep's run, and of the trials that are under way."""
        active = (run for run in self._runs.values() if run.data.tags.get("optuna.state") == "RUNNING")
        return {self.parent_id, *(run.info.run_id for run in active)}

    def log_trial(self, trial: TrialRecord, searched: Sequence[str], started_ms: int | None) -> None:
        from mlflow.entities import RunTag

        run = self._run_of(trial, started_ms)
        status = _STATUS[trial.state]
        if run.info.lifecycle_stage != "active" or (run.data.tags.get("optuna.state") == trial.state != "RUNNING"):
            return
        config_file = trial.dir / "config.yaml"
        points = read_points(trial.dir)
        first, params = trial.number not in self._points_sent, to_builtin(trial.params)
        if first:
            config = yaml.safe_load(config_file.read_text(encoding="utf-8")) if config_file.exists() else {}
            # A conditional parameter that was not drawn has a value in the config, but plays no part.
            unused = set(searched) - set(params)
            params = {key: value for key, value in flatten(config).items() if key not in unused} | params
        if run.data.tags.get("optuna.state") != "RUNNING":
            self._client.update_run(run.info.run_id, "RUNNING")
        new = points[self._points_sent.get(trial.number, 0) :]
        new += closing_points(trial, points)
        if trial.values:
            names = ["value"] if len(trial.values) == 1 else [f"value_{i}" for i in range(len(trial.values))]
            new += [(name, 0, value, run.info.start_time) for name, value in zip(names, trial.values, strict=True)]
        tags = {"tftexp.trial": trial.number, "optuna.state": "RUNNING", **flatten(to_builtin(trial.attrs))}
        self._log(run, params, new, tags)
        if first and config_file.exists():
            self._client.log_artifact(run.info.run_id, str(config_file))
        self._points_sent[trial.number] = len(points)
        if status != "RUNNING":
            # The table shows the time between start and end, so that of a resumed trial leaves out the pause.
            end_ms = None if self._single else run.info.start_time + round(1000 * trial.seconds)
            self._client.set_terminated(run.info.run_id, status, end_ms)
            self._rename(None if self._single else run, trial_name(trial))
            # Last, since it marks the run as complete.
            self._client.log_batch(run.info.run_id, tags=[RunTag("optuna.state", trial.state)])
            run.data.tags["optuna.state"] = trial.state

    def _run_of(self, trial: TrialRecord, started_ms: int | None) -> Run:
        number = str(trial.number)
        if self._single:
            return self._parent
        if number not in self._runs:
            tags = {"tftexp.trial": number, "mlflow.parentRunId": self.parent_id}
            self._runs[number] = self._create(f"#{number}", tags, started_ms)
        return self._runs[number]

    def _create(self, name: str, tags: Mapping[str, str], started_ms: int | None) -> Run:
        from mlflow import entities

        run = self._client.create_run(self._experiment_id, started_ms, {**self._tags, **tags}, name)
        if data := self._dataset:
            source, profile = json.dumps({"uri": data.source}), json.dumps(data.profile)
            dataset = entities.Dataset(_text(data.name, 500), data.digest, "local", source, profile=profile)
            use = entities.InputTag("mlflow.data.context", "training")
            self._client.log_inputs(run.info.run_id, [entities.DatasetInput(dataset, [use])])
        return run

    def _rename(self, run: Run | None, name: str) -> None:
        """A name from the user, or from version 0.1.0, stays."""
        if run is None or run.info.lifecycle_stage != "active":
            return
        if (current := run.data.tags.get("mlflow.runName", "")) != name and is_generated(current, self._folder):
            self._client.update_run(run.info.run_id, name=name)
            run.data.tags["mlflow.runName"] = name

    def _log(self, run: Run, params: Mapping[str, Any], points: Sequence[Any], tags: Mapping[str, Any]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        # A parameter cannot be changed, and a resume may bring another `ddp.nproc`: the first value stays.
        texts = {_key(key): _text(value, 6000) for key, value in params.items() if _key(key) not in run.data.params}
        self._client.log_batch(
            run.info.run_id,
            metrics=[Metric(_key(key), value, time_ms, step) for key, step, value, time_ms in points],
            params=[Param(key, text) for key, text in texts.items()],
            tags=[RunTag(_key(key), _text(value, 5000)) for key, value in tags.items()],
        )
        run.data.params.update(texts)
        run.data.tags.update({key: value for key, value in tags.items() if key == "optuna.state"})

    def _search(self, sweep_id: str) -> list[Run]:
        from mlflow.entities import ViewType

        query, token, runs = f"tags.`tftexp.sweep` = '{re.sub(r'[^0-9a-f]', '', sweep_id)}'", None, []
        while True:
            page = self._client.search_runs([self._experiment_id], query, ViewType.ALL, page_token=token)
            runs += list(page)
            if not (token := page.token):
                break
        # Under a deleted parent run, start afresh; a deleted trial run stays deleted.
        parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
        parent = next((run.info.run_id for run in parents if run.info.lifecycle_stage == "active"), None)
        return [run for run in runs if parent in (run.info.run_id, run.data.tags.get("mlflow.parentRunId", ""))]


def _key(name: str) -> str:
    """MLflow allows few characters in a key, and only one that is also a tidy relative path."""
    if len(name) > _LONGEST_KEY:  # The digest keeps two keys apart that begin alike.
        name = f"{name[: _LONGEST_KEY - 13]}-cut-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    parts = [part for part in re.sub(r"[^\w .\-/]", "_", name).split("/") if part.strip(".")]
    return "/".join(parts).lstrip(".") or "_"


def _text(value: Any, limit: int) -> str:
    return shortened(str(value), limit)
