"""The `mlflow` config group, and how any group's values become a checked object."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tftexp.errors import InputError

Group = TypeVar("Group")


@dataclass
class MLflowConfig:
    enabled: bool = True
    """Record the sweep in MLflow."""
    tracking_uri: str | None = None
    """Any MLflow tracking URI. Null is `MLFLOW_TRACKING_URI` if set, or else `mlflow.db` in the working folder."""
    experiment: str = "tftexp"
    """The experiment that holds the runs."""

    def __post_init__(self) -> None:
        if not self.experiment.strip():
            raise InputError("mlflow.experiment is empty. Give the experiment a name.")


def read_group(schema: type[Group], name: str, values: Mapping[Any, Any] | None) -> Group:
    try:
        return cast(Group, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), dict(values or {}))))
    except (OmegaConfBaseException, TypeError) as error:
        keys = ", ".join(field.name for field in fields(cast(Any, schema)))
        raise InputError(f"{name}: {str(error).splitlines()[0]} (its keys are {keys})") from error
