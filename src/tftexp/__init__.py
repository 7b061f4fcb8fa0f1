"""Tune any PyTorch task on all devices, and forecast with a tuned Temporal Fusion Transformer.

    app, cli     the commands, which join the two halves
    doctor       checks of a machine
    dropin       the drop-in for pytorch-forecasting's tuner
    forecast     the forecaster
    runner       tunes any task, and knows nothing of time series
    migrations   bring stored data up to today's formats

The names in `__all__` are public. Every module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tftexp.dropin.optimize import optimize_hyperparameters
    from tftexp.errors import InputError, SweepError
    from tftexp.forecast.base import Base
    from tftexp.forecast.features.batches import Batch
    from tftexp.forecast.features.settings import Features
    from tftexp.forecast.models.network import Network, NetworkSpec
    from tftexp.forecast.pipeline.fit import fit
    from tftexp.forecast.pipeline.result import FitResult
    from tftexp.forecast.scaling import Scaler
    from tftexp.forecast.serving.forecaster import Forecaster
    from tftexp.runner.api import run, tune
    from tftexp.runner.rank.lightning.portable import Trainer
    from tftexp.runner.rank.lightning.pruning import PruningCallback
    from tftexp.runner.rank.trial import Trial, current_trial
    from tftexp.runner.task import Sweep, Task, TrialRecord

__version__ = "0.4.0.dev0"

__all__ = [
    "Base",
    "Batch",
    "Features",
    "FitResult",
    "Forecaster",
    "InputError",
    "Network",
    "NetworkSpec",
    "PruningCallback",
    "Scaler",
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
    "Base": "forecast.base",
    "Batch": "forecast.features.batches",
    "Features": "forecast.features.settings",
    "FitResult": "forecast.pipeline.result",
    "Forecaster": "forecast.serving.forecaster",
    "InputError": "errors",
    "Network": "forecast.models.network",
    "NetworkSpec": "forecast.models.network",
    "PruningCallback": "runner.rank.lightning.pruning",
    "Scaler": "forecast.scaling",
    "Sweep": "runner.task",
    "SweepError": "errors",
    "Task": "runner.task",
    "Trainer": "runner.rank.lightning.portable",
    "Trial": "runner.rank.trial",
    "TrialRecord": "runner.task",
    "current_trial": "runner.rank.trial",
    "fit": "forecast.pipeline.fit",
    "optimize_hyperparameters": "dropin.optimize",
    "run": "runner.api",
    "tune": "runner.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tftexp' has no attribute {name!r}")
    return getattr(import_module(f"tftexp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
