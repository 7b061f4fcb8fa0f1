"""Amazon's pretrained Chronos models, as they are or fine-tuned. They need the extra `pretrained`."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tftexp.forecast.evaluate.what_if import count_scenarios
from tftexp.forecast.models.chronos import checkpoints
from tftexp.forecast.models.chronos.config import ChronosConfig, PretrainedConfig
from tftexp.forecast.models.distributed import predict_on_ranks
from tftexp.forecast.models.family import Family, Fitted, NeuralFamily, TrainingRun
from tftexp.forecast.models.mean import MeanRegression

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from tftexp.forecast.evaluate.metrics import Actuals
    from tftexp.forecast.models.base import ForecastModel, LoadOptions


class PretrainedFamily(Family):
    """`model=chronos2`, which is never trained."""

    name, config, title = "chronos2", PretrainedConfig, "Chronos-2"
    # Only LoRA needs peft, so a model without it can be logged where peft is missing.
    requirements: Sequence[str] = (
        "chronos-forecasting",
        "huggingface-hub",
        "safetensors",
        "torch",
        *["peft"] * bool(find_spec("peft")),
    )
    preload: Sequence[str] = ("tftexp.forecast.models.chronos.model",)
    stages = ()
    is_pretrained = True
    windows_per_chunk = 16
    effect_windows = 8

    def learns(self, config: PretrainedConfig) -> bool:
        return config.is_tuned

    def check(self, config: PretrainedConfig) -> None:
        checkpoints.require_packages(config)

    def prepare(self, config: PretrainedConfig) -> str:
        if config.pretrained == "auto":
            return (
                "Chronos trials take Chronos-2 if it is quick enough, or else Chronos-Bolt. model.pretrained chooses."
            )
        folder, _ = checkpoints.find_weights(config)
        return f"{checkpoints.kind_of(folder, config).title} has its pretrained weights in {folder}."

    def fit(self, run: TrainingRun, validation: Actuals) -> Fitted:
        from tftexp.forecast.models.chronos.model import ChronosModel

        model = ChronosModel.from_pretrained(self._with_checkpoint(run), str(run.trial.device))
        run.trial.set_user_attr("pretrained", model.config.pretrained)
        if run.optional and math.isfinite(run.deadline):
            self._check_time(model, run)
        windows = (run.panel, validation.series, validation.origins)
        if run.config.is_tuned:
            from tftexp.forecast.models.chronos import training

            loss, forecast = training.fit(run, model, validation)
        else:
            forecast = predict_on_ranks(model, run.trial, *windows, self.windows_per_chunk)
            loss = run.logged_loss(validation, forecast)
        # Forecasts are costly, so the mean is fitted to those that validation needed anyway.
        mean = MeanRegression.fit_to(*windows, forecast, run.config.mean)
        return Fitted(replace(model, mean=mean), loss, model.parameter_count, mean.apply(*windows, forecast))

    def load(self, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> ForecastModel:
        self.check(config := self.read_config(manifest["config"]))
        from tftexp.forecast.models.chronos.model import ChronosModel

        return ChronosModel.load(folder, config, MeanRegression.from_json(manifest["mean"]), options.device)

    def _with_checkpoint(self, run: TrainingRun) -> PretrainedConfig:
        if run.config.pretrained != "auto":
            return run.config
        return replace(run.config, pretrained=checkpoints.suitable_checkpoint(run, self._count_windows(run)))

    def _count_windows(self, run: TrainingRun) -> int:
        """Those that a model forecasts from its trial to the sweep's end."""
        scenarios = self.effect_windows * count_scenarios(run.panel.schema)
        return len(run.splits.validation.series) + len(run.splits.test.series) + len(run.panel) + scenarios

    def _check_time(self, model: ForecastModel, run: TrainingRun) -> None:
        """Its forecasts cannot be cut short, so it gives up unless one chunk shows that they all fit."""
        series, origins = (one[-self.windows_per_chunk :] for one in run.splits.validation)
        model.predict(run.panel, series[:1], origins[:1])  # The first call also starts the device's libraries.
        start = time.time()
        model.predict(run.panel, series, origins)
        seconds = (time.time() - start) / len(series) * self._count_windows(run) / run.trial.world_size
        if run.trial.mean(time.time() + seconds > run.deadline):
            raise TimeoutError("time_limit does not leave time for its forecasts")


class ChronosFamily(PretrainedFamily, NeuralFamily):
    name, config, title = "chronos", ChronosConfig, "Chronos"
    training = f"{__name__}.training"
    preload = (*PretrainedFamily.preload, training)
    rehearses = True

    def rehearse(self, run: TrainingRun) -> str | None:
        """Download what any trial will need, and refuse what it cannot do."""
        config = self._with_checkpoint(run)
        kind = checkpoints.kind_of(checkpoints.find_weights(config)[0], config)
        has_covariates = config.covariates and checkpoints.covariate_columns(run.panel.schema)
        if has_covariates and not kind.reads_covariates and run.config.pretrained != "auto":
            return (
                f"{kind.title} reads no covariates. Use model.pretrained=amazon/chronos-2, or model.covariates=false."
            )
        return None


FAMILY = ChronosFamily()
