"""Model selection: which candidates to average, and how to calibrate them. It reads only the validation split."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tftexp.evaluate.calibration import MIN_POINTS, Calibration, fit_calibration
from tftexp.evaluate.metrics import Actuals, terms
from tftexp.evaluate.objective import losses
from tftexp.models.ensemble import Ensemble

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.evaluate.forecast import Forecast
    from tftexp.models.base import ForecastModel
    from tftexp.pipeline.cache import Until
    from tftexp.pipeline.candidates import Candidate

MIN_GAIN = 0.002
"""The share of the validation loss that a member must save: each one costs two refits and slows every forecast."""
SMALL_DATASET = 500
"""Back-to-back horizons in the training split, over all series."""


@dataclass(frozen=True)
class ModelSelection:
    members: list[Candidate]
    """The best single candidate is the first."""
    gain: float = 0.0
    """The share of that candidate's validation loss that averaging saved."""
    median: Candidate | None = None
    """As in `Ensemble`."""
    calibration: Calibration | None = None

    def ensemble(self, until: Until | None = None) -> Ensemble:
        """With its models refitted up to `until`; with None, as they were validated."""

        def fitted(candidate: Candidate) -> ForecastModel:
            return candidate.refit(until) if until else candidate.model

        median = None if self.median is None else fitted(self.median)
        return Ensemble([fitted(member) for member in self.members], self.calibration or Calibration(), median)

    def describe(self, refitted: bool) -> str:
        names = [member.name for member in self.members]
        text = f"The chosen model is {names[0]}"
        if len(names) > 1:
            listed = f"{', '.join(names[:-1])} and {names[-1]}"
            if all(member.trial for member in self.members):
                listed = f"trials {listed.replace('trial ', '')}"
            text = f"The chosen model averages {listed} ({self.gain:.1%} less validation loss than {names[0]} alone)"
        steps = {"refitted on all history": refitted, "calibrated on validation": self.calibration is not None}
        done = " and ".join(step for step, happened in steps.items() if happened)
        text = f"{text}, {done}." if done else f"{text}."
        if self.median is not None:
            text += (
                f" Its median is {self.median.name}, which the network did not clearly beat on this small table;"
                " the network gives the intervals."
            )
        return text


def select_model(
    candidates: Sequence[Candidate],
    panel: Panel,
    validation: Actuals,
    *,
    objective: str,
    most: int,
    calibrate: bool,
    simpler: Candidate | None = None,
) -> ModelSelection:
    """Average up to `most` of the candidates, which come best first.

    A `simpler` candidate supplies the median unless that average is significantly better.
    """

    def forecast(selection: ModelSelection) -> Forecast:
        return selection.ensemble().predict(panel, validation.series, validation.origins)

    def loss(members: Sequence[int]) -> float:
        return losses(validation, forecast(ModelSelection([candidates[member] for member in members])))[objective]

    members = choose_members(range(len(candidates)), loss, most)
    gain = 1 - loss(members) / loss([0]) if len(members) > 1 else 0.0
    selection = ModelSelection([candidates[member] for member in members], gain)
    if simpler is not None:
        recentred = replace(selection, median=simpler)
        if not significantly_better(validation, forecast(selection), forecast(recentred)):
            selection = recentred
    if calibrate and validation.observed.sum() >= MIN_POINTS:
        return replace(selection, calibration=fit_calibration(validation, forecast(selection)))
    return selection


def choose_members(candidates: Sequence[int], loss: Callable[[Sequence[int]], float], most: int) -> list[int]:
    """Forward selection: start from the first candidate, and keep adding the one that lowers `loss` most."""
    chosen, rest = [candidates[0]], list(candidates[1:])
    lowest = loss(chosen) if rest else math.inf
    while rest and len(chosen) < most:
        value, candidate = min((loss([*chosen, candidate]), candidate) for candidate in rest)
        if not value < lowest * (1 - MIN_GAIN):
            break
        chosen.append(candidate)
        rest.remove(candidate)
        lowest = value
    return chosen


def is_small_dataset(panel: Panel, train_end: np.ndarray) -> bool:
    """Whether a network's win over the linear forecast is likely to be luck.

    A network memorises a small table within a few hundred steps, and the best of many epochs and trials then looks
    good on validation by chance. Known covariates change that, because the linear forecast cannot use them.
    """
    schema = panel.schema
    return not (schema.declared_known or schema.holidays) and bool(train_end.sum() < SMALL_DATASET * schema.horizon)


def significantly_better(actuals: Actuals, forecast: Forecast, rival: Forecast) -> bool:
    """Whether the median's scaled error is lower by two standard errors over the windows."""
    gains = (terms(actuals, rival)["scaled"] - terms(actuals, forecast)["scaled"]).sum(axis=1)
    return len(gains) > 1 and bool(gains.mean() > 2 * gains.std(ddof=1) / math.sqrt(len(gains)))
