"""The models that compete on validation. A candidate is usually a trial, but need not be one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from tftexp.errors import InputError
from tftexp.models.linear import LinearModel
from tftexp.pipeline.settings import training_key

if TYPE_CHECKING:
    from tftexp.models.base import ForecastModel
    from tftexp.pipeline.cache import FinishCache, Until
    from tftexp.task import TrialRecord


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    """As a sentence would name it: "trial 3", or "the linear forecast"."""
    model: ForecastModel
    """Fitted on the training split."""
    refit: Callable[[Until], ForecastModel]
    """The same model, fitted on more history."""
    trial: TrialRecord | None = None


def trial_candidates(results: FinishCache, most: int) -> list[Candidate]:
    """The best trials whose models are still on disk."""
    best = results.sweep.best
    if not (folder := results.trial_model(best[0]).folder).is_dir():
        raise InputError(
            f"The weights of the best trial are gone from {folder}. Restore them, or start the sweep in a new folder."
        )
    kept = [trial for trial in best if results.trial_model(trial).folder.is_dir()][:most]
    return [
        Candidate(f"trial {trial.number}", results.trial_model(trial), cache(partial(results.refit, trial)), trial)
        for trial in kept
    ]


def linear_candidate(results: FinishCache) -> Candidate:
    panel = results.panel
    model = LinearModel.fit(panel, results.splits.train_end)
    return Candidate("the linear forecast", model, cache(lambda until: LinearModel.fit(panel, results.ends(until))))


def untuned_model(results: FinishCache) -> ForecastModel | None:
    """The model that the best trial's family gives without a search. It is trained unless a trial has done so."""
    sweep, cfg = results.sweep, results.cfg
    if "model" in sweep.searched:
        # A search across families begins each one with its configured values.
        family = sweep.best[0].params["model"]
        cfg = sweep.config(next(trial for trial in sweep.trials if trial.params.get("model") == family))
    key = training_key(cfg)
    for trial in sweep.best:
        if results.trial_model(trial).folder.is_dir() and training_key(sweep.config(trial)) == key:
            return results.trial_model(trial)
    return results.train(cfg, "untuned", "the default settings")
