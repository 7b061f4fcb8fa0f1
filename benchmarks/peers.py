"""The other tuners of time_to_accuracy.py, each as its user would write it for a small CPU.

    python benchmarks/peers.py stock|autotft tourism_monthly|stallion DATA SECONDS SEED

It works in the current folder, and leaves curve.json there: each time the tuner finds a better validation loss, the
seconds since the process began and that model's test scores. Scoring happens after the search, off the clock.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from workloads import WORKLOADS

from tftexp.forecast.evaluate.forecast import DECILES, Forecast
from tftexp.forecast.evaluate.metrics import Actuals, naive_error, score
from tftexp.forecast.ingest.builtin import built_in_table

SEASON = 12
Incumbents = Iterator[tuple[float, Callable[[], np.ndarray]]]
"""Seconds on the clock, and a function that gives the test forecast: [series in sorted order, step, quantile]."""


@dataclass(frozen=True)
class Problem:
    table: pd.DataFrame
    """Sorted by `series` and `step`, with the target in `y` and the steps until the series' last one in `left`."""
    horizon: int
    ids: list[str]
    static: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    past: list[str] = field(default_factory=list)

    def without(self, horizons: int) -> pd.DataFrame:
        return self.table[self.table.left >= horizons * self.horizon]

    def actuals(self) -> Actuals:
        series = [one.to_numpy() for _, one in self.table.groupby("series").y]
        values = np.stack([one[-self.horizon :] for one in series])
        scale = np.array([naive_error(one[: -self.horizon], SEASON) for one in series])
        return Actuals(np.arange(len(series)), np.zeros(len(series), dtype=int), values, scale)


def problem(name: str, data: Path) -> Problem:
    if name == "stallion":
        # The inputs of pytorch-forecasting's tutorial, which are more than tftexp is given.
        workload = WORKLOADS[name]
        table = workload.table(data).rename(columns={"volume": "y", "time_idx": "step"})
        table["series"] = _names(table, workload.ids)
        roles = workload.horizon, workload.ids, workload.static_reals, workload.known_reals[1:], workload.past_reals
    else:
        table, horizon, _ = built_in_table(name)
        table = table.rename(columns={"value": "y"}).assign(month=(table.step % SEASON).astype(str))
        roles = horizon, ["series"]
    table = table.sort_values(["series", "step"], ignore_index=True)
    return Problem(table.assign(left=table.groupby("series").cumcount(ascending=False)), *roles)


def _names(table: pd.DataFrame, ids: list[str]) -> pd.Series:
    return table[ids].astype(str).agg("/".join, axis=1)


def clock(at: float | None = None) -> float:
    return (at or time.time()) - psutil.Process().create_time()


def improvements(study: Any) -> Iterator[Any]:
    best = np.inf
    for trial in study.trials:
        if trial.state.name == "COMPLETE" and trial.value < best:
            best = trial.value
            yield trial


def stock_sets(task: Problem) -> list[Any]:
    """For training, validation and test."""
    from pytorch_forecasting import EncoderNormalizer, GroupNormalizer, TimeSeriesDataSet

    if task.known:
        own = {"target_normalizer": GroupNormalizer(groups=task.ids, transformation="softplus")}
    else:
        # The best on validation of four short runs: with and without the lag, and with and without series weights.
        own = {"target_normalizer": EncoderNormalizer(), "lags": {"y": [task.horizon]}}
    training = TimeSeriesDataSet(
        task.without(2),
        time_idx="step",
        target="y",
        group_ids=task.ids,
        min_encoder_length=SEASON,
        max_encoder_length=2 * SEASON,
        min_prediction_length=1,
        max_prediction_length=task.horizon,
        static_categoricals=task.ids,
        static_reals=list(task.static),
        time_varying_known_categoricals=["month"],
        time_varying_known_reals=["step", *task.known] if task.known else [],
        time_varying_unknown_reals=["y", *task.past],
        add_relative_time_idx=True,
        add_target_scales=True,
        add_encoder_length=True,
        **own,
    )
    later = (task.without(1), task.table)
    return [
        training,
        *(TimeSeriesDataSet.from_dataset(training, t, predict=True, stop_randomization=True) for t in later),
    ]


