"""Saved models in an MLflow store: log one, register it, fetch it again, and add to its record.

Only `MlflowClient` and `save_model` are used. MLflow's `log_model` would change process-wide state that the tracker's
thread relies on. It would also run the model, and so import torch in the driver.
"""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModelInput, LoggedModelOutput, Metric
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository

from tftexp.environment import temporary_environment
from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.serving.bundle import Bundle, SavedModel
from tftexp.forecast.serving.mlflow_model import DATA, LOADER, save_model, signature
from tftexp.redaction import redact_data
from tftexp.text import shortened

CHAMPION = "champion"
_DIGEST = "tftexp.digest"
_VERSIONS = "mlflow.modelVersions"
"""The tag by which MLflow's UI links a logged model to its registered versions."""
_LEAST_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": 3, "MLFLOW_HTTP_REQUEST_TIMEOUT": 120}


class ModelStore:
    def __init__(self, tracking_uri: str) -> None:
        self._uri, self._client = tracking_uri, MlflowClient(tracking_uri)

    def log(
        self, run_id: str, name: str, folder: Path, digest: str, panel: Panel, searched: Mapping[str, Any], prefix: str
    ) -> str:
        """Log a model as an output of the run, and return its id. The run's metrics with `prefix` are its scores."""
        client, schema, run = self._client, panel.schema, self._client.get_run(run_id)
        params = {"data.target": schema.target, "data.horizon": schema.horizon, "data.freq": schema.freq, **searched}
        texts = {re.sub(r"[^\w.\-]", "_", key): shortened(str(text), 500) for key, text in redact_data(params).items()}
        logged = client.create_logged_model(
            run.info.experiment_id, re.sub(r"[^\w \-]", "_", name), run_id, {_DIGEST: digest}, texts
        )
        # Given to `save_model` itself, a signature brings a warning that asks for some of the user's rows.
        model = Model(
            logged.artifact_location, run_id, signature=signature(panel, Bundle.read(folder)), model_id=logged.model_id
        )
        with tempfile.TemporaryDirectory() as scratch, self._transferring():
            save_model(folder, model, Path(scratch, "model"))
            client.log_model_artifacts(logged.model_id, str(Path(scratch, "model")))
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
        # The run has these points already. With the same times, they are linked to the model and not repeated.
        keys = [key for key in run.data.metrics if key.startswith(prefix)]
        points = [max(client.get_metric_history(run_id, key), key=lambda point: point.timestamp) for key in keys]
        inputs = run.inputs.dataset_inputs if run.inputs else []
        tables = [(used.dataset.name, used.dataset.digest) for used in inputs]
        owner = (logged.model_id, *(tables[0] if tables else ()))
        client.log_batch(run_id, [Metric(each.key, each.value, each.timestamp, each.step, *owner) for each in points])
        return str(logged.model_id)

    def link(self, run_id: str, model: SavedModel, digest: str) -> None:
        """Make the model an input of the run. For a folder, that is its copy in the experiment, if there is one."""
        experiment = self._client.get_run(run_id).info.experiment_id
        copies = self._client.search_logged_models([experiment], f"tags.`{_DIGEST}` = '{digest}'", max_results=1)
        if model_id := model.model_id or next((copy.model_id for copy in copies), None):
            self._client.log_inputs(run_id, models=[LoggedModelInput(model_id)])

    def register(self, run_id: str, model_id: str, name: str) -> str:
        """Add a logged model to the registry as the next version of `name`, and return that version."""
        client = self._client
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
                raise
        tags = client.get_logged_model(model_id).tags
        with self._transferring():  # Only a models:/ source links the version to the model.
            source, digest = f"models:/{model_id}", {_DIGEST: tags.get(_DIGEST, "")}
            number = client.create_model_version(name, source, run_id, digest, model_id=model_id).version
        versions = json.loads(tags.get(_VERSIONS, "[]"))
        client.set_logged_model_tags(model_id, {_VERSIONS: json.dumps([*versions, {"name": name, "version": number}])})
        return str(number)

    def promote(self, name: str, version: str, beaten: Collection[str] = ()) -> str:
        """Give a version the alias, if it is free or its holder has one of the `beaten` URIs and digests. Say which."""
        if number := self._client.get_registered_model(name).aliases.get(CHAMPION):
            holder = self._client.get_model_version(name, number)
            if not {f"models:/{name}/{number}", holder.source, holder.tags.get(_DIGEST)} & set(beaten):
                return f"models:/{name}/{version} has not been compared with version {number}, which stays {CHAMPION}."
        self._client.set_registered_model_alias(name, CHAMPION, version)
        return f"models:/{name}/{version} is now models:/{name}@{CHAMPION}."

    def fetch(self, uri: str, folder: Path, trust_code: bool) -> SavedModel:
        """Download a model's data. Today's tftexp reads it, and only with `trust_code` do its own modules come too."""
        with self._transferring():
            files = ModelsArtifactRepository(uri)  # It reads an alias once, so all files are of one version.
            model = Model.load(files.download_artifacts("MLmodel", str(folder)))
            if model.flavors.get("python_function", {}).get("loader_module") != LOADER:
                raise InputError("It is a model of another program.")
            files.download_artifacts(f"data/{DATA}", str(folder))
            if trust_code:
                for module in {file.path for file in files.list_artifacts("code")} - {"code/tftexp"}:
                    files.download_artifacts(module, str(folder))
                sys.path.insert(0, str(folder / "code"))
        name = f"models:/{files.model_name}/{files.model_version}" if files.model_name else uri
        return SavedModel(folder / "data" / DATA, name, model.model_id)

    def record(self, model_id: str, scores: Mapping[str, float | None], step: int) -> None:
        """Add how a model's forecast turned out to its metrics, and so to those of the run that made it."""
        run_id, now_ms = str(self._client.get_logged_model(model_id).source_run_id), int(time.time() * 1000)
        metrics = {f"actual.{name}": value for name, value in scores.items() if value is not None}
        self._client.log_batch(run_id, [Metric(key, value, now_ms, step, model_id) for key, value in metrics.items()])

    def _transferring(self) -> AbstractContextManager[None]:
        """MLflow looks a models:/ URI up in the default store. And files need more patience than the tracker has."""
        patience = {name: str(max(least, int(os.environ.get(name, 0)))) for name, least in _LEAST_PATIENCE.items()}
        return temporary_environment({"MLFLOW_TRACKING_URI": self._uri, **patience})
