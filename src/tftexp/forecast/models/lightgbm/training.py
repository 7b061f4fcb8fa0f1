"""Fit the trees on rank 0. The other ranks only take part in the reports, and leave it their cores."""

from __future__ import annotations

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
import torch
from lightgbm import Booster, Dataset, train

from tftexp.forecast.base import Lookback
from tftexp.forecast.data.panel import observe
from tftexp.forecast.features.prepared import extended, prepared
from tftexp.forecast.features.preprocessor import Preprocessor
from tftexp.forecast.models.family import Fitted, TrainingRun
from tftexp.forecast.models.lightgbm.features import make_table
from tftexp.forecast.models.lightgbm.model import LightGBMModel, forecast_tables, sum_of_trees
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.windows.sampling import origin_range, whole_windows

if TYPE_CHECKING:
    from tftexp.forecast.evaluate.metrics import Actuals

_MOST_THREADS = 16
"""On so few rows, more threads than these, or than the physical cores, make LightGBM slower."""
_REPORTS, _LEAST_STAGES = 5, 2
_WINDOWS_PER_BATCH, _MIN_HELD_OUT, _MIN_ERROR = 256, 50, 0.01


@dataclass(frozen=True)
class _Examples:
    features: np.ndarray
    target: np.ndarray
    late: np.ndarray


def fit(run: TrainingRun, validation: Actuals) -> Fitted | None:
    trial, panel, ends = run.trial, run.panel, run.splits.train_end
    rounds = sorted({math.ceil(run.config.num_iterations / 2**stage) for stage in range(_REPORTS)})
    if trial.rank != 0:
        for stage in range(len(rounds)):
            trial.report(None, stage)
            if trial.mean(None):
                break
        return None

    model = _with_spread(run, prepared(panel, run.panel_dir, ends, run.stages), ends, run.config.num_iterations)
    tables = list(forecast_tables(panel, model.preprocessor, validation.series, validation.origins))
    values: dict[int, float] = {}
    for stage, total in enumerate(rounds):
        _boost(model.centre, total - (rounds[stage - 1] if stage else 0), run.deadline)
        forecast = model.predict_tables(tables, num_threads=_threads())
        values[total] = trial.report(run.logged_loss(validation, forecast, stage), stage)
        if (best := min(values, key=values.__getitem__)) == total:
            best_forecast = forecast
        *earlier, latest = values.values()
        # Each stage doubles the cost of the refits and of every forecast, so it has to show a gain.
        stalls = stage >= _LEAST_STAGES and not latest < (1 - run.config.boosting.least_gain) * min(earlier)
        if trial.mean(run.out_of_time or stalls):
            break
    trial.set_user_attr("best_epoch", rounds.index(best))
    model = replace(model, centre=Booster(model_str=model.centre.model_to_string(num_iteration=best)))
    mean = _mean(run, model, ends)
    forecast = mean.apply(panel, *run.splits.validation, best_forecast)
    return Fitted(replace(model, mean=mean), values[best], model.leaf_count, forecast)


def refit(run: TrainingRun, fitted: LightGBMModel, ends: np.ndarray) -> LightGBMModel | None:
    """Trees are not trained on, but grown afresh, as many as validation chose."""
    if run.trial.rank != 0:
        return None
    model = _with_spread(
        run, extended(fitted.preprocessor, run.panel, run.panel_dir, ends), ends, fitted.centre.num_trees()
    )
    run.trial.status(f"growing {fitted.centre.num_trees():,} trees")
    _boost(model.centre, fitted.centre.num_trees(), run.deadline)
    if run.out_of_time:
        raise TimeoutError("time_limit did not leave time to grow all trees")
    return replace(model, mean=_mean(run, model, ends))


def update(run: TrainingRun, fitted: LightGBMModel, ends: np.ndarray) -> LightGBMModel | None:
    """Add a few trees. The old ones correct the old base forecast, so that stays, as do the spread and the mean."""
    if run.trial.rank != 0:
        return None
    preprocessor = fitted.preprocessor.extended(run.panel, ends, fitted.preprocessor.stages.base)
    rules = run.config.boosting
    fewer = replace(run.config, max_rows=max(100, round(rules.update_rows * run.config.max_rows)))
    examples = _draw_examples(replace(run, config=fewer), preprocessor, ends, rules.update_recency)
    parameters = _parameters(run)
    rounds = min(rules.update_rounds, math.ceil(fitted.centre.num_trees() / 4))
    data = Dataset(examples.features, examples.target, params=parameters)
    return replace(fitted, preprocessor=preprocessor, centre=train(parameters, data, rounds, init_model=fitted.centre))


