"""Find and open the MLflow store and its experiment."""

from __future__ import annotations

import logging
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tftexp.environment import temporary_environment
from tftexp.errors import InputError, brief
from tftexp.redaction import redact
from tftexp.runner.launch.preload import collector_paused
from tftexp.runner.sweep.storage import check_database, create_sqlite, sqlite_uri
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.tracking.relocation import ARTIFACTS, follow_move

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"
_KIND = "custom_model_development"
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
}
# The tracker retries by itself, without holding anything up; MLflow's own retries would take minutes.
_IMPATIENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_SHARED_DATABASES = ("postgresql", "mysql", "mssql")


@contextmanager
def tracker_settings() -> Iterator[None]:
    """MLflow's settings for the length of a sweep. Afterwards the user's own calls behave as before."""
    for name, value in _DEFAULTS.items():  # MLflow's first import reads these.
        os.environ.setdefault(name, value)
    with collector_paused():
        import_module("mlflow")
    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with temporary_environment({name: value for name, value in _IMPATIENT.items() if name not in os.environ}):
            yield
    finally:
        logger.setLevel(level)


def tracking_uri(config: MLflowConfig) -> str:
    """The URI with any local path made absolute. A plain path is a SQLite file, or the folder of one."""
    uri = config.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlflow.db"
    if uri.startswith(_SQLITE):
        return sqlite_uri(Path(uri.removeprefix(_SQLITE)).absolute())
    if ":" in uri or uri.startswith("databricks"):
        return uri
    path = Path(uri).expanduser().absolute()
    return sqlite_uri(path if path.suffix and not path.is_dir() else path / "mlflow.db")


def is_server(uri: str) -> bool:
    """Anything but a database or a folder: MLflow's own server, Databricks, or a plugin such as Azure ML's."""
    return not uri.startswith(("sqlite", "file:", *_SHARED_DATABASES))


def artifact_location(config: MLflowConfig, uri: str) -> str | None:
    """For a new experiment. None leaves the choice to the store."""
    if given := config.artifact_location:
        return given if ":" in given else Path(given).expanduser().absolute().as_uri()
    if uri.startswith(_SQLITE):
        return Path(uri.removeprefix(_SQLITE)).with_name(ARTIFACTS).as_uri()
    return (Path.cwd() / ARTIFACTS).as_uri() if uri.startswith(_SHARED_DATABASES) else None


def check_store(uri: str, *, may_be_empty: bool = True) -> None:
    if uri.startswith(("sqlite", *_SHARED_DATABASES)):
        check_database(uri, "latest_metrics", "an MLflow store", may_be_empty=may_be_empty)


def is_missing(uri: str) -> bool:
    return uri.startswith(_SQLITE) and not Path(uri.removeprefix(_SQLITE)).is_file()


def _follow_store(uri: str, notify: Callable[[str], None]) -> None:
    if uri.startswith(_SQLITE) and (notice := follow_move(Path(uri.removeprefix(_SQLITE)))):
        notify(notice)


@contextmanager
def existing_store(uri: str, purpose: str) -> Iterator[MlflowClient]:
    """For a command that makes no store. Any error in the block becomes one message that names the store."""
    fix = "Run this where you ran the sweep, or set MLFLOW_TRACKING_URI."
    if is_missing(uri):
        raise InputError(f"There is no MLflow store at {uri}. {fix}")
    with tracker_settings():
        from mlflow import MlflowClient

        try:
            check_store(uri, may_be_empty=False)
            with suppress(sqlite3.OperationalError):  # A store that is read-only can still be read.
                _follow_store(uri, lambda notice: print(notice, file=sys.stderr))
            (client := MlflowClient(uri)).search_experiments(max_results=1)
            yield client
        except Exception as error:  # Each kind of store has errors of its own.
            cause = error if isinstance(error, InputError) else brief(error)
            raise InputError(f"Cannot {purpose} in the MLflow store {redact(uri)}: {cause}") from error


def check_experiment(config: MLflowConfig, uri: str) -> None:
    if uri.startswith("databricks") and not config.experiment.startswith("/"):
        raise InputError(
            f"Databricks names an experiment by its workspace path, and '{config.experiment}' is none. "
            f"Set mlflow.experiment=/Shared/{config.experiment}, or a path under /Users."
        )


@collector_paused()
def open_experiment(config: MLflowConfig, uri: str, notify: Callable[[str], None]) -> tuple[MlflowClient, str]:
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    name = config.experiment
    if uri.startswith(_SQLITE):
        database = Path(uri.removeprefix(_SQLITE))
        create_sqlite(database, lambda new: MlflowClient(new).search_experiments(max_results=1))
        check_store(uri)
    client = MlflowClient(uri)
    _follow_store(uri, notify)
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        artifacts = artifact_location(config, uri)
        if uri.startswith(_SHARED_DATABASES) and not config.artifact_location:
            notify(
                f"Warning: the new MLflow experiment '{name}' keeps its files in {artifacts}, which others who use the "
                "database may not reach. For a shared place, give mlflow.artifact_location with a new experiment."
            )
        try:
            # Without the tag, the UI opens the experiment on its pages for language models, which show no runs.
            return client, client.create_experiment(name, artifacts, {"mlflow.experimentKind": _KIND})
        except MlflowException:
            if (experiment := client.get_experiment_by_name(name)) is None:  # Or else a rival sweep was faster.
                raise
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The MLflow experiment '{name}' was deleted and still holds its name. Choose another mlflow.experiment, "
            f"or run: mlflow experiments restore -x {experiment.experiment_id}"
        )
    return client, experiment.experiment_id
