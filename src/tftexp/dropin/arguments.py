"""The arguments of `optimize_hyperparameters`, checked before any process starts."""

from __future__ import annotations

import inspect
import math
import warnings
from numbers import Integral, Real
from typing import Any

import optuna
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from pytorch_forecasting import EncoderNormalizer, TimeSeriesDataSet

from tftexp.dropin.task import DropInTask
from tftexp.errors import InputError
from tftexp.runner.launch.trainer_devices import ddp_settings
from tftexp.runner.rank.loaders import check_loader
from tftexp.text import pluralize

_PRECISIONS = ("32", "32-true", "64", "64-true", "16", "16-mixed", "bf16", "bf16-mixed", "None")


def check_ranges(**ranges: Any) -> dict[str, tuple[Any, Any]]:
    checked = {}
    for name, ends in ranges.items():
        kind, convert = (Integral, int) if name.endswith("size") else (Real, float)
        needed = "whole numbers of 1 or more" if kind is Integral else "numbers above 0"
        try:
            low, high = ends
            usable = isinstance(low, kind) and isinstance(high, kind)
            if name == "dropout":
                needed, usable = "numbers from 0 to below 1", usable and 0 <= low <= high < 1
            else:
                usable = usable and 0 < low <= high < math.inf
        except (TypeError, ValueError):
            usable = False
        if not usable:
            raise InputError(f"{name}_range must be (low, high), two {needed} with low <= high; got {ends!r}.")
        checked[name] = convert(low), convert(high)
    return checked


def check_loaders(**loaders: Any) -> None:
    for name, loader in loaders.items():
        check_loader(loader, name)
        if not isinstance(loader.dataset, TimeSeriesDataSet):
            raise InputError(f"{name} must come from TimeSeriesDataSet.to_dataloader; it reads {type(loader.dataset)}.")
        if len(loader) == 0:
            raise InputError(f"{name} has no batches. Lower batch_size, or pass drop_last=False.")
        _check_transformations(name, loader.dataset)


def check_search(n_trials: Any, n_jobs: Any, timeout: Any, study: Any, pruner: Any, verbose: Any) -> None:
    if n_jobs != "auto" and not (isinstance(n_jobs, int) and n_jobs >= 1):
        raise InputError(f"n_jobs must be a whole number of 1 or more, or 'auto'; got {n_jobs!r}.")
    if n_trials is not None and not (isinstance(n_trials, int) and n_trials >= 1):
        raise InputError(f"n_trials must be a whole number of 1 or more, or None; got {n_trials!r}.")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"timeout must be a number of seconds above 0, or None; got {timeout!r}.")
    if study is not None and not isinstance(study, optuna.Study):
        raise InputError(f"study must be an optuna.Study; got {study!r}.")
    if study is not None and study.directions != [optuna.study.StudyDirection.MINIMIZE]:
        raise InputError("The study's one objective is the validation loss. Create it with direction='minimize'.")
    if pruner is not None and not isinstance(pruner, optuna.pruners.BasePruner):
        raise InputError(f"pruner must be one of optuna.pruners, such as MedianPruner(); got {pruner!r}.")
    if verbose not in (None, 0, 1, 2):
        raise InputError(f"verbose must be None, 0, 1 or 2; got {verbose!r}.")


def split_trainer_kwargs(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `ddp` settings that the Trainer's arguments ask for, and the arguments left for it."""
    if unknown := sorted(set(given) - set(inspect.signature(Trainer.__init__).parameters)):
        raise InputError(f"trainer_kwargs has {unknown}, which Lightning's Trainer does not take.")
    options = dict(given)
    options.pop("use_distributed_sampler", None)
    if options.pop("num_nodes", 1) != 1:
        raise InputError("optimize_hyperparameters runs on one machine. Leave num_nodes out.")
    strategy = options.pop("strategy", None)
    devices = options.pop("devices", 1 if type(strategy) is SingleDeviceStrategy else None)
    is_plain = type(strategy) in (DDPStrategy, SingleDeviceStrategy)
    ddp = ddp_settings(devices, options.pop("accelerator", None), strategy=None if is_plain else strategy)
    _check_options(options)
    return ddp, options


def check_model(task: DropInTask, ranges: dict[str, tuple[Any, Any]]) -> None:
    """Build the smallest model of the search, which tries the further arguments on the real constructor."""
    if fixed := sorted(set(task.model_options) & {*ranges, "log_interval"} - {"learning_rate"}):
        raise InputError(
            f"{', '.join(fixed)} is set by the search. To fix a parameter, give its range equal ends, "
            "as in hidden_size_range=(32, 32)."
        )
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            task.build({name: low for name, (low, _) in ranges.items()}, torch.device("meta"))
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"TemporalFusionTransformer refuses {sorted(task.model_options)}: {error}") from error


def _check_transformations(name: str, dataset: Any) -> None:
    """The dataset checks what it scales itself, but an EncoderNormalizer meets the targets only during training."""
    for target, normalizer, values in zip(
        dataset.target_names, dataset.target_normalizers, dataset.data["target"], strict=True
    ):
        if isinstance(normalizer, EncoderNormalizer) and len(bad := values[~normalizer.preprocess(values).isfinite()]):
            raise InputError(
                f"In {name}, {target!r} has {pluralize(len(bad), 'value')}, such as {float(bad[0]):g}, that "
                f"transformation={normalizer.transformation!r} cannot take. Correct them, or use transformation=None."
            )


def _check_options(options: dict[str, Any]) -> None:
    epochs = options["max_epochs"]
    if epochs is not None and not (isinstance(epochs, Integral) and (epochs == -1 or int(epochs) >= 1)):
        raise InputError(f"max_epochs must be a whole number of 1 or more; got {epochs!r}.")
    for name in ("limit_train_batches", "limit_val_batches"):
        limit = options.get(name)
        if limit is not None and not (isinstance(limit, int | float) and limit > 0 and (limit <= 1 or limit % 1 == 0)):
            raise InputError(f"{name} must be a number of batches, or a share of them above 0; got {limit!r}.")
    if str(options.get("precision")) not in _PRECISIONS:
        raise InputError(
            f"precision={options['precision']!r} cannot hold targets in their own units. "
            "Use '32-true', '16-mixed' or 'bf16-mixed'."
        )
    if not isinstance(options.get("val_check_interval") or 1, int | float):
        raise InputError("val_check_interval is a time, which each rank would read differently. Count batches.")
    callbacks = options.get("callbacks") or []
    options["callbacks"] = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    for callback in options["callbacks"]:
        if not isinstance(callback, Callback):
            raise InputError(f"callbacks must be those of lightning.pytorch, as the model is; got {callback!r}.")
