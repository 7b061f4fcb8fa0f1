"""Find and open the MLflow store and its experiment."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from tftexp.errors import InputError
from tftexp.launch.preload import collector_paused
from tftexp.sweep.storage import create_sqlite, sqlite_uri
from tftexp.sweep.tracking.config import MLflowConfig

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"
_KIND = "custom_model_development"
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # The tracker retries by itself, without holding anything up; MLflow's own retries would take minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


def quiet_mlflow() -> None:
    """Call before MLflow's first import, which reads these."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)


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
    return uri.startswith(("http", "databricks"))


@collector_paused()
def open_experiment(uri: str, name: str) -> tuple[MlflowClient, str]:
    quiet_mlflow()
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    home = Path.cwd()
    if uri.startswith(_SQLITE):
        database = Path(uri.removeprefix(_SQLITE))
        create_sqlite(database, lambda new: MlflowClient(new).search_experiments(max_results=1))
        home = database.parent
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        try:
            artifacts = None if is_server(uri) else (home / "mlartifacts").as_uri()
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
