"""A trial's config as checked dataclasses."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from tftexp.config import read_group
from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.evaluate.objective import objectives, stock_level
from tftexp.forecast.features.preprocessor import STAGES, Stages
from tftexp.forecast.models.config import ModelConfig
from tftexp.forecast.models.family import Family
from tftexp.forecast.models.registry import family_names, get_family, read_model_config
from tftexp.forecast.models.trainer_config import LAUNCH_KEYS, TrainerConfig
from tftexp.forecast.pipeline.config import FinishConfig
from tftexp.forecast.targets import check_target, is_target


@dataclass(frozen=True)
class Settings:
    data: DataConfig
    model: ModelConfig
    stages: Stages
    trainer: TrainerConfig
    callbacks: dict[str, Any]
    finish: FinishConfig
    objectives: list[str]

    @classmethod
    def read(cls, cfg: DictConfig) -> Settings:
        callbacks = _plain(cfg, "callbacks")
        for name, node in callbacks.items():
            if node is not None and not is_target(node):
                raise InputError(f"callbacks.{name} is no callback. Give it a _target_, or set it to null.")
        finish = read_group(FinishConfig, "finish", cfg.finish)
        if not (OmegaConf.select(cfg, "mlflow.enabled", default=True) or finish.register):
            finish = replace(finish, log_model=False)  # So that time_limit keeps no time for it.
        names, model = objectives(cfg), read_model_config(_plain(cfg, "model"))
        if levels := [level for name in names if (level := stock_level(name)) and level not in model.levels.values]:
            model = replace(model, quantiles=[*model.quantiles, *levels])
        return cls(
            read_group(DataConfig, "data", cfg.data),
            model,
            Stages.read({name: _plain(cfg, name) for name in STAGES}, getattr(model, "effects", "auto")),
            read_group(TrainerConfig, "trainer", cfg.trainer),
            callbacks,
            finish,
            names,
        )

    @property
    def family(self) -> Family:
        return get_family(self.model.family)

    def challengers(self) -> list[ModelConfig]:
        """Each has its family's defaults, and the searched model's levels."""
        configs = []
        for entry in self.finish.challengers:
            values = dict(entry) if isinstance(entry, Mapping) else {"family": entry}
            if values.get("family") not in family_names():
                raise InputError(
                    f"finish.challengers has {entry!r}, which names no family. Use any of {', '.join(family_names())}, "
                    "as in [lightgbm,chronos2], or [] for none."
                )
            try:
                configs.append(read_model_config(values | {"quantiles": self.model.quantiles}))
            except InputError as error:
                raise InputError(f"In finish.challengers, for {values['family']}: {error}") from error
        if len({config.family for config in configs}) < len(configs):
            raise InputError("finish.challengers names a family twice. Remove one, or search that family with -m.")
        return configs

    def check_targets(self) -> None:
        self.model.check_targets()
        nodes = {f"trainer.{key}": value for key, value in self.trainer.lightning_arguments().items()}
        for key, node in (nodes | {f"callbacks.{name}": node for name, node in self.callbacks.items()}).items():
            check_target(key, node)


def training_key(cfg: DictConfig) -> str:
    """Text that stands for all that decides what a fit gives, on one panel."""
    settings = Settings.read(cfg)
    stages = [getattr(settings.stages, name).to_json() for name in settings.family.stages]
    trainer = {key: value for key, value in asdict(settings.trainer).items() if key not in LAUNCH_KEYS}
    parts = [settings.model.to_json(), stages, trainer, settings.callbacks, settings.data.windows_per_batch, cfg.seed]
    return json.dumps(parts, sort_keys=True)


def _plain(cfg: DictConfig, group: str) -> dict[str, Any]:
    node = cfg.get(group)
    if node is not None and not isinstance(node, DictConfig):
        raise InputError(f"{group} must be a config group, but it is {node!r}. Choose one with {group}=NAME.")
    return {} if node is None else cast(dict[str, Any], OmegaConf.to_container(node, resolve=True))
