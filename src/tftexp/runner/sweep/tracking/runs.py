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

from tftexp.redaction import redact
from tftexp.runner.sweep.snapshot import flatten, read_config, to_builtin, to_yaml
from tftexp.runner.sweep.tracking.display import description, looks_generated, shown_points, sweep_name, trial_name
from tftexp.runner.sweep.tracking.metrics_file import OBJECTIVE, read_points
from tftexp.runner.sweep.tracking.provenance import Dataset, source_tags
from tftexp.runner.task import TrialRecord
from tftexp.text import shortened

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

FORMAT_VERSION = 1
_LONGEST_KEY = 250
NAME, DESCRIPTION = "mlflow.runName", "mlflow.note.content"
_SCORE = "tftexp.score"
"""The tag that says which metric the sweep's name shows."""
_LOG_LETTERS = 1_000_000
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
        direction: str,
        shared: bool,
    ) -> None:
        import mlflow

        self._client, self._experiment_id, self._dataset = client, experiment_id, dataset
        self._single, self._folder, self._direction, self._shared = single, folder, direction, shared
        self._tags = {
            "tftexp.sweep": sweep_id,
            "tftexp.format_version": str(FORMAT_VERSION),
            "version.python": platform.python_version(),
            "version.mlflow": mlflow.__version__,  # Its distribution may be mlflow-skinny.
            **{f"version.{package}": version(package) for package in _PACKAGES},
            **source_tags(),
        }
        # Runs are found by their tags, so one whose creation was never acknowledged is not made twice.
        self._runs = self._one_for_each_trial(self._search(sweep_id))
        if not self._runs or (None not in self._runs and not single):
            self._runs[None] = self._create(sweep_name(folder), {}, None)
        self._parent = self._runs.get(None) or next(iter(self._runs.values()))
        self.parent_id: str = self._parent.info.run_id
        self._points_sent: dict[int, int] = {}
        self._configs_sent: dict[int, dict[str, Any]] = {}
        self._labels: dict[tuple[str, str], str] = {}

    def set_status(self, status: str) -> None:
        if status == "RUNNING":
            self._reopen(self._parent)
        else:
            self._client.set_terminated(self.parent_id, status)

    def log_sweep(
        self,
        params: Mapping[str, Any],
        metrics: Mapping[str, float],
        tags: Mapping[str, Any],
        files: Mapping[Path, str],
    ) -> None:
        """`files` has the run's subfolder for each."""
        known = self._client.get_run(self.parent_id).data.metrics
        now_ms = int(time.time() * 1000)
        points = [(key, 0, value, now_ms) for key, value in metrics.items() if known.get(_key(key)) != value]
        self._log(self._parent, params, points, {key: value for key, value in tags.items() if key != DESCRIPTION})
        if test := next((key for key in metrics if key.startswith("test")), None):
            self._log(self._parent, {}, (), {_SCORE: test})
            self._label(self._parent, NAME, sweep_name(self._folder, score=(test, metrics[test])))
        if DESCRIPTION in tags:
            self._label(self._parent, DESCRIPTION, tags[DESCRIPTION])
        for file, place in files.items():
            if file.is_dir():
                self._client.log_artifacts(self.parent_id, str(file), file.name)
            else:
                self._client.log_artifact(self.parent_id, str(file), place or None)

    def mark_best(self, trials: Sequence[TrialRecord], best: Collection[int]) -> None:
        if self._single:
            return
        for trial in trials:
            self._label(self._runs.get(str(trial.number)), NAME, trial_name(trial, trial.number in best))
        winners = [trial for trial in trials if trial.number in best]
        if _SCORE not in self._parent.data.tags:
            self._label(self._parent, NAME, sweep_name(self._folder, winners[0] if len(winners) == 1 else None))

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
        tree = read_config(trial.dir)  # Read once, since the folder may be renamed when its trial ends.
        config = flatten(tree)
        params = to_builtin(trial.params)
        # A conditional parameter that was not drawn has a value in the config, but plays no part.
        params = {key: value for key, value in config.items() if key not in searched} | params
        points = shown_points(read_points(trial.dir), self._direction)
        new = points[self._points_sent.get(trial.number, 0) :]
        if trial.number not in self._points_sent and OBJECTIVE in run.data.metrics:
            sent = {(one.step, one.timestamp) for one in self._client.get_metric_history(run.info.run_id, OBJECTIVE)}
            new = [point for point in new if point[0] != OBJECTIVE or point[1::2] not in sent]
        if run.data.tags.get("optuna.state") != "RUNNING":
            self._reopen(run)
            self._label(None if self._single else run, NAME, f"#{trial.number}")
            if run.data.tags.get("optuna.state") == "FAIL":
                self._label(run, DESCRIPTION, "")
        if trial.values:
            names = ["value"] if len(trial.values) == 1 else [f"value_{i}" for i in range(len(trial.values))]
            new += [(name, 0, value, run.info.start_time) for name, value in zip(names, trial.values, strict=True)]
        tags = {"tftexp.trial": trial.number, "optuna.state": "RUNNING", **flatten(to_builtin(trial.attrs))}
        self._log(run, params, new, tags)
        if config and self._configs_sent.get(trial.number) != config:
            self._client.log_text(run.info.run_id, to_yaml(tree), "config.yaml")
            self._configs_sent[trial.number] = config
        self._points_sent[trial.number] = len(points)
        if status == "FAILED":
            self._explain_failure(run, trial)
        if status != "RUNNING":
            # The table shows the time between start and end, so that of a resumed trial leaves out the pause.
            end_ms = None if self._single else run.info.start_time + round(1000 * trial.seconds)
            self._client.set_terminated(run.info.run_id, status, end_ms)
            self._configs_sent.pop(trial.number, None)
            self._label(None if self._single else run, NAME, trial_name(trial))
            # Last, since it marks the run as complete.
            self._client.log_batch(run.info.run_id, tags=[RunTag("optuna.state", trial.state)])
            run.data.tags["optuna.state"] = trial.state

    def _explain_failure(self, run: Run, trial: TrialRecord) -> None:
        self._label(run, DESCRIPTION, description([redact(str(trial.attrs.get("failure", "")))]))
        for log in trial.dir.glob("logs/rank*.log"):
            text = redact(log.read_text("utf-8", "replace"))
            self._client.log_text(run.info.run_id, text[-_LOG_LETTERS:], f"logs/{log.name}")

    def _run_of(self, trial: TrialRecord, started_ms: int | None) -> Run:
        number = str(trial.number)
        if self._single:
            return self._parent
        is_open = number not in self._runs or self._runs[number].info.status in ("RUNNING", "KILLED")
        if self._shared and is_open and trial.number not in self._points_sent:
            # Another driver may have begun the trial.
            query = f"tags.`mlflow.parentRunId` = '{self.parent_id}' and tags.`tftexp.trial` = '{number}'"
            self._runs |= self._one_for_each_trial(self._client.search_runs([self._experiment_id], query))
        if number not in self._runs:
            tags = {"tftexp.trial": number, "mlflow.parentRunId": self.parent_id}
            self._runs[number] = self._create(f"#{number}", tags, started_ms)
        return self._runs[number]

    def _one_for_each_trial(self, runs: Sequence[Run]) -> dict[str | None, Run]:
        """A driver that was suspended may have made a second run for a trial that another had taken over."""
        kept: dict[str | None, Run] = {}
        for run in sorted(
            runs, key=lambda run: (run.info.lifecycle_stage, run.info.status == "RUNNING", run.info.run_id)
        ):
            number = run.data.tags.get("tftexp.trial")
            if kept.setdefault(number, run) is not run and self._shared and run.info.lifecycle_stage == "active":
                self._client.delete_run(run.info.run_id)
        return kept

    def _create(self, name: str, tags: Mapping[str, str], started_ms: int | None) -> Run:
        from mlflow import entities

        tags = {**self._tags, **tags, "tftexp.given.runName": _digest(name), "tftexp.given.note": _digest("")}
        run = self._client.create_run(self._experiment_id, started_ms, tags, name)
        if data := self._dataset:
            source, profile = json.dumps({"uri": redact(data.source)}), json.dumps(data.profile)
            dataset = entities.Dataset(_text(data.name, 500), data.digest, "local", source, profile=profile)
            use = entities.InputTag("mlflow.data.context", "training")
            self._client.log_inputs(run.info.run_id, [entities.DatasetInput(dataset, [use])])
        return run

    def _reopen(self, run: Run) -> None:
        """No method of MLflow's client clears an end time, which would freeze the duration. 0 stands for none."""
        from mlflow.entities import RunStatus

        has_ended = self._client.get_run(run.info.run_id).info.end_time
        store = self._client._tracking_client.store
        store.update_run_info(run.info.run_id, RunStatus.RUNNING, 0 if has_ended else None, None)

    def _label(self, run: Run | None, key: str, text: str) -> None:
        """Set a run's name or description, unless someone has typed their own. A second tag marks what is tftexp's."""
        from mlflow.entities import RunTag

        if run is None or run.info.lifecycle_stage != "active":
            return
        run_id, mark, text = run.info.run_id, f"tftexp.given.{key.split('.')[1]}", _text(text, 5000)
        if self._labels.get((run_id, key), run.data.tags.get(key)) != text:
            tags = self._client.get_run(run_id).data.tags  # It may have been changed a moment ago.
            current = tags.get(key, "")
            if tags[mark] == _digest(current) if mark in tags else looks_generated(current, self._folder):
                self._client.log_batch(run_id, tags=[RunTag(key, text), RunTag(mark, _digest(text))])
            self._labels[run_id, key] = text

    def _log(self, run: Run, params: Mapping[str, Any], points: Sequence[Any], tags: Mapping[str, Any]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        texts = {_key(key): _text(value, 6000) for key, value in params.items()}
        if run.data.params and texts.keys() - run.data.params.keys():  # The task may have logged some itself.
            run.data.params.update(self._client.get_run(run.info.run_id).data.params)
        # A parameter cannot be changed, so the value that a resume gives it goes into a tag.
        changed = {key: text for key, text in texts.items() if run.data.params.get(key, text) != text}
        changed |= {key: text for key, text in texts.items() if f"resumed_with.{key}" in run.data.tags}
        tags = {**tags, **{f"resumed_with.{key}": text for key, text in changed.items()}}
        texts = {key: text for key, text in texts.items() if key not in run.data.params}
        self._client.log_batch(
            run.info.run_id,
            metrics=[Metric(_key(key), value, time_ms, step) for key, step, value, time_ms in points],
            params=[Param(key, text) for key, text in texts.items()],
            tags=[RunTag(_key(key), _text(value, 5000)) for key, value in tags.items()],
        )
        run.data.params.update(texts)
        run.data.tags.update({key: value for key, value in tags.items() if key in ("optuna.state", _SCORE)})

    def _search(self, sweep_id: str) -> list[Run]:
        from mlflow.entities import ViewType

        query, token, runs = sweep_query(sweep_id), None, []
        while True:
            page = self._client.search_runs([self._experiment_id], query, ViewType.ALL, page_token=token)
            runs += list(page)
            if not (token := page.token):
                break
        # Under a deleted parent run, start afresh; a deleted trial run stays deleted.
        parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
        parent = next((run.info.run_id for run in parents if run.info.lifecycle_stage == "active"), None)
        return [run for run in runs if parent in (run.info.run_id, run.data.tags.get("mlflow.parentRunId", ""))]


def sweep_query(sweep_id: str) -> str:
    return f"tags.`tftexp.sweep` = '{re.sub(r'[^0-9a-f]', '', sweep_id)}'"


def _key(name: str) -> str:
    """MLflow allows few characters in a key, and only one that is also a tidy relative path.

    A name that has to change gets its digest, which keeps it apart from all others.
    """
    parts = [part for part in re.sub(r"[^\w .\-/]", "_", name).split("/") if part.strip(".")]
    key = "/".join(parts).lstrip(".")
    if len(name) > _LONGEST_KEY:
        return f"{key[: _LONGEST_KEY - 13]}-cut-{_digest(name)}"
    return name if name and key == name else f"{key[: _LONGEST_KEY - 5]}-{_digest(name)[:4]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _text(value: Any, limit: int) -> str:
    return shortened(redact(str(value)), limit)
