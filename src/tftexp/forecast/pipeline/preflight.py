"""What must be known before the search, but takes torch to find out. Rank 0 does it, since the driver has no torch."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp.errors import InputError
from tftexp.files import Format
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.pipeline.inputs import stored_table
from tftexp.forecast.pipeline.jobs import training_run
from tftexp.forecast.pipeline.settings import Settings

if TYPE_CHECKING:
    from omegaconf import DictConfig

    from tftexp import Sweep, Trial
    from tftexp.forecast.data.config import DataConfig
    from tftexp.forecast.models.config import ModelConfig

DESCRIPTION = Format("The data set's description")
_FIXED = ("target", "time", "ids")


def with_dataset(data: DataConfig, cfg: DictConfig, sweep: Sweep) -> tuple[DataConfig, dict[str, Any] | None]:
    """The settings with what `data.dataset` implies for those that the user left open, and its description."""
    if data.dataset is None:
        return data, None
    if data.dataset.endswith(".json") and Path(data.dataset).is_file():  # `tftexp.fit` has described it.
        table, description = data.path, DESCRIPTION.read(Path(data.dataset))
    else:
        where = data.dataset.rpartition(":")[0]
        sys.path.append(str(Path(where).absolute().parent if where.endswith(".py") else Path.cwd()))
        table, description = _on_rank_zero(partial(_build, data.dataset, sweep.dir.absolute()), cfg, sweep)
    implied = {"path": table, **description["data"]}
    for key in _FIXED:
        if data.names(key) not in (None, replace(data, **implied).names(key)):
            raise InputError(f"data.dataset has {implied[key]} as data.{key}. Remove data.{key}, or change it there.")
    unset = {key: value for key, value in implied.items() if getattr(data, key) == getattr(type(data), key)}
    return replace(data, **unset), description


def rehearse(configs: Sequence[ModelConfig], cfg: DictConfig, sweep: Sweep, panel_dir: Path) -> None:
    if configs := [config for config in configs if get_family(config.family).rehearses]:
        for warning in dict.fromkeys(_on_rank_zero(partial(_rehearse, configs, panel_dir), cfg, sweep)):
            sweep.warn(warning)


def _build(reference: str, folder: Path, cfg: DictConfig, trial: Trial) -> tuple[str, dict[str, Any]]:
    from tftexp.forecast.models.pytorch_forecasting.own_dataset import describe

    where, _, name = reference.rpartition(":")
    usage = "Write data.dataset=path/to/file.py:function, for a function that returns (frame, training)."
    try:
        function = getattr(importlib.import_module(Path(where).stem if where.endswith(".py") else where), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot load data.dataset={reference}: {error}. {usage}") from error
    pair = function()
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise InputError(f"{reference} returned a {type(pair).__name__}. {usage}")
    frame, description = describe(*pair)
    return str(stored_table(frame, folder)), description


def _rehearse(configs: Sequence[ModelConfig], panel_dir: Path, cfg: DictConfig, trial: Trial) -> list[str]:
    run = training_run(Settings.read(cfg), trial, panel_dir)
    warnings = [get_family(config.family).rehearse(replace(run, config=config)) for config in configs]
    return [warning for warning in warnings if warning]


def _on_rank_zero(function: Callable[[DictConfig, Trial], Any], cfg: DictConfig, sweep: Sweep) -> Any:
    """A refusal reaches the user as one, and not as a job that failed."""

    def job(cfg: DictConfig, trial: Trial) -> tuple[Any, str | None]:
        try:
            return None if trial.rank else function(cfg, trial), None
        except InputError as error:
            return None, str(error)

    result, refusal = sweep.run(job, cfg, name="preflight")
    if refusal is not None:
        raise InputError(refusal)
    return result
