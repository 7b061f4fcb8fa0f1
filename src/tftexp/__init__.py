"""Tune any PyTorch task on all devices, and forecast with a tuned Temporal Fusion Transformer.

The runner knows nothing of time series:

    api, app, plugins   the ways in: Python, `train.py`, and any Hydra app
    sweep               the driver: search, study, MLflow, progress
    launch              the fork server and torch elastic agents that start ranks
    ipc                 what these processes send each other
    rank                what a task sees: its trial, process group and helpers

The forecaster is its first user:

    ingest, data        from a table to a panel of arrays, and its splits
    features            scalers, window statistics and batches
    models              the model interface, the families, and their training
    evaluate            forecasts, scores and calibration
    pipeline            the task behind `train.py` and `fit`: trials, selection, the backtest, updates
    report, serving     report.html, and the saved model
    compat              the drop-in for pytorch-forecasting's tuner
    doctor              checks and timings of a machine

The names in `__all__` are public. Every module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tftexp.api import run, tune
    from tftexp.compat.optimize import optimize_hyperparameters
    from tftexp.errors import InputError, SweepError
    from tftexp.features.windows import Batch
    from tftexp.models.network import Network, NetworkSpec
    from tftexp.pipeline.fit import fit
    from tftexp.pipeline.result import FitResult
    from tftexp.rank.lightning.portable import Trainer
    from tftexp.rank.lightning.pruning import PruningCallback
    from tftexp.rank.trial import Trial, current_trial
    from tftexp.serving.forecaster import Forecaster
    from tftexp.task import Sweep, Task, TrialRecord

__version__ = "0.3.0.dev0"

__all__ = [
    "Batch",
    "FitResult",
    "Forecaster",
    "InputError",
    "Network",
    "NetworkSpec",
    "PruningCallback",
    "Sweep",
    "SweepError",
    "Task",
    "Trainer",
    "Trial",
    "TrialRecord",
    "current_trial",
    "fit",
    "optimize_hyperparameters",
    "run",
    "tune",
]

_HOMES = {
    "Batch": "features.windows",
    "FitResult": "pipeline.result",
    "Forecaster": "serving.forecaster",
    "InputError": "errors",
    "Network": "models.network",
    "NetworkSpec": "models.network",
    "PruningCallback": "rank.lightning.pruning",
    "Sweep": "task",
    "SweepError": "errors",
    "Task": "task",
    "Trainer": "rank.lightning.portable",
    "Trial": "rank.trial",
    "TrialRecord": "task",
    "current_trial": "rank.trial",
    "fit": "pipeline.fit",
    "optimize_hyperparameters": "compat.optimize",
    "run": "api",
    "tune": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tftexp' has no attribute {name!r}")
    return getattr(import_module(f"tftexp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
