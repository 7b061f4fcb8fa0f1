"""Put the results of a sweep or an update into MLflow. A resume with nothing new logs nothing again."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tftexp.errors import brief
from tftexp.files import read_json, write_json
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.pipeline.cache import FinishCache
from tftexp.forecast.pipeline.config import FinishConfig
from tftexp.forecast.pipeline.stored import digest
from tftexp.forecast.serving.bundle import SavedModel, bundle_parts

VERSION = 1


def publish(
    cache: FinishCache, settings: FinishConfig, best: Path, metrics: Mapping[str, float], files: Sequence[Path]
) -> dict[str, str]:
    """Return the model's URIs under `mlflow` and `registered`, as far as it has them."""
    sweep, run = cache.sweep, cache.sweep.mlflow_run
    record = cache.dir / "published.json"
    done: dict[str, Any] = read_json(record, version=VERSION) if record.exists() else {}

    def remember(key: str, value: Any) -> None:
        done[key] = value
        write_json(record, done, version=VERSION)

    run_id = run[1] if run else ""
    results = digest(run_id, json.dumps(metrics), *files)
    if done.get("results") != results:
        sweep.log(metrics, {file: "/".join(file.relative_to(sweep.dir).parts[:-1]) for file in files})
        # Asking for the run again waits for the upload, so what a lost server missed is sent by a resume.
        if run := sweep.mlflow_run:
            remember("results", results)
    if not settings.log_model:
        return {}
    if run is None:
        sweep.warn("The model was not logged, as MLflow is off or out of reach. A resume logs it.")
        return {}

    from tftexp.forecast.serving.model_store import ModelStore

    uris, parts = {}, bundle_parts(best)
    try:
        store = ModelStore(run[0])
        if (model := f"model {digest(run_id, *parts)}") not in done:
            searched = cache.best[0].params
            remember(model, store.log(run_id, sweep.dir.name, best, digest(*parts), cache.panel, searched, "test."))
        uris["mlflow"] = f"models:/{done[model]}"
        if name := settings.register:
            if (version := f"{model} as {name}") not in done:
                remember(version, store.register(run_id, done[model], name))
                sweep.say(store.promote(name, done[version]))
            uris["registered"] = f"models:/{name}/{done[version]}"
    # Stores and artifact repositories each raise their own errors, and none is worth a finished sweep.
    except Exception as error:
        sweep.warn(f"MLflow did not take the model, which is in best/. {explained(error)}")
    return uris


def publish_update(
    run: tuple[str, str], source: SavedModel, folder: Path, panel: Panel, name: str | None, is_no_worse: bool
) -> tuple[dict[str, str], str]:
    """Return the model's URIs, as `publish` does, and a sentence about them."""
    from tftexp.forecast.serving.model_store import CHAMPION, ModelStore

    store, run_id = ModelStore(run[0]), run[1]
    store.link(run_id, source, source_digest := digest(*bundle_parts(source.folder)))
    params = {"updated_from": source.name}
    model_id = store.log(
        run_id, folder.absolute().name, folder, digest(*bundle_parts(folder)), panel, params, "updated."
    )
    uris = {"mlflow": f"models:/{model_id}"}
    if name is None:
        return uris, f"MLflow model: {uris['mlflow']}"
    version = store.register(run_id, model_id, name)
    uris["registered"] = f"models:/{name}/{version}"
    if is_no_worse:
        return uris, store.promote(name, version, beaten=[source.name, source_digest])
    return uris, f"{uris['registered']} does not become the {CHAMPION}, since it did worse than the model in service."


def explained(error: Exception) -> str:
    if getattr(error, "error_code", None) == "ENDPOINT_NOT_FOUND":
        return "A server older than MLflow 3 cannot store it. Upgrade the server, and then run the command again."
    return f"The same command tries again. The cause: {brief(error)}"
