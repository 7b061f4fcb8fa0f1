"""Fit the trees on rank 0. The other ranks only take part in the reports, and leave it their cores."""

from __future__ import annotations

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightgbm import Booster, Dataset, train

from tftexp.forecast.base.profile import observe
from tftexp.forecast.evaluate.objective import losses
from tftexp.forecast.features.prepared import extended, prepared
from tftexp.forecast.features.preprocessor import Preprocessor
from tftexp.forecast.models.family import Fitted, TrainingRun
from tftexp.forecast.models.lightgbm.features import make_table
from tftexp.forecast.models.lightgbm.model import LightGBMModel, forecast_tables
from tftexp.forecast.models.mean import MeanRegression
from tftexp.forecast.windows.sampling import cut_histories, origin_range

if TYPE_CHECKING:
    from tftexp.forecast.evaluate.metrics import Actuals

_REPORTS, _LEAST_STAGES, _MIN_GAIN = 5, 2, 0.003
_STEPS_PER_WINDOW, _ROWS_PER_POINT, _WINDOWS_PER_BATCH = 8, 8, 256
_RECENCY = 0.7
"""Origins are drawn as a uniform number to this power, which favours later ones."""
_UPDATE_ROWS, _UPDATE_ROUNDS, _UPDATE_RECENCY = 0.25, 30, 0.3
_TARGET_LIMIT = 30.0
_LATE, _MIN_HELD_OUT = 0.7, 50
"""The spread is fitted to errors after this share of each series, made by trees that have not seen those steps."""
_HELD_OUT_ROUNDS = 0.3
_SPREAD = {
    "objective": "gamma",
    "num_leaves": 15,
    "min_data_in_leaf": 200,
    "learning_rate": 0.08,
}
_SPREAD_ROUNDS, _MIN_ERROR = 60, 0.01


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

    model = _with_spread(run, prepared(panel, run.panel_dir, ends, run.config.effects), ends, run.config.num_iterations)
    start = time.monotonic()
    tables = list(forecast_tables(panel, model.preprocessor, validation.series, validation.origins))
    table_seconds, values = time.monotonic() - start, {}
    for stage, total in enumerate(rounds):
        _boost(model.centre, total - (rounds[stage - 1] if stage else 0), run.deadline)
        start = time.monotonic()
        found = losses(validation, model.predict_tables(tables, num_threads=_threads()), run.objective)
        trial.set_user_attr("validation_seconds", round(table_seconds + time.monotonic() - start, 3))
        trial.log({"val_loss": found[run.objective], "val_mase": found["mase"], "val_wql": found["wql"]}, stage)
        values[total] = trial.report(found[run.objective], stage)
        *earlier, latest = values.values()
        # Each stage doubles the cost of the refits and of every forecast, so it has to show a gain.
        if trial.mean(run.out_of_time or (stage >= _LEAST_STAGES and not latest < (1 - _MIN_GAIN) * min(earlier))):
            break
    best = min(values, key=values.__getitem__)
    trial.set_user_attr("best_epoch", rounds.index(best))
    model = replace(model, centre=Booster(model_str=model.centre.model_to_string(num_iteration=best)))
    mean = MeanRegression.fit(model, panel, ends)
    forecast = mean.apply(panel, *run.splits.validation, model.predict_tables(tables, num_threads=_threads()))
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
    return replace(model, mean=MeanRegression.fit(model, run.panel, ends))


def update(run: TrainingRun, fitted: LightGBMModel, ends: np.ndarray) -> LightGBMModel | None:
    """Add a few trees. The old ones correct the old linear forecast, so that stays, as do the spread and the mean."""
    if run.trial.rank != 0:
        return None
    preprocessor = fitted.preprocessor.extended(run.panel, ends, fitted.preprocessor.baseline)
    fewer = replace(run.config, max_rows=max(100, round(_UPDATE_ROWS * run.config.max_rows)))
    examples = _draw_examples(replace(run, config=fewer), preprocessor, ends, _UPDATE_RECENCY)
    parameters = _parameters(run)
    rounds = min(_UPDATE_ROUNDS, math.ceil(fitted.centre.num_trees() / 4))
    data = Dataset(examples.features, examples.target, params=parameters)
    return replace(fitted, preprocessor=preprocessor, centre=train(parameters, data, rounds, init_model=fitted.centre))