def stock(task: Problem, seconds: float, seed: int) -> Incumbents:
    import optuna
    import torch
    from pytorch_forecasting import QuantileLoss, TemporalFusionTransformer
    from pytorch_forecasting.models.temporal_fusion_transformer.tuning import optimize_hyperparameters

    torch.manual_seed(seed)
    training, validation, test = stock_sets(task)
    study = optimize_hyperparameters(
        training.to_dataloader(True, 64),
        validation.to_dataloader(False, 512),
        model_path="models",
        n_trials=1000,
        timeout=seconds - clock(),  # The trial under way then still ends.
        max_epochs=12,
        hidden_size_range=(8, 48),
        hidden_continuous_size_range=(8, 16),
        dropout_range=(0.0, 0.3),
        gradient_clip_val_range=(0.01, 1.0),
        learning_rate_range=(0.002, 0.05),
        use_learning_rate_finder=False,
        reduce_on_plateau_patience=2,
        loss=QuantileLoss(list(DECILES)),
        trainer_kwargs={"accelerator": "cpu", "limit_train_batches": 50, "num_sanity_val_steps": 0},
        study=optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5),
            pruner=optuna.pruners.SuccessiveHalvingPruner(),
        ),
    )
    print(f"{len(study.trials)} trials")

    def forecast(number: int) -> np.ndarray:
        (checkpoint,) = Path("models", f"trial_{number}").glob("*.ckpt")
        model = TemporalFusionTransformer.load_from_checkpoint(checkpoint, weights_only=False)
        found = model.predict(test, mode="quantiles", return_index=True, batch_size=512)
        return found.output.double().numpy()[np.argsort(_names(found.index, task.ids).to_numpy())]

    ended = clock()
    found = [(clock(trial.datetime_complete.timestamp()), trial.number) for trial in improvements(study)]
    for at, number in [*found, (ended, found[-1][1])]:
        yield at, lambda number=number: forecast(number)


def autotft(task: Problem, seconds: float, seed: int) -> Incumbents:
    import optuna
    from neuralforecast import NeuralForecast
    from neuralforecast.auto import AutoTFT
    from neuralforecast.losses.pytorch import MQLoss

    angle = 2 * np.pi * task.table.step / SEASON
    table = task.table.assign(unique_id=task.table.series, ds=task.table.step, sine=np.sin(angle), cosine=np.cos(angle))
    known, tested = ["sine", "cosine", *task.known], table.left < task.horizon
    static = table.groupby("unique_id")[task.static].first()
    static = ((static - static.mean()) / static.std()).reset_index() if task.static else None
    models = []

    def space(trial: Any) -> dict[str, Any]:
        # Its default space, with up to 256 units and 2,000 steps of 1,024 windows, might not end one trial in time.
        return {
            "input_size": trial.suggest_categorical("input_size", [SEASON, 2 * SEASON, 3 * SEASON]),
            "hidden_size": trial.suggest_categorical("hidden_size", [16, 32, 48]),
            "n_head": trial.suggest_categorical("n_head", [2, 4]),
            "dropout": trial.suggest_categorical("dropout", [0.0, 0.1]),
            "learning_rate": trial.suggest_float("learning_rate", 0.001, 0.03, log=True),
            "scaler_type": trial.suggest_categorical("scaler_type", ["robust", "standard"]),
            "max_steps": trial.suggest_categorical("max_steps", [300, 600, 1000]),
            **{"batch_size": 64, "windows_batch_size": 64, "num_lr_decays": 3, "val_check_steps": 300},
            **{"futr_exog_list": known, "hist_exog_list": task.past, "stat_exog_list": task.static},
            **{"start_padding_enabled": True, "random_seed": seed},
            **{"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_checkpointing": False},
        }

    class Keeping(AutoTFT):
        def _fit_model(self, *args: Any, **kwargs: Any) -> Any:
            models.append(super()._fit_model(*args, **kwargs))
            return models[-1]

    tuner = Keeping(
        task.horizon,
        loss=MQLoss(quantiles=list(DECILES)),
        config=space,
        search_alg=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5),
        num_samples=1000,
        time_budget=max(1, 0.93 * seconds - clock()),  # The rest is for the last trial, and the refit on all history.
        backend="optuna",
    )
    forecaster = NeuralForecast([tuner], freq=1)
    forecaster.fit(table.loc[~tested, ["unique_id", "ds", "y", *known, *task.past]], static, val_size=task.horizon)
    ended, (tuner,) = clock(), forecaster.models
    print(f"{len(tuner.results.trials)} trials")

    def forecast(model: Any) -> np.ndarray:
        tuner.model = model
        found = forecaster.predict(futr_df=table.loc[tested, ["unique_id", "ds", *known]])
        found = found.sort_values(["unique_id", "ds"]).drop(columns=["unique_id", "ds"])
        return found.to_numpy(np.float64).reshape(-1, task.horizon, len(DECILES))

    found = [
        (clock(trial.datetime_complete.timestamp()), models[trial.number]) for trial in improvements(tuner.results)
    ]
    for at, model in [*found, (ended, models[-1])]:
        yield at, lambda model=model: forecast(model)


def main(peer: str, name: str, data: str, seconds: str, seed: str) -> None:
    task, curve = problem(name, Path(data)), []
    for at, forecast in {"stock": stock, "autotft": autotft}[peer](task, float(seconds), int(seed)):
        # Ordered and floored at zero, as tftexp's are.
        curve.append({"seconds": at, **score(task.actuals(), Forecast(np.sort(forecast(), axis=-1).clip(0)))})
        Path("curve.json").write_text(json.dumps(curve))


if __name__ == "__main__":
    main(*sys.argv[1:])
