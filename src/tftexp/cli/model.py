"""The MODEL of a command: a folder, or a models:/ URI in the MLflow store."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tftexp.forecast.serving.bundle import SavedModel
from tftexp.runner.sweep.tracking.config import MLflowConfig


@contextmanager
def opened(model: str, trust_code: bool = False, config: MLflowConfig | None = None) -> Iterator[SavedModel]:
    if not model.startswith("models:/"):
        yield SavedModel(Path(model), str(Path(model).absolute()))
        return
    from tftexp.runner.sweep.tracking.store import existing_store, tracking_uri

    with tempfile.TemporaryDirectory() as scratch:
        with existing_store(uri := tracking_uri(config or MLflowConfig()), f"read {model}"):
            from tftexp.forecast.serving.model_store import ModelStore

            fetched = ModelStore(uri).fetch(model, Path(scratch), trust_code)
        yield fetched


def add_to_record(model: SavedModel, scores: Mapping[str, float | None], step: int) -> None:
    from tftexp.runner.sweep.tracking.store import existing_store, tracking_uri

    with existing_store(uri := tracking_uri(MLflowConfig()), f"add to the record of {model.name}"):
        from tftexp.forecast.serving.model_store import ModelStore

        metrics = {f"actual.{name}": value for name, value in scores.items() if value is not None}
        ModelStore(uri).record(str(model.model_id), metrics, step)
