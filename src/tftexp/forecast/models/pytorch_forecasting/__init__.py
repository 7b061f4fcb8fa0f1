"""pytorch-forecasting's own classes, trained on a real TimeSeriesDataSet. Each short name is a family."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from omegaconf import OmegaConf

from tftexp.config import read_group, require
from tftexp.errors import InputError
from tftexp.forecast.models.config import ModelConfig
from tftexp.forecast.models.family import NeuralFamily, TrainingRun
from tftexp.forecast.targets import check_target, is_target
from tftexp.redaction import redact_data

if TYPE_CHECKING:
    from tftexp.forecast.models.base import ForecastModel, LoadOptions


@dataclass
class LibraryConfig(ModelConfig):
    family: str = "pytorch_forecasting"
    loss: Any = None
    """One of the library's losses, by `_target_`. Null is the class's own default."""
    dataset: dict[str, Any] = field(default_factory=dict)
    """Arguments of the TimeSeriesDataSet, such as `target_normalizer` or `lags`."""
    epoch_factor: float = 4.0
    """Multiplies the default length of an epoch, since these classes have no base forecast to start from."""
    fused: bool = True
    """Compute the TemporalFusionTransformer with tftexp's fused step. Other classes, and subclasses, ignore it."""
    samples: int = 100
    """Draws from a distribution loss, for each window whose quantiles have no formula."""
    pooling: float = 0.25
    """A point loss gets the quantiles of its training errors, pooled over neighbouring steps as for `model=none`."""
    _class: dict[str, Any] = field(default_factory=dict)
    """`_target_`, and every other key that tftexp does not read itself. They go to the class's `from_dataset`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check = partial(require, "model", self)
        check("loss", self.loss is None or is_target(self.loss), "{_target_: pytorch_forecasting.MAE} or the like")
        check("epoch_factor", 0 < self.epoch_factor <= 1000, "a number above 0, up to 1000")
        check("samples", self.samples >= 10, "10 or more")

    @property
    def target(self) -> str:
        return str(self._class["_target_"])

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in self._class.items() if key != "_target_"}

    def check_targets(self) -> None:
        for key, node in self.to_json().items():
            check_target(f"model.{key}", self._class if key == "_target_" else node)
            if redact_data(node, key) != node:
                raise InputError(
                    f"A saved model keeps model.{key}, so it cannot hold a secret. Read os.environ instead."
                )

    def to_json(self) -> dict[str, Any]:
        content = super().to_json()
        return {**content.pop("_class"), **content}


class LibraryFamily(NeuralFamily):
    config = LibraryConfig
    requirements = (
        *NeuralFamily.requirements,
        *("hydra-core", "lightning", "pytorch-forecasting", "scikit-base", "scikit-learn"),
    )
    training = f"{__name__}.training"
    preload = (training, f"{__name__}.preload")
    stages = ()
    has_schema = False
    ships_alone = rehearses = exports = True
    windows_per_chunk = 512

    def __init__(self, name: str, title: str, explains: bool = False) -> None:
        self.name, self.title, self.explains = name, title, explains

    def read_config(self, values: Mapping[str, Any]) -> LibraryConfig:
        if "_target_" not in values:  # A challenger has only its name, and gets the rest from its file.
            text = (resources.files("tftexp.conf") / "model" / f"{self.name}.yaml").read_text("utf-8")
            values = {**cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(text))), **values}
        if not values["_target_"]:
            raise InputError(f"model={self.name} needs a class, such as model._target_=pytorch_forecasting.NHiTS.")
        ours = {one.name for one in fields(LibraryConfig)}
        config = read_group(LibraryConfig, "model", {key: value for key, value in values.items() if key in ours})
        return replace(config, _class={key: value for key, value in values.items() if key not in ours})

    def rehearse(self, run: TrainingRun) -> str | None:
        from tftexp.forecast.models.pytorch_forecasting.rehearsal import rehearse

        return rehearse(run)

    def load(self, folder: Path, manifest: dict[str, Any], options: LoadOptions) -> ForecastModel:
        from tftexp.forecast.models.pytorch_forecasting.model import ExplainedModel, LibraryModel

        # The loss is read from where the registry has looked for code. An interpolation could hide some from it.
        values = manifest["config"] | {"loss": manifest["encoding"]["loss"]}
        if "${" in str(values) and not options.trust_code:
            raise InputError(f"{folder} has settings with an interpolation. If you trust it, pass --trust-code.")
        kind = ExplainedModel if self.explains else LibraryModel
        return kind.load(self.read_config(values), folder, manifest, options.device)


FAMILY = LibraryFamily("pytorch_forecasting", "Your model")
SHORT_NAMES = {
    family.name: family
    for family in (
        LibraryFamily("plain_tft", "Plain TFT", explains=True),
        LibraryFamily("deepar", "DeepAR"),
        LibraryFamily("tide", "TiDE"),
        LibraryFamily("timexer", "TimeXer"),
        LibraryFamily("nbeats", "N-BEATS"),
    )
}
