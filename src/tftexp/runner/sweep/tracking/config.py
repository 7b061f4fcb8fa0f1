"""The `mlflow` config group."""

from dataclasses import dataclass

from tftexp.errors import InputError


@dataclass
class MLflowConfig:
    enabled: bool = True
    """Record the sweep in MLflow."""
    tracking_uri: str | None = None
    """Any MLflow tracking URI. Null is `MLFLOW_TRACKING_URI` if set, or else `mlflow.db` in the working folder."""
    experiment: str = "tftexp"
    """The experiment that holds the runs."""
    artifact_location: str | None = None
    """Where a new experiment keeps its files. Null is the server's choice, or `mlartifacts` beside a SQLite store."""
    log_checkpoint: bool = True
    """Add the best trial's checkpoint to the sweep's run, for a task of your own."""

    def __post_init__(self) -> None:
        if not self.experiment.strip():
            raise InputError("mlflow.experiment is empty. Give the experiment a name.")
