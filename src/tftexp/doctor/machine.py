"""The checks that need no rank: the GPU driver, shared memory and the stores."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import sqlalchemy

from tftexp.errors import InputError
from tftexp.redaction import redact
from tftexp.runner.ipc.messages import Gpus
from tftexp.runner.sweep.storage import open_storage, sqlite_uri
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.tracking.store import check_experiment, check_store, tracker_settings, tracking_uri

_ENOUGH_SHARED_BYTES = 1 << 30
Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    text: str
    """What was found. Unless the status is ok, it ends with the fix."""

    def __str__(self) -> str:
        return f"{'FAILED' if self.status == 'failed' else self.status:8} {self.name:14} {self.text}"


def check_driver(gpus: Sequence[Gpus]) -> Check:
    if warnings := [node.warning for node in gpus if node.warning]:
        return Check("driver", "warning", warnings[0])
    if errors := [node.error for node in gpus if node.error]:
        return Check("driver", "failed", errors[0])
    works = any(node.count for node in gpus)
    return Check("driver", "ok", f"torch {version('torch')} {'starts CUDA' if works else 'has no GPU to use'}")


def check_shared_memory(folder: Path = Path("/dev/shm")) -> Check:
    if not folder.is_dir():
        return Check("shared memory", "ok", f"this system has no {folder}")
    free = shutil.disk_usage(folder).free
    if free >= _ENOUGH_SHARED_BYTES:
        return Check("shared memory", "ok", f"{free / 1e9:.0f} GB free in {folder}")
    fix = "Give Docker --shm-size=8g or --ipc=host, or mount an emptyDir with medium Memory there in Kubernetes."
    return Check("shared memory", "warning", f"{free / 1e6:.0f} MB in {folder} is little for NCCL and workers. {fix}")


def check_study(storage: str | None, folder: Path) -> Check:
    uri = storage or sqlite_uri(folder / "study.db")
    try:
        with open_storage(uri, "tftexp doctor") as opened:
            opened.get_all_studies()
    except (InputError, OSError, sqlalchemy.exc.SQLAlchemyError) as error:
        return Check("study", "failed", redact(str(error).splitlines()[0]))
    return Check("study", "ok", f"{redact(uri)} opens and locks")


def check_mlflow(config: MLflowConfig, folder: Path) -> Check:
    """It only reads. A SQLite store that is yet to be made is tried in `folder` instead."""
    if not config.enabled:
        return Check("MLflow", "ok", "turned off")
    uri = tried = tracking_uri(config)
    if uri.startswith("sqlite:///") and not Path(uri.removeprefix("sqlite:///")).exists():
        tried = sqlite_uri(folder / "mlflow.db")
    try:
        check_experiment(config, uri)
        if tried.startswith("sqlite"):
            check_store(tried)
        with tracker_settings():
            from mlflow import MlflowClient

            experiment = MlflowClient(tried).get_experiment_by_name(config.experiment)
    except InputError as error:
        return Check("MLflow", "failed", str(error))
    except Exception as error:  # Each kind of store has errors of its own.
        fix = "Start the server, correct mlflow.tracking_uri, or set mlflow.enabled=false."
        cause = redact(" ".join(str(error).split())[:200])
        return Check("MLflow", "failed", f"Cannot use {redact(uri)}: {cause.rstrip('.')}. {fix}")
    if experiment is not None and experiment.lifecycle_stage == "deleted":
        return Check("MLflow", "failed", f"'{config.experiment}' was deleted. Restore it, or set mlflow.experiment.")
    return Check("MLflow", "ok", f"{redact(uri)} {'answers' if tried == uri else 'will be made by the first sweep'}")
