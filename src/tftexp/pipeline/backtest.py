"""Run the backtest: forecast the test split with the selected model, the single trials and the baselines."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tftexp.errors import SweepError
from tftexp.evaluate.backtest import BEST_TRIAL, CHOSEN, LAST, SEASONAL, UNTUNED, Backtest
from tftexp.evaluate.calibration import Calibration, fit_calibration
from tftexp.evaluate.metrics import Actuals
from tftexp.models.ensemble import Ensemble
from tftexp.models.naive import NaiveModel
from tftexp.pipeline.candidates import untuned_model

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.evaluate.forecast import Forecast
    from tftexp.models.base import ForecastModel
    from tftexp.pipeline.cache import FinishCache
    from tftexp.pipeline.config import FinishConfig
    from tftexp.pipeline.selection import ModelSelection


def baselines(panel: Panel) -> dict[str, ForecastModel]:
    return {SEASONAL: NaiveModel(panel.schema.season), LAST: NaiveModel(1)}


def backtest_models(models: Mapping[str, ForecastModel], panel: Panel, actuals: Actuals) -> Backtest:
    """Any models, and the baselines after them."""
    every = {**models, **baselines(panel)}
    return Backtest(
        actuals, {name: model.predict(panel, actuals.series, actuals.origins) for name, model in every.items()}
    )


def run_backtest(
    results: FinishCache, settings: FinishConfig, selection: ModelSelection, validation: Actuals
) -> tuple[Backtest, Forecast | None]:
    """Score the selection as it would have been made before the test split.

    Also return its forecast before calibration, if calibration changes it.
    """
    panel, test = results.panel, results.splits.test
    chosen = selection.ensemble("test" if settings.refit else None)
    singles = _single_trials(results, settings, selection, validation)
    results.prefetch([*chosen.members, *(single.members[0] for single in singles.values())], *test)
    backtest = backtest_models({CHOSEN: chosen, **singles}, panel, Actuals.cut(panel, *test))
    if not backtest.forecasts[CHOSEN].is_finite:
        raise SweepError("The chosen model's test forecasts are not finite. Lower model.learning_rate.")
    if chosen.calibration.intervals == Calibration().intervals:
        return backtest, None
    return backtest, replace(chosen, calibration=Calibration()).predict(panel, *test)


def _single_trials(
    results: FinishCache, settings: FinishConfig, selection: ModelSelection, validation: Actuals
) -> dict[str, Ensemble]:
    """The best trial and the untuned model. Neither is averaged or refitted, so that only their settings differ."""
    if not (results.sweep.searched and settings.untuned and (untuned := untuned_model(results))):
        return {}
    singles = {BEST_TRIAL: Ensemble([selection.members[0].model]), UNTUNED: Ensemble([untuned])}
    if selection.calibration is None:
        return singles
    windows = (results.panel, validation.series, validation.origins)
    return {
        name: replace(single, calibration=fit_calibration(validation, single.predict(*windows)))
        for name, single in singles.items()
    }
