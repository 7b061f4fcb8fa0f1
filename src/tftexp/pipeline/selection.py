"""What validation decides, and the backtest of that decision. The test period plays no part until `run_backtest`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tftexp.data.splits import Splits
from tftexp.errors import SweepError
from tftexp.evaluate.backtest import BEST_TRIAL, CHOSEN, UNTUNED, Backtest
from tftexp.evaluate.calibration import MIN_POINTS, UNCALIBRATED, combine, fit_factors, never_negative
from tftexp.evaluate.doubt import clearly_better, in_doubt
from tftexp.evaluate.ensemble import choose_members
from tftexp.evaluate.metrics import Actuals
from tftexp.evaluate.objective import SIZE, objectives, validation_loss
from tftexp.pipeline.cache import Steps
from tftexp.pipeline.config import FinishConfig
from tftexp.task import TrialRecord


@dataclass(frozen=True)
class Choice:
    trials: list[TrialRecord]
    """The members of the ensemble; the best trial is the first."""
    calibrated: bool
    factors: tuple[float, ...]
    gain: float
    """The share of the best trial's validation loss that averaging saved."""
    linear_median: bool = False

    def models(self, steps: Steps, until: Literal["test", "end"] | None) -> list[Path]:
        """Refitted up to `until`; with None, as the trials left them."""
        return [steps.refit(trial, until) if until else steps.model(trial) for trial in self.trials]

    def in_words(self, refitted: bool) -> str:
        numbers = [str(trial.number) for trial in self.trials]
        text = f"The chosen model is trial {numbers[0]}"
        if len(numbers) > 1:
            text = f"The chosen model averages trials {', '.join(numbers[:-1])} and {numbers[-1]}"
            text += f" ({self.gain:.1%} less validation loss than trial {numbers[0]} alone)"
        done = ["refitted on all history"] * refitted + ["calibrated on validation"] * self.calibrated
        text = f"{text}, {' and '.join(done)}." if done else f"{text}."
        if self.linear_median:
            text += (
                " Its median is the linear forecast, which the network did not clearly beat on this small table;"
                " the network gives the intervals."
            )
        return text


def choose(steps: Steps, settings: FinishConfig, periods: Splits) -> Choice:
    # An average of several networks would undo a search for a small one.
    most = 1 if SIZE in objectives(steps.cfg) else settings.ensemble
    candidates = steps.candidates(1 if most == 1 else 2 * most)
    doubted = in_doubt(steps.panel, periods.train_end)
    if len(candidates) == 1 and not (settings.calibrate or doubted):
        return Choice(candidates, False, UNCALIBRATED, 0.0)
    actuals, floored = Actuals.cut(steps.panel, *periods.validation), never_negative(steps.panel, *periods.validation)
    raw = steps.forecasts([steps.model(trial) for trial in candidates], *periods.validation)

    def averaged(members: Sequence[int]) -> np.ndarray:
        return combine([raw[member] for member in members], floored)

    def loss(members: Sequence[int]) -> float:
        return validation_loss(steps.cfg, actuals, averaged(members))

    members = choose_members(range(len(candidates)), loss, most)
    gain = 1 - loss(members) / loss([0]) if len(members) > 1 else 0.0
    choice, forecast = Choice([candidates[member] for member in members], False, UNCALIBRATED, gain), averaged(members)
    if doubted:
        linear = combine(steps.forecasts(choice.models(steps, None), *periods.validation, linear_median=True), floored)
        if not clearly_better(actuals, forecast, linear):
            choice, forecast = replace(choice, linear_median=True), linear
    if settings.calibrate and actuals.observed.sum() >= MIN_POINTS:
        return replace(choice, calibrated=True, factors=fit_factors(actuals, forecast))
    return choice


def run_backtest(steps: Steps, settings: FinishConfig, periods: Splits, choice: Choice) -> tuple[Backtest, np.ndarray]:
    """Score the choice as it would have been made before the test period. Also return its uncalibrated forecast."""
    panel, members = steps.panel, choice.models(steps, "test" if settings.refit else None)
    # Tuning is judged between two single trials, neither refitted, so that only their settings differ.
    singles = {}
    if steps.sweep.searched and settings.untuned and (untuned := steps.untuned()):
        singles = {BEST_TRIAL: steps.model(choice.trials[0]), UNTUNED: untuned}
    factors = [UNCALIBRATED] * len(singles)
    if choice.calibrated and singles:
        actuals, floored = Actuals.cut(panel, *periods.validation), never_negative(panel, *periods.validation)
        validated = steps.forecasts(list(singles.values()), *periods.validation)
        factors = [fit_factors(actuals, combine([forecast], floored)) for forecast in validated]

    if choice.linear_median:
        of_members = steps.forecasts(members, *periods.test, linear_median=True)
        of_singles = steps.forecasts(list(singles.values()), *periods.test)
    else:  # One launch serves both.
        raw = steps.forecasts([*members, *singles.values()], *periods.test)
        of_members, of_singles = raw[: len(members)], raw[len(members) :]
    floored = never_negative(panel, *periods.test)
    forecasts = {CHOSEN: combine(of_members, floored, choice.factors)}
    for name, forecast, own_factors in zip(singles, of_singles, factors, strict=True):
        forecasts[name] = combine([forecast], floored, own_factors)
    if not np.isfinite(forecasts[CHOSEN]).all():
        raise SweepError("The chosen model's test forecasts are not finite. Lower model.learning_rate.")
    return Backtest.with_baselines(panel, Actuals.cut(panel, *periods.test), forecasts), combine(of_members, floored)
