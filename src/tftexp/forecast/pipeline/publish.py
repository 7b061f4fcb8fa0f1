"""Attach the results to the sweep's MLflow run, once: a resume with nothing new logs nothing again."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tftexp.files import read_json, write_json
from tftexp.forecast.pipeline.cache import FinishCache
from tftexp.forecast.pipeline.config import FinishConfig
from tftexp.forecast.pipeline.stored import digest
from tftexp.forecast.serving.bundle import bundle_parts
from tftexp.redaction import redact

VERSION = 1


def publish(
    cache: FinishCache, settings: FinishConfig, best: Path, metrics: Mapping[str, float], files: Sequence[Path]
) -> dict[str, str]:
    """Return the model's URIs under `mlflow` and `registered`, as far as it has them."""
    run = cache.sweep.mlflow_run
    record = cache.dir / "published.json"
    done: dict[str, Any] = read_json(record, version=VERSION) if record.exists() else {}

    def remember(key: str, value: Any) -> None:
        done[key] = value
        write_json(record, done, version=VERSION)

    run_id = run[1] if run else ""
    results = digest(run_id, json.dumps(metrics), *files)
    if done.get("results") != results:
        cache.sweep.log(metrics, {file: "/".join(file.relative_to(cache.sweep.dir).parts[:-1]) for file in files})
        # Asking for the run again waits for the upload, so what a lost server missed is sent by a resume.
        if run := cache.sweep.mlflow_run:
            remember("results", results)
    if not settings.log_model:
        return {}
    if run is None:
        cache.sweep.warn("The model was not logged, as MLflow is off or out of reach. A resume logs it.")
        return {}

    uris = {}
    try:
        if (model := f"model {digest(run_id, *bundle_parts(best))}") not in done:
            from tftexp.forecast.serving.mlflow_model import log_model

            remember(model, log_model(*run, best, cache.panel, cache.best[0].params, metrics))
        uris["mlflow"] = f"models:/{done[model]}"
        if settings.register:
            if (version := f"{model} as {settings.register}") not in done:
                from tftexp.forecast.serving.mlflow_model import register_model

                remember(version, register_model(*run, done[model], settings.register))
            uris["registered"] = f"models:/{settings.register}/{done[version]}"
    # Stores and artifact repositories each raise their own errors, and none is worth a finished sweep.
    except Exception as error:
        cause = redact(str(error)).partition("\n")[0][:200]
        cache.sweep.warn(f"MLflow did not take the model ({cause}). best/ has it, and a resume tries again.")
    return uris