def _with_spread(run: TrainingRun, preprocessor: Preprocessor, ends: np.ndarray, rounds: int) -> LightGBMModel:
    """A model whose spread is fitted, and whose centre has its data but no tree yet."""
    config, rules = run.config, run.config.boosting
    examples = _draw_examples(run, preprocessor, ends, rules.recency)
    late, early = examples.late, ~examples.late
    if min(late.sum(), early.sum()) < _MIN_HELD_OUT:
        late = early = np.ones_like(late)
    # Binning the features takes as long as many trees, so the three boosters share it.
    data = Dataset(examples.features, examples.target, params=_parameters(run)).construct()
    held_out = _booster(run, _rows_of(data, early))
    # Under a time limit, most of the time must remain for the trees that forecast.
    deadline = time.time() + (run.deadline - time.time()) / 3
    _boost(held_out, math.ceil(rules.held_out_rounds * rounds), deadline)
    error = examples.target[late] - sum_of_trees(held_out, examples.features[late], num_threads=_threads())

    smaller = {"num_leaves": rules.spread_leaves, "min_data_in_leaf": rules.spread_leaf_rows}
    sizes = np.abs(error) + _MIN_ERROR
    errors = _rows_of(data, late).set_label(sizes)
    spread = _booster(run, errors, objective="gamma", learning_rate=rules.spread_rate, **smaller)
    _boost(spread, rules.spread_rounds, run.deadline)
    standardised = error / spread.predict(examples.features[late], num_threads=_threads())
    # Centred on their median, since the bias of one period says little about the next.
    quantiles = np.quantile(standardised, config.levels.values) - np.median(standardised)
    return LightGBMModel(config, preprocessor, _booster(run, data), spread, quantiles.tolist())


def _mean(run: TrainingRun, model: LightGBMModel, ends: np.ndarray) -> MeanRegression:
    windows = whole_windows(run.panel, ends)
    forecast = model.predict_tables(forecast_tables(run.panel, model.preprocessor, *windows), num_threads=_threads())
    return MeanRegression.fit_to(run.panel, *windows, forecast, run.config.mean)


def _draw_examples(run: TrainingRun, preprocessor: Preprocessor, ends: np.ndarray, recency: float) -> _Examples:
    panel, rules, random = run.panel, run.config.boosting, np.random.default_rng(run.trial.seed)
    first, counts = origin_range(panel, ends)
    width = min(rules.steps_per_window, panel.schema.horizon)
    size = math.ceil(min(run.config.max_rows, rules.rows_per_point * counts.sum()) / width)
    all_series = random.choice(len(panel), size, p=counts / counts.sum())
    all_origins = first[all_series] + (counts[all_series] * random.random(size) ** recency).astype(np.int64)
    all_ahead = random.integers(panel.schema.horizon, size=(size, width))

    def examples_from(start: int) -> tuple[np.ndarray, ...]:
        series, origins, ahead = (
            one[start : start + _WINDOWS_PER_BATCH] for one in (all_series, all_origins, all_ahead)
        )
        windows = Lookback.whole(panel, series, origins, ends)
        table = make_table(preprocessor, preprocessor.cut_histories(windows) if len(panel) > 1 else windows, ahead)
        steps = origins[:, None] + ahead
        target = (observe(panel, series, steps, ends[series]) - table.base) / np.where(table.scale > 0, table.scale, 1)
        kept = ~np.isnan(target) & (table.scale > 0)
        if not start and not kept.any():  # A table of zeros has no scale, but LightGBM needs some example.
            target, kept = np.zeros_like(target), ~kept
        late = steps >= rules.late * ends[series, None]
        return table.features[kept], target[kept].clip(-rules.target_limit, rules.target_limit), late[kept]

    run.trial.status("drawing examples for the trees")
    with ThreadPoolExecutor(_threads()) as pool:
        parts = list(pool.map(examples_from, range(0, size, _WINDOWS_PER_BATCH)))
    examples = _Examples(*map(np.concatenate, zip(*parts, strict=True)))
    run.trial.processed["samples"] += len(examples.target)
    return examples


def _rows_of(data: Dataset, wanted: np.ndarray) -> Dataset:
    return data.subset(np.flatnonzero(wanted).tolist()).construct()


def _booster(run: TrainingRun, data: Dataset, **changes: Any) -> Booster:
    return Booster(_parameters(run) | changes, data)


def _parameters(run: TrainingRun) -> dict[str, Any]:
    config = run.config
    return {
        "objective": "huber",
        "alpha": config.boosting.huber,
        "learning_rate": config.learning_rate,
        "num_leaves": config.num_leaves,
        "min_data_in_leaf": config.min_data_in_leaf,
        "feature_fraction": config.feature_fraction,
        "lambda_l2": config.lambda_l2,
        "extra_trees": config.extra_trees,
        "max_bin": config.boosting.max_bin,
        "feature_pre_filter": False,
        "seed": run.trial.seed % 2**31,
        "num_threads": _threads(),
        # With these two, the trees do not depend on the number of threads.
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }


def _boost(booster: Booster, rounds: int, deadline: float) -> None:
    for _ in range(rounds):
        booster.update()
        if time.time() >= deadline:
            return


def _threads() -> int:
    given = torch.get_num_threads() * int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(given, psutil.cpu_count(logical=False) or given, _MOST_THREADS)
