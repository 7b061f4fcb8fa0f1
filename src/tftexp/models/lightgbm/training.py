"""Fit the trees on rank 0. The other ranks only take part in the reports, and leave it their cores."""

from __future__ import annotations

import math
import os
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightgbm import Booster, Dataset

from tftexp.evaluate.objective import losses
from tftexp.features.preprocessor import Preprocessor, training_preprocessor
from tftexp.features.sampling import origin_range
from tftexp.features.window_stats import observe
from tftexp.models.family import Fitted, TrainingRun
from tftexp.models.lightgbm.features import make_table
from tftexp.models.lightgbm.model import LightGBMModel, forecast_tables
from tftexp.models.mean import MeanRegression

if TYPE_CHECKING:
    from tftexp.evaluate.metrics import Actuals

_REPORTS = 5
_STEPS_PER_WINDOW, _ROWS_PER_POINT, _WINDOWS_PER_BATCH = 4, 8, 2048
_RECENCY = 0.7
"""Origins are drawn as a uniform number to this power, which favours later ones."""
_TARGET_LIMIT = 30.0
_LATE, _MIN_HELD_OUT = 0.8, 50
"""The spread is fitted to errors after this share of each series, made by trees that have not seen those steps."""
_HELD_OUT_ROUNDS = 0.6
_SPREAD = {"objective": "gamma", "num_leaves": 15, "min_data_in_leaf": 200, "learning_rate": 0.08}
_SPREAD_ROUNDS, _MIN_ERROR = 60, 0.01


@dataclass(frozen=True)
class _Examples:
    features: np.ndarray
    target: np.ndarray
    late: np.ndarray


def fit(run: TrainingRun, validation: Actuals) -> Fitted | None:
    trial, panel, ends = run.trial, run.panel, run.splits.train_end
    rounds = sorted({math.ceil(run.config.num_iterations * (stage + 1) / _REPORTS) for stage in range(_REPORTS)})
    if trial.rank != 0:
        for stage in range(len(rounds)):
            trial.report(None, stage)
            if trial.mean(None):
                break
        return None

    model = _with_spread(run, training_preprocessor(panel, run.panel_dir, ends, None), ends)
    start = time.monotonic()
    tables = list(forecast_tables(panel, model.preprocessor, validation.series, validation.origins))
    table_seconds, values = time.monotonic() - start, {}
    for stage, total in enumerate(rounds):
        _boost(model.centre, total - (rounds[stage - 1] if stage else 0), run.deadline)
        start = time.monotonic()
        found = losses(validation, model.predict_tables(tables, num_threads=_threads()))
        trial.set_user_attr("validation_seconds", round(table_seconds + time.monotonic() - start, 3))
        trial.log({"val_loss": found[run.objective], "val_mase": found["mase"], "val_wql": found["wql"]}, stage)
        values[total] = trial.report(found[run.objective], stage)
        if trial.mean(run.out_of_time):
            break
    best = min(values, key=values.__getitem__)
    trial.set_user_attr("best_epoch", rounds.index(best))
    model = replace(model, centre=Booster(model_str=model.centre.model_to_string(num_iteration=best)))
    return Fitted(replace(model, mean=MeanRegression.fit(model, panel, ends)), values[best], model.leaf_count)


def refit(run: TrainingRun, fitted: LightGBMModel, ends: np.ndarray) -> LightGBMModel | None:
    """Trees are not trained on, but grown afresh, as many as validation chose."""
    if run.trial.rank != 0:
        return None
    model = _with_spread(run, fitted.preprocessor.extended(run.panel, ends), ends)
    _boost(model.centre, fitted.centre.num_trees(), run.deadline)
    if run.out_of_time:
        raise TimeoutError("time_limit did not leave time to grow all trees")
    return replace(model, mean=MeanRegression.fit(model, run.panel, ends))


