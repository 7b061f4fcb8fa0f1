"""Run the backtest: forecast the test split with the selected model, its candidates and the baselines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tftexp.errors import SweepError
from tftexp.forecast.ensemble.calibration import Calibration
from tftexp.forecast.ensemble.model import Ensemble
from tftexp.forecast.ensemble.selection import ModelSelection, Selector
from tftexp.forecast.evaluate.backtest import BEST_TRIAL, CHOSEN, LAST, SEARCHED, SEASONAL, UNTUNED, Backtest
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.models.naive import NaiveModel
from tftexp.forecast.pipeline.candidates import Candidate, family_titles, untuned_candidate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.evaluate.forecast import Forecast
    from tftexp.forecast.models.base import Predictor
    from tftexp.forecast.pipeline.cache import FinishCache, Until
    from tftexp.forecast.pipeline.config import FinishConfig


def baselines(panel: Panel) -> dict[str, NaiveModel]:
    return {SEASONAL: NaiveModel(panel.schema.season), LAST: NaiveModel(1)}


def run_backtest(
    results: FinishCache,
    settings: FinishConfig,
    selector: Selector,
    selection: ModelSelection,
    rivals: Sequence[Candidate],
) -> tuple[Backtest, Forecast | None]:
    """Score the selection as it would have been made before the test split, and each of its candidates alone.

    Also return its forecast before calibration, if calibration changes it.
    """
    panel, test, trained_until = results.panel, results.splits.test, results.trained_until("test")

    def alone(members: list[Candidate], until: Until | None) -> Ensemble:
        return selector.calibrated(ModelSelection(members)).ensemble(until, trained_until)

    chosen = selection.ensemble("test", trained_until)
    # Neither of these two is averaged or refitted, so that only their settings differ.
    singles = {}
    if results.sweep.searched and settings.untuned and (untuned := untuned_candidate(results)):
        singles = {BEST_TRIAL: alone(selection.members[:1], None), UNTUNED: alone([untuned], None)}
    rivals = [rival for rival in rivals if not rival.is_naive]
    trials = [member for member in selection.members if member.trial]
    parts = (
        {SEARCHED: alone(trials, "test"), **{rival.key: alone([rival], "test") for rival in rivals}} if rivals else {}
    )

    windows = chosen.windows(panel, *test)
    every = [member for model in (chosen, *singles.values(), *parts.values()) for member in model.members]
    results.prefetch((every, windows.series, windows.origins))
    models: dict[str, Predictor] = {CHOSEN: chosen, **singles, **baselines(panel), **parts}
    best, titles = family_titles(results, trials[:1]), {SEARCHED: f"{family_titles(results, trials)} alone"}
    titles |= {BEST_TRIAL: f"{best}, best trial, no refit", UNTUNED: f"{best}, default settings, no refit"}
    titles |= {rival.key: f"{rival.name} alone" for rival in rivals if not rival.is_base}
    forecasts = {name: model.predict(panel, *test) for name, model in models.items()}
    if not forecasts[CHOSEN].is_finite:
        raise SweepError("The chosen model's test forecasts are not finite. Lower model.learning_rate.")
    backtest = Backtest(Actuals.cut(panel, *test), forecasts, titles)
    if chosen.calibration == Calibration() and not windows.updates:
        return backtest, None
    plain = replace(chosen, calibration=Calibration(), trained_until=None)
    return backtest, plain.predict(panel, windows.series, windows.origins).take(windows.asked)
