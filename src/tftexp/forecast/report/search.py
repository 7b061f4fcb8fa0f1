"""What the report says about the search itself."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

import optuna

from tftexp import TrialRecord
from tftexp.text import duration

MIN_TRIALS = 3
"""Trials with a value needed before parameters are ranked."""
MAX_CURVES = 1000


def parameter_importances(study: optuna.Study) -> dict[str, float]:
    """Optuna's estimate for the first objective, largest first; empty when the trials cannot tell.

    Optuna reads complete trials only, of which a short search has few. So pruned ones count too, with their last value.
    """
    scored = [
        optuna.trial.create_trial(params=trial.params, distributions=trial.distributions, value=trial.values[0])
        for trial in study.get_trials(deepcopy=False)
        if trial.values and math.isfinite(trial.values[0])
    ]
    if len({trial.value for trial in scored}) < MIN_TRIALS or len({name for t in scored for name in t.params}) < 2:
        return {}
    copy = optuna.create_study(direction=study.directions[0])
    copy.add_trials(scored)
    # The default compares the best tenth with the rest, which in a short search is a single trial.
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(0.1, 2 / len(scored)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return optuna.importance.get_param_importances(copy, evaluator=evaluator)


def seconds_saved(trials: Sequence[TrialRecord]) -> float:
    """How much longer the pruned trials would have taken to reach the epochs of a typical complete one."""
    complete = [trial for trial in trials if trial.state == "COMPLETE"]
    epochs = median(len(trial.curve) for trial in complete)
    # A short trial's own pace is inflated by its start-up, so it counts only where it is the faster.
    pace = median(trial.seconds / max(len(trial.curve), 1) for trial in complete)
    pruned = [trial for trial in trials if trial.state == "PRUNED" and trial.curve]
    return sum(min(pace, trial.seconds / len(trial.curve)) * max(epochs - len(trial.curve), 0) for trial in pruned)


def describe_search(trials: Sequence[TrialRecord]) -> str:
    took = duration(sum(trial.seconds for trial in trials))
    if len(trials) == 1:
        return f"One model trained in {took}."
    states = Counter(trial.state for trial in trials)
    words = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
    counts = ", ".join(f"{states[state]} {word}" for state, word in words.items() if states[state])
    saved = f" Pruning saved about {duration(seconds_saved(trials))}." if states["PRUNED"] else ""
    return f"{len(trials)} trials took {took}: {counts}.{saved}"


def trial_curves(trials: Sequence[TrialRecord], members: Sequence[int]) -> list[dict[str, Any]]:
    """The trials that have a value, for the history and curve charts."""
    drawn = [
        trial
        for trial in trials
        if trial.values and math.isfinite(trial.values[0]) and (trial.number < MAX_CURVES or trial.number in members)
    ]
    return [
        {
            "number": trial.number,
            "kind": "chosen" if trial.number in members else trial.state.lower(),
            "value": trial.values[0],
            "steps": sorted(trial.curve),
            "curve": [_short(trial.curve[step]) for step in sorted(trial.curve)],
            "params": [f"{name} = {_short(value)}" for name, value in trial.params.items()],
        }
        for trial in drawn
    ]


def _short(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return float(f"{value:.5g}") if math.isfinite(value) else None