def _with_spread(run: TrainingRun, preprocessor: Preprocessor, ends: np.ndarray, rounds: int) -> LightGBMModel:
    """A model whose spread is fitted, and whose centre has its data but no tree yet."""
    examples, config = _draw_examples(run, preprocessor, ends), run.config
    late, early = examples.late, ~examples.late
    if min(late.sum(), early.sum()) < _MIN_HELD_OUT:
        late = early = np.ones_like(late)
    held_out = _booster(run, examples.features[early], examples.target[early])
    # Under a time limit, most of the time must remain for the trees that forecast.
    deadline = time.time() + (run.deadline - time.time()) / 3
    _boost(held_out, math.ceil(_HELD_OUT_ROUNDS * rounds), deadline)
    error = examples.target[late] - held_out.predict(examples.features[late], num_threads=_threads())

    spread = _booster(run, examples.features[late], np.abs(error) + _MIN_ERROR, **_SPREAD)
    _boost(spread, _SPREAD_ROUNDS, run.deadline)
    standardised = error / spread.predict(examples.features[late], num_threads=_threads())
    # Centred on their median, since the bias of one period says little about the next.
    quantiles = np.quantile(standardised, config.levels.values) - np.median(standardised)
    centre = _booster(run, examples.features, examples.target)
    return LightGBMModel(config, preprocessor, centre, spread, quantiles.tolist())


def _draw_examples(
    run: TrainingRun, preprocessor: Preprocessor, ends: np.ndarray, recency: float = _RECENCY
) -> _Examples:
    panel, random = run.panel, np.random.default_rng(run.trial.seed)
    first, counts = origin_range(panel, ends)
    width = min(_STEPS_PER_WINDOW, panel.schema.horizon)
    size = math.ceil(min(run.config.max_rows, _ROWS_PER_POINT * counts.sum()) / width)
    all_series = random.choice(len(panel), size, p=counts / counts.sum())
    all_origins = first[all_series] + (counts[all_series] * random.random(size) ** recency).astype(np.int64)
    all_ahead = random.integers(panel.schema.horizon, size=(size, width))

    def examples_from(start: int) -> tuple[np.ndarray, ...]:
        series, origins, ahead = (
            one[start : start + _WINDOWS_PER_BATCH] for one in (all_series, all_origins, all_ahead)
        )
        firsts = cut_histories(panel, series, origins) if len(panel) > 1 else None
        table = make_table(panel, preprocessor, series, origins, ahead, ends[series], firsts)
        steps = origins[:, None] + ahead
        target = (observe(panel, series, steps, ends[series]) - table.base) / np.where(table.scale > 0, table.scale, 1)
        kept = ~np.isnan(target) & (table.scale > 0)
        if not start and not kept.any():  # A table of zeros has no scale, but LightGBM needs some example.
            target, kept = np.zeros_like(target), ~kept
        late = steps >= _LATE * ends[series, None]
        return table.features[kept], target[kept].clip(-_TARGET_LIMIT, _TARGET_LIMIT), late[kept]

    run.trial.status("drawing examples for the trees")
    with ThreadPoolExecutor(_threads()) as pool:
        parts = list(pool.map(examples_from, range(0, size, _WINDOWS_PER_BATCH)))
    examples = _Examples(*map(np.concatenate, zip(*parts, strict=True)))
    run.trial.processed["samples"] += len(examples.target)
    return examples


def _booster(run: TrainingRun, features: np.ndarray, target: np.ndarray, **changes: Any) -> Booster:
    parameters = _parameters(run) | changes
    return Booster(parameters, Dataset(features, target, params=parameters))


def _parameters(run: TrainingRun) -> dict[str, Any]:
    config = run.config
    return {
        "objective": "huber",
        "alpha": 0.25,
        "learning_rate": config.learning_rate,
        "num_leaves": config.num_leaves,
        "min_data_in_leaf": config.min_data_in_leaf,
        "feature_fraction": config.feature_fraction,
        "lambda_l2": config.lambda_l2,
        "extra_trees": config.extra_trees,
        "max_bin": 63,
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
    return torch.get_num_threads() * int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
