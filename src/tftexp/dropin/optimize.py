"""A drop-in for pytorch-forecasting's `optimize_hyperparameters` that trains every trial on all devices."""

from __future__ import annotations

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from torch.utils.data import DataLoader

import tftexp
from tftexp.dropin import arguments
from tftexp.dropin.task import DropInTask
from tftexp.files import make_folder

_OPTUNA_LEVELS = {0: optuna.logging.WARNING, 1: optuna.logging.INFO, 2: optuna.logging.DEBUG}
_UNLIMITED_TRIALS = 100_000


def optimize_hyperparameters(
    train_dataloaders: DataLoader,
    val_dataloaders: DataLoader,
    model_path: str | Path,
    max_epochs: int = 20,
    n_trials: int | None = 100,
    timeout: float | None = 3600 * 8.0,
    gradient_clip_val_range: tuple[float, float] = (0.01, 100.0),
    hidden_size_range: tuple[int, int] = (16, 265),
    hidden_continuous_size_range: tuple[int, int] = (8, 64),
    attention_head_size_range: tuple[int, int] = (1, 4),
    dropout_range: tuple[float, float] = (0.1, 0.3),
    learning_rate_range: tuple[float, float] = (1e-5, 1.0),
    use_learning_rate_finder: bool = True,
    trainer_kwargs: dict[str, Any] | None = None,
    log_dir: str | Path = "lightning_logs",
    study: optuna.Study | None = None,
    verbose: int | bool | None = None,
    pruner: optuna.pruners.BasePruner | None = None,
    *,
    n_jobs: int | str = 1,
    **kwargs: Any,
) -> optuna.Study:
    """Tune pytorch-forecasting's TemporalFusionTransformer, training each trial on all devices.

    The arguments and the names of the searched parameters are those of pytorch-forecasting's function of this name.
    Each range is `(low, high)` with both ends included; equal ends fix the parameter.

    Args:
        train_dataloaders: From `TimeSeriesDataSet.to_dataloader`. Its `batch_size` is the global batch size.
        val_dataloaders: Likewise, for validation.
        model_path: Trial N's best checkpoint is saved as `model_path/trial_N/epoch=E.ckpt`.
        max_epochs: The most epochs of a trial.
        n_trials: How many trials to run, besides those that `study` already has. None runs until `timeout`.
        timeout: Seconds after which no further trial starts.
        gradient_clip_val_range: Searched on a log scale.
        hidden_size_range: Searched on a log scale.
        hidden_continuous_size_range: Searched on a log scale, up to the trial's hidden size.
        attention_head_size_range: The number of attention heads.
        dropout_range: The dropout rate.
        learning_rate_range: Searched on a log scale, or covered by the learning-rate finder.
        use_learning_rate_finder: Choose each trial's learning rate by a range test of 100 steps.
        trainer_kwargs: Arguments of Lightning's Trainer. `accelerator` and `devices` choose the devices.
        log_dir: The folder for the loggers' files and the ranks' logs.
        study: A study to add the trials to. Its own sampler and pruner are used.
        verbose: Optuna's log level: 0 for warnings, 1 for info, 2 for debug. 0 also hides the progress.
        pruner: By default successive halving.
        n_jobs: Trials side by side, or "auto" to fill the devices with them. The original lacks this argument.
        **kwargs: Further arguments of the model, such as `loss`.

    Returns:
        The study. A trial's value is its lowest `val_loss`, and its user attribute `checkpoint` is that epoch's file.

    Example:
        >>> import pandas as pd
        >>> from pytorch_forecasting import TemporalFusionTransformer, TimeSeriesDataSet
        >>> frame = pd.DataFrame({"shop": "a", "day": range(40), "units": [float(day % 7) for day in range(40)]})
        >>> training = TimeSeriesDataSet(
        ...     frame[:33], "day", "units", ["shop"], max_encoder_length=7, time_varying_unknown_reals=["units"]
        ... )
        >>> validation = TimeSeriesDataSet.from_dataset(training, frame, min_prediction_idx=33)
        >>> study = tftexp.optimize_hyperparameters(
        ...     training.to_dataloader(batch_size=8),
        ...     validation.to_dataloader(train=False),
        ...     model_path="models",
        ...     n_trials=1,
        ...     max_epochs=1,
        ...     hidden_size_range=(8, 16),
        ...     use_learning_rate_finder=False,
        ...     verbose=0,
        ... )
        >>> model = TemporalFusionTransformer.load_from_checkpoint(study.best_trial.user_attrs["checkpoint"])
    """
    ranges = arguments.check_ranges(
        gradient_clip_val=gradient_clip_val_range,
        hidden_size=hidden_size_range,
        hidden_continuous_size=hidden_continuous_size_range,
        attention_head_size=attention_head_size_range,
        dropout=dropout_range,
        learning_rate=learning_rate_range,
    )
    arguments.check_loaders(train_dataloaders=train_dataloaders, val_dataloaders=val_dataloaders)
    arguments.check_search(n_trials, n_jobs, timeout, study, pruner, verbose)
    ddp, trainer_options = arguments.split_trainer_kwargs({"max_epochs": max_epochs, **(trainer_kwargs or {})})
    task = DropInTask(
        train_dataloaders,
        val_dataloaders,
        model_options=kwargs,
        trainer_options=trainer_options,
        finder_range=ranges["learning_rate"] if use_learning_rate_finder else None,
        model_path=Path(model_path).expanduser().absolute(),
        log_dir=Path(log_dir).expanduser().absolute(),
    )
    arguments.check_model(task, ranges)

    if verbose is not None:
        optuna.logging.set_verbosity(_OPTUNA_LEVELS[verbose])
    # `tune` counts the trials that a study already has, and always wants a total.
    earlier = 0 if study is None else sum(trial.state.is_finished() for trial in study.get_trials(deepcopy=False))
    # A folder for each call: the same one again would resume, where the original starts anew.
    sweeps = task.log_dir / "tftexp"
    make_folder(task.model_path, "Choose another model_path.")
    make_folder(sweeps, "Choose another log_dir.")
    tuned = tftexp.tune(
        task,
        partial(_suggest, ranges=ranges, finds_rate=use_learning_rate_finder),
        n_trials=earlier + (n_trials or _UNLIMITED_TRIALS),
        timeout=timeout,
        study=study,
        pruner=(pruner or optuna.pruners.SuccessiveHalvingPruner()) if study is None else None,
        n_jobs=n_jobs,
        ddp=ddp,
        dir=tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d_%H-%M-%S_"), dir=sweeps),
        verbose=verbose != 0,
    )
    return _in_memory(tuned) if study is None else tuned


def _in_memory(stored: optuna.Study) -> optuna.Study:
    """Like the original's study, a copy outlives `log_dir` and can be pickled for another machine."""
    study = optuna.create_study(
        sampler=stored.sampler, pruner=stored.pruner, study_name=stored.study_name, directions=stored.directions
    )
    study.add_trials(stored.trials)
    for key, value in stored.user_attrs.items():
        study.set_user_attr(key, value)
    return study


def _suggest(trial: optuna.Trial, ranges: dict[str, tuple[Any, Any]], finds_rate: bool) -> dict[str, Any]:
    """In the original's order and with its distributions, so that its studies can be continued."""
    trial.suggest_float("gradient_clip_val", *ranges["gradient_clip_val"], log=True)
    hidden_size = trial.suggest_int("hidden_size", *ranges["hidden_size"], log=True)
    trial.suggest_float("dropout", *ranges["dropout"])
    for name, log in (("hidden_continuous_size", True), ("attention_head_size", False)):
        low, high = (min(end, hidden_size) for end in ranges[name])
        trial.suggest_int(name, low, high, log=log)
    if not finds_rate:
        trial.suggest_float("learning_rate", *ranges["learning_rate"], log=True)
    return dict(trial.params)
