"""Pretrained checkpoints: which one suits a trial, where its files are, and what its kind can do."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.public_holidays import HOLIDAYS

if TYPE_CHECKING:
    from tftexp.forecast.data.schema import Schema
    from tftexp.forecast.models.chronos.config import PretrainedConfig
    from tftexp.forecast.models.family import TrainingRun


@dataclass(frozen=True)
class Kind:
    title: str
    pipeline: str
    """Its class in the package `chronos`."""
    reads_covariates: bool
    trains: bool
    options: dict[str, Any]
    """For `predict_quantiles`."""


BOLT = Kind("Chronos-Bolt", "ChronosBoltPipeline", reads_covariates=False, trains=True, options={})
CHRONOS_2 = Kind("Chronos-2", "Chronos2Pipeline", reads_covariates=True, trains=True, options={})
# By default it lets the windows of a batch see each other, and takes standardised values for counts.
_SWITCHED_OFF = dict.fromkeys(("cross_learning", "clip_nonnegative", "snap_integers"), False)
CHRONOS_3 = Kind("Chronos-3", "Chronos3Pipeline", reads_covariates=True, trains=False, options=_SWITCHED_OFF)
_BY_ARCHITECTURE = {"ChronosBoltModelForForecasting": BOLT, "Chronos2Model": CHRONOS_2, "Chronos3Model": CHRONOS_3}

_CPU_BUDGET = 6e12
"""Weights times patches: about two minutes on two cores. It is a count, so that a slow machine chooses alike."""
_PATCH_LENGTH = 16


def covariate_columns(schema: Schema) -> list[tuple[str, int]]:
    """Each by its block of the panel. The model finds cycles by itself, so of the calendar it needs only holidays."""
    return [
        (block, column)
        for block in ("known_real", "known_cat", "past_real", "past_cat")
        for column, name in enumerate(getattr(schema, block))
        if schema.calendar.get(name, HOLIDAYS) == HOLIDAYS
    ]


def suitable_checkpoint(run: TrainingRun, windows: float) -> str:
    """The largest one that the devices can afford, for this trial and so many windows to forecast."""
    config, panel, ends = run.config, run.panel, run.splits.train_end
    if config.is_tuned:
        batches = run.trainer.batches_per_epoch(panel, ends, run.batch_size)
        training_passes = 3 * batches * run.batch_size  # A backward pass costs two forward ones.
        windows += (run.trainer.epoch_limit or math.inf) * (training_passes + len(run.splits.validation.series))
    steps = np.minimum(panel.lengths, config.context_length).mean() + panel.schema.horizon
    patches = windows * (math.ceil(steps / _PATCH_LENGTH) + 1)
    variables = 1 + config.covariates * len(covariate_columns(panel.schema))
    if run.trial.device.type == "cuda" or 120e6 * patches * variables <= _CPU_BUDGET:
        return "amazon/chronos-2"
    return "amazon/chronos-bolt-small" if 48e6 * patches <= _CPU_BUDGET else "amazon/chronos-bolt-tiny"


def find_weights(config: PretrainedConfig) -> tuple[Path, PretrainedConfig]:
    """The folder with the weights, downloaded if need be, and a config that will always find these same weights."""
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
            f"internet access, run `hf download {config.pretrained} --local-dir DIR`. Copy DIR here, and set "
            "model.pretrained=DIR."
        ) from error
    return folder, replace(config, revision=folder.name)


def kind_of(folder: Path, config: PretrainedConfig) -> Kind:
    """It refuses a checkpoint that cannot do what the config asks."""
    try:
        kind = _BY_ARCHITECTURE[json.loads((folder / "config.json").read_bytes())["architectures"][0]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"model.pretrained={config.pretrained} is no checkpoint of Chronos-Bolt, Chronos-2 or Chronos-3. "
            "Use one such as amazon/chronos-bolt-small or amazon/chronos-2."
        ) from error
    if config.is_tuned and not kind.trains:
        raise InputError(f"{kind.title} cannot be fine-tuned. Set model.learning_rate=0, or take another checkpoint.")
    return kind


def require_packages(config: PretrainedConfig) -> None:
    needed = {"chronos": "chronos-forecasting"} | ({"peft": "peft"} if getattr(config, "lora_rank", 0) else {})
    for module, package in needed.items():
        if find_spec(module) is None:
            raise InputError(
                f"model={config.family} needs the package {package}. Install it, or in a clone of tftexp run: "
                "pip install -c constraints.txt '.[pretrained]'"
            )
