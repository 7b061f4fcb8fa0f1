"""A model family: how its models are configured, trained and loaded.

The driver reads these classes, and it never imports torch. So a family imports its libraries only when it is called.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.config import read_group
from tftexp.forecast.evaluate.objective import losses
from tftexp.forecast.features.memo import Memo
from tftexp.forecast.features.preprocessor import STAGES, Stages

if TYPE_CHECKING:
    from tftexp import Trial
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.splits import Splits
    from tftexp.forecast.evaluate.forecast import Forecast
    from tftexp.forecast.evaluate.metrics import Actuals
    from tftexp.forecast.features.preprocessor import Preprocessor
    from tftexp.forecast.models.base import ForecastModel, LoadOptions
    from tftexp.forecast.models.config import ModelConfig
    from tftexp.forecast.models.network import Network, NetworkSpec
    from tftexp.forecast.models.neural import NeuralModel
    from tftexp.forecast.models.trainer_config import TrainerConfig


@dataclass(frozen=True)
class TrainingRun:
    """What a family gets on every rank, to fit or refit a model."""

    trial: Trial
    panel: Panel
    panel_dir: Path
    splits: Splits
    config: Any
    """The family's own `ModelConfig`."""
    trainer: TrainerConfig
    callbacks: Mapping[str, Any]
    """The `callbacks` config group."""
    batch_size: int
    objective: str
    """The name of the validation loss, as `objective.losses` takes it."""
    stages: Stages = field(default_factory=Stages)
    """For a fit. A refit goes on with those of its model."""
    epochs_trained: float | None = None
    """In a refit: how long the trial trained for the weights that it kept."""
    optional: bool = False
    """Whether the sweep can do without this model, which may then give up if the deadline is too near."""
    deadline: float = math.inf
    """The `time.time()` at which training must stop with the model that it has."""

    @property
    def out_of_time(self) -> bool:
        return time.time() >= self.deadline

    @property
    def memo(self) -> Memo:
        """For what depends on `panel`, whose folder is named by its content."""
        folder = self.trial.cache_dir
        return Memo(None if folder is None else folder / "inputs" / self.panel_dir.name)

    def logged_loss(self, validation: Actuals, forecast: Forecast, step: int = 0) -> float:
        """The objective's value on validation. It is logged, but not reported to the pruner."""
        scores = losses(validation, forecast, self.objective)
        self.trial.log({"val_loss": scores[self.objective], "val_mase": scores["mase"], "val_wql": scores["wql"]}, step)
        return scores[self.objective]


@dataclass(frozen=True)
class Fitted:
    """The result of a fit, as rank 0 returns it. Other ranks may return None instead."""

    model: ForecastModel
    validation_loss: float
    parameter_count: int
    validation_forecast: Forecast


class Family:
    name: str
    config: type[ModelConfig]
    title: str = "Your network"
    """Its name in a table of scores."""
    requirements: Sequence[str] = ()
    """The distributions that loading and forecasting need, for an MLflow model."""
    training: str
    """The module whose functions `fit`, `refit` and `update` are those of the family. Only the ranks import it."""
    preload: Sequence[str] = ()
    """Modules for the fork server to import once."""
    stages: Sequence[str] = tuple(STAGES)
    """The stages' config groups that it reads."""
    explains = False
    """Whether its models are `Explainable`."""
    is_pretrained = False
    """Whether its models have learnt from other tables."""
    ships_alone = False
    """Whether the saved model is by default its best trial, and no average."""
    has_schema = True
    """False if it names a class by `_target_`, and so must take the keys of any class."""
    rehearses = False
    """Whether its configs can be checked only on the ranks, by `rehearse`."""
    exports = False
    """Whether its models have `export(panel, folder)`, for use without tftexp."""
    needs_one_core = False
    """Whether it fits on one CPU core, to the same result as on many. Such a challenger runs beside the search."""
    windows_per_chunk = 256
    """The ranks share out the windows to forecast in chunks of this size."""
    effect_windows = 32
    """How many windows are forecast in each scenario of effects.csv."""

    def read_config(self, values: Mapping[str, Any]) -> Any:
        return read_group(self.config, "model", values)

    def learns(self, config: Any) -> bool:
        """Whether `refit` and `update` learn from more history."""
        return True

    def check(self, config: Any) -> None:
        """In the driver, before launch: raise `InputError` if something that the family needs is missing."""

    def prepare(self, config: Any) -> str | None:
        """In the driver, once before the search. It may return a notice for the user."""
        return None

    def rehearse(self, run: TrainingRun) -> str | None:
        """On one rank, before the search: raise `InputError` if the config cannot train. It may return a warning."""
        return None

    def fit(self, run: TrainingRun, validation: Actuals) -> Fitted | None:
        """On every rank: train on the training split, and report the validation loss to the trial on the way."""
        return import_module(self.training).fit(run, validation)

    def refit(self, run: TrainingRun, model: Any, ends: np.ndarray) -> ForecastModel | None:
        """On every rank: train a fitted model on the steps before `ends[series]`. Rank 0's result is kept."""
        return import_module(self.training).refit(run, model, ends)

    def update(self, run: TrainingRun, model: Any, ends: np.ndarray) -> ForecastModel | None:
        """As `refit`, for a model that has seen nearly all of those steps. It may take a quicker way."""
        return import_module(self.training).update(run, model, ends)

    def load(self, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> ForecastModel:
        raise NotImplementedError


class NeuralFamily(Family):
    """A family whose models are a `Network`, trained by the shared Lightning module. It only has to build one."""

    requirements: Sequence[str] = ("safetensors", "torch")
    training = "tftexp.forecast.models.training"
    preload: Sequence[str] = ("lightning.pytorch", training)

    def build_network(self, config: Any, spec: NetworkSpec) -> Network:
        raise NotImplementedError

    def model_class(self) -> type[NeuralModel]:
        from tftexp.forecast.models.neural import NeuralModel

        return NeuralModel

    def attention_bytes(self, config: Any, asked: bool) -> int:
        """For each step of the horizon and each that it attends to. `asked` is whether the weights are wanted."""
        return 0

    def new_model(self, config: Any, preprocessor: Preprocessor) -> NeuralModel:
        """With random weights."""
        return self.model_class().new(self, config, preprocessor)

    def training_context(self, network: Network, run: TrainingRun) -> AbstractContextManager[None]:
        """Entered around `Trainer.fit`."""
        return nullcontext()

    def load(self, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> ForecastModel:
        return self.model_class().load(self, folder, manifest, options)
