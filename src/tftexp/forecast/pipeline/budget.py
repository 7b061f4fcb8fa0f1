"""`time_limit`: how long finishing will take, and which of its steps to leave out when time is short.

Costs that grow with the data and the model are scaled from the best trial's own time. The rest are constants, measured
on two CPU cores and rounded up.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tftexp.forecast.evaluate.what_if import count_scenarios
from tftexp.forecast.pipeline.cache import CHALLENGER_FITS
from tftexp.forecast.pipeline.config import FinishConfig
from tftexp.forecast.pipeline.steps import EXIT_SECONDS, LAUNCH_SECONDS, steps_of
from tftexp.forecast.pipeline.stored import MODEL, VALIDATION_FORECAST, StoredModel

if TYPE_CHECKING:
    from tftexp import Sweep
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.data.splits import Splits

_CHALLENGER_SHARE, _CHALLENGER_SECONDS = 0.3, (3.0, 60.0)
"""The challengers get this share of the time that is left after start-up, if each fit then has at least the first of
these times. It needs no more than the second."""
_FIRST_TRIAL_SHARE = 0.5
"""Of the time that remains before anything has been measured."""
_OPTIONAL = {
    "calibrate": "the calibration",
    "backtest": "the backtest",
    "log_model": "the MLflow model",
    "refit": "the refit",
    "reweigh": "the weights from the test period",
    "untuned": "the comparison with the default settings",
    "explain": "the explanations",
}
"""The steps that can be left out, the most useful first. Further members of the ensemble come last."""


@dataclass(frozen=True)
class Costs:
    """In seconds, for one model."""

    validation: float
    test: float
    future: float
    refit: float
    explains: bool
    challenger_refit: float = 0.0
    """Of all challengers together."""
    effects: float = 0.0

    def of(self, steps: FinishConfig, trials: int) -> float:
        """All of finishing, with this many complete trials to choose from."""
        config = replace(steps, ensemble=min(steps.members, trials), untuned=steps.untuned and trials > 1)
        return sum(step.seconds(self, config) for step in steps_of(config))

    def launch(self, models: int, each: float) -> float:
        """To forecast with this many models on the ranks."""
        return LAUNCH_SECONDS + models * each


class Windows(NamedTuple):
    validation: int
    test: int
    future: int
    scenarios: int
    """For effects.csv. The model's family says how many windows each one has."""


def count_windows(panel: Panel, splits: Splits) -> Windows:
    return Windows(len(splits.validation.series), len(splits.test.series), len(panel), count_scenarios(panel.schema))


def estimate_costs(sweep: Sweep, windows: Windows) -> Costs | None:
    """None until a trial has left a model."""
    for trial in sweep.best:
        if (model := StoredModel(trial.dir / "checkpoints" / MODEL)).folder.is_dir():
            # A trial that does not say how long a validation took is taken to have done nothing else.
            whole = max(trial.seconds - LAUNCH_SECONDS, 0) / max(len(trial.curve), 1)
            per_window = (trial.attrs.get("validation_seconds") or whole) / windows.validation
            validation, test, future = (per_window * count for count in windows[:3])
            effects = per_window * windows.scenarios * model.family.effect_windows
            if model.folder.with_name(VALIDATION_FORECAST).exists():
                validation = 0.0
            refit = LAUNCH_SECONDS + model.family.refit_cost * trial.seconds if model.family.refits else 0.0
            return Costs(validation, test, future, refit, model.family.explains, effects=effects)
    return None


def seconds_to_reserve(steps: FinishConfig, costs: Costs | None, seconds_left: float) -> float:
    """What the search must leave. Further members of the ensemble get only what it happens not to use."""
    if costs is None:
        return seconds_left - _FIRST_TRIAL_SHARE * (seconds_left - EXIT_SECONDS - LAUNCH_SECONDS)
    return costs.of(replace(steps, ensemble=1), trials=2)


def challenger_seconds(count: int, seconds_left: float) -> float:
    """For each fit of each challenger. Zero if that is too little to be of use."""
    if math.isinf(seconds_left):
        return math.inf
    seconds = _CHALLENGER_SHARE * seconds_left / CHALLENGER_FITS / max(count, 1)
    return min(seconds, _CHALLENGER_SECONDS[1]) if seconds >= _CHALLENGER_SECONDS[0] else 0.0


def affordable_steps(steps: FinishConfig, costs: Costs, trials: int, deadline: float) -> tuple[FinishConfig, list[str]]:
    """The settings that fit into the time that is left, and what they leave out. best/ and the forecast always stay."""

    def fits(more: FinishConfig) -> bool:
        return costs.of(more, trials) <= max(deadline - time.time(), costs.of(chosen, trials))

    nothing: dict[str, Any] = dict.fromkeys(_OPTIONAL, False)
    chosen, left_out = replace(steps, ensemble=1, register=None, **nothing), []
    for key, what in _OPTIONAL.items():
        if fits(more := replace(chosen, **{key: getattr(steps, key)})):
            chosen = more
        else:
            left_out.append(what)
    chosen = next(more for size in range(steps.members, 0, -1) if fits(more := replace(chosen, ensemble=size)))
    if chosen.members < steps.members:
        left_out.append("a larger ensemble")
    return replace(chosen, register=steps.register if chosen.log_model else None), left_out