def _with_spread(run: TrainingRun, preprocessor: Preprocessor, ends: np.ndarray) -> LightGBMModel:
    """A model whose spread is fitted, and whose centre has its data but no tree yet."""
    examples, config = _draw_examples(run, preprocessor, ends), run.config
    late, early = examples.late, ~examples.late
    if min(late.sum(), early.sum()) < _MIN_HELD_OUT:
        late = early = np.ones_like(late)
    held_out = _booster(run, examples.features[early], examples.target[early])
    # Under a time limit, most of the time must remain for the trees that forecast.
    deadline = time.time() + (run.deadline - time.time()) / 3
    _boost(held_out, math.ceil(_HELD_OUT_ROUNDS * config.num_iterations), deadline)
    error = examples.target[late] - held_out.predict(examples.features[late], num_threads=_threads())

    spread = _booster(run, examples.features[late], np.abs(error) + _MIN_ERROR, **_SPREAD)
    _boost(spread, _SPREAD_ROUNDS, run.deadline)
    standardised = error / spread.predict(examples.features[late], num_threads=_threads())
    # Centred on their median, since the bias of one period says little about the next.
    quantiles = np.quantile(standardised, config.levels.values) - np.median(standardised)
    centre = _booster(run, examples.features, examples.target)
    return LightGBMModel(config, preprocessor, centre, spread, quantiles.tolist())


def _draw_examples(run: TrainingRun, preprocessor: Preprocessor, ends: np.ndarray) -> _Examples:
    panel, random = run.panel, np.random.default_rng(run.trial.seed)
    first, counts = origin_range(panel, ends)
    width = min(_STEPS_PER_WINDOW, panel.schema.horizon)
    size = math.ceil(min(run.config.max_rows, _ROWS_PER_POINT * counts.sum()) / width)
    all_series = random.choice(len(panel), size, p=counts / counts.sum())
    all_origins = first[all_series] + (counts[all_series] * random.random(size) ** _RECENCY).astype(np.int64)
    parts = []
    for start in range(0, size, _WINDOWS_PER_BATCH):
        series, origins = (values[start : start + _WINDOWS_PER_BATCH] for values in (all_series, all_origins))
        ahead = random.integers(panel.schema.horizon, size=(len(series), width))
        table, steps = make_table(panel, preprocessor, series, origins, ahead, ends[series]), origins[:, None] + ahead
        target = (observe(panel, series, steps, ends[series]) - table.level) / np.where(table.scale > 0, table.scale, 1)
        kept = ~np.isnan(target) & (table.scale > 0)
        if not start and not kept.any():  # A table of zeros has no scale, but LightGBM needs some example.
            target, kept = np.zeros_like(target), ~kept
        late = steps >= _LATE * ends[series, None]
        parts.append((table.features[kept], target[kept].clip(-_TARGET_LIMIT, _TARGET_LIMIT), late[kept]))
    examples = _Examples(*map(np.concatenate, zip(*parts, strict=True)))
    run.trial.processed["samples"] += len(examples.target)
    return examples


def _booster(run: TrainingRun, features: np.ndarray, target: np.ndarray, **changes: Any) -> Booster:
    config = run.config
    parameters = {
        "objective": "huber",
        "alpha": 0.5,
        "learning_rate": config.learning_rate,
        "num_leaves": config.num_leaves,
        "min_data_in_leaf": config.min_data_in_leaf,
        "feature_fraction": config.feature_fraction,
        "lambda_l2": config.lambda_l2,
        "max_bin": 127,
        "feature_pre_filter": False,
        "seed": run.trial.seed % 2**31,
        "num_threads": _threads(),
        # With these two, the trees do not depend on the number of threads.
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
        **changes,
    }
    return Booster(parameters, Dataset(features, target, params=parameters))


def _boost(booster: Booster, rounds: int, deadline: float) -> None:
    for _ in range(rounds):
        booster.update()
        if time.time() >= deadline:
            return


def _threads() -> int:
    return torch.get_num_threads() * int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
