"""The MODEL of a command: a folder, or a models:/ URI in the MLflow store."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tftexp.forecast.serving.bundle import SavedModel
from tftexp.runner.sweep.tracking.config import MLflowConfig

if TYPE_CHECKING:
    from tftexp.forecast.serving.model_store import ModelStore


@contextmanager
def opened(model: str, trust_code: bool = False, config: MLflowConfig | None = None) -> Iterator[SavedModel]:
    if not model.startswith("models:/"):
        yield SavedModel(Path(model), str(Path(model).absolute()))
        return
    with tempfile.TemporaryDirectory() as scratch:
        with model_store(f"read {model}", config) as store:
            fetched = store.fetch(model, Path(scratch), trust_code)
        yield fetched


@contextmanager
def model_store(purpose: str, config: MLflowConfig | None = None) -> Iterator["ModelStore"]:
    from tftexp.runner.sweep.tracking.store import existing_store, tracking_uri

    with existing_store(uri := tracking_uri(config or MLflowConfig()), purpose):
        from tftexp.forecast.serving.model_store import ModelStore  # Only now, with MLflow's telemetry off.

        yield ModelStore(uri)
