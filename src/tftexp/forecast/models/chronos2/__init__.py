"""Amazon's pretrained Chronos-2, which forecasts with no training. It needs the extra `pretrained`."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp.config import require
from tftexp.errors import InputError
from tftexp.forecast.evaluate.what_if import count_scenarios
from tftexp.forecast.models.config import ModelConfig
from tftexp.forecast.models.distributed import predict_on_ranks
from tftexp.forecast.models.family import Family, Fitted, TrainingRun
from tftexp.forecast.models.mean import MeanRegression

if TYPE_CHECKING:
    from tftexp.forecast.evaluate.metrics import Actuals
    from tftexp.forecast.models.base import ForecastModel, LoadOptions

_LEVEL_RANGE = (0.01, 0.99)
_MAX_CONTEXT_LENGTH = 8192


@dataclass
class Chronos2Config(ModelConfig):
    family: str = "chronos2"
    search: Any = "chronos2"
    pretrained: str = "amazon/chronos-2"
    """A model's name on the Hugging Face Hub, or a local folder with its config.json and weights."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. A saved model records the commit."""
    context_length: int = 2048
    """The most steps of history to read. Time grows in proportion."""
    covariates: bool = True
    """Give the model the known and past covariates. It cannot use static ones."""
    dtype: str = "float32"
    """Or bfloat16: quicker on GPUs and recent CPUs, but a window's forecast then varies a little with its batch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check, (low, high) = partial(require, "model", self), _LEVEL_RANGE
        trained = all(low <= level <= high for level in self.quantiles)
        check("quantiles", trained, f"levels from {low} to {high}, which are those that Chronos-2 was trained on")
        check("dtype", self.dtype in ("float32", "bfloat16"), "float32 or bfloat16")
        check("context_length", 1 <= self.context_length <= _MAX_CONTEXT_LENGTH, f"1 to {_MAX_CONTEXT_LENGTH}")


def find_weights(config: Chronos2Config) -> tuple[Path, Chronos2Config]:
    """The folder with the weights, downloaded if need be, and a config that will always find these same weights."""
    require_package()
    local = Path(config.pretrained).expanduser().absolute()
    if local.is_dir():
        if not (local / "config.json").is_file() or not any(local.glob("*.safetensors")):
            raise InputError(f"model.pretrained={config.pretrained} must hold a config.json and .safetensors weights.")
        return local, replace(config, pretrained=str(local))
    from huggingface_hub import snapshot_download

    try:
        files = ["config.json", "*.safetensors", "*.safetensors.index.json"]
        folder = Path(snapshot_download(config.pretrained, revision=config.revision, allow_patterns=files))
    # The Hub's client raises its own errors, its HTTP library's and those of the disk.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"The weights {config.pretrained} are no local folder and cannot be downloaded: {cause}. On a machine with "
            "internet access, run `hf download amazon/chronos-2 --local-dir DIR`. Copy DIR here, and set "
            "model.pretrained=DIR."
        ) from error
    return folder, replace(config, revision=folder.name)


def require_package() -> None:
    if find_spec("chronos") is None:
        raise InputError(
            "model=chronos2 needs the package chronos-forecasting. Install it, or in a clone of tftexp run: "
            "pip install -c constraints.txt '.[pretrained]'"
        )


class Chronos2Family(Family):
    name, config, title = "chronos2", Chronos2Config, "Chronos-2"
    requirements = ("chronos-forecasting", "huggingface-hub", "torch")
    preload = ("tftexp.forecast.models.chronos2.model",)
    stages = ()
    refits = False
    windows_per_chunk = 16
    effect_windows = 8

    def check(self, config: Chronos2Config) -> None:
        require_package()

    def prepare(self, config: Chronos2Config) -> str:
        folder, _ = find_weights(config)
        return f"Chronos-2 is not trained. The ranks share the windows to forecast, with the weights in {folder}."

    def fit(self, run: TrainingRun, validation: Actuals) -> Fitted:
        from tftexp.forecast.models.chronos2.model import Chronos2Model

        model = Chronos2Model.from_pretrained(run.config, str(run.trial.device))
        windows = (run.panel, validation.series, validation.origins)
        if run.optional and math.isfinite(run.deadline):
            self._check_time(model, run)
        forecast = predict_on_ranks(model, run.trial, *windows, self.windows_per_chunk)
        # Forecasts are costly, so the mean is fitted to those that validation needed anyway.
        mean = MeanRegression.fit_to(*windows, forecast, run.config.mean)
        loss = run.logged_loss(validation, forecast)
        return Fitted(replace(model, mean=mean), loss, model.parameter_count, mean.apply(*windows, forecast))

    def _check_time(self, model: ForecastModel, run: TrainingRun) -> None:
        """Its forecasts cannot be cut short, so it gives up unless one chunk shows that they all fit."""
        series, origins = (one[-self.windows_per_chunk :] for one in run.splits.validation)
        start = time.time()
        model.predict(run.panel, series, origins)
        windows = len(run.splits.validation.series) + len(run.splits.test.series) + len(run.panel)
        windows += self.effect_windows * count_scenarios(run.panel.schema)
        seconds = (time.time() - start) / len(series) * windows / run.trial.world_size
        if run.trial.mean(time.time() + seconds > run.deadline):
            raise TimeoutError("time_limit does not leave time for its forecasts")

    def load(self, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> ForecastModel:
        require_package()
        from tftexp.forecast.models.chronos2.model import Chronos2Model

        model = Chronos2Model.from_pretrained(self.read_config(manifest["config"]), options.device)
        return replace(model, mean=MeanRegression.from_json(manifest["mean"]))


FAMILY = Chronos2Family()
