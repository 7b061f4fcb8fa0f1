"""Refit candidates on more history. No period is left on which to score a refit, so it must stay near its model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.ensemble.selection import strays
from tftexp.forecast.models.naive import NaiveModel
from tftexp.forecast.pipeline import jobs
from tftexp.forecast.pipeline.cache import CachedModel, FinishCache, Training, Until
from tftexp.forecast.pipeline.candidates import Candidate, RememberingModel

if TYPE_CHECKING:
    from tftexp.forecast.models.base import ForecastModel
    from tftexp.forecast.pipeline.config import FinishConfig

_CHECKED_SERIES = 128


def refit_candidates(results: FinishCache, config: FinishConfig, wanted: Mapping[Until, Sequence[Candidate]]) -> None:
    """Fill in the `refits` that these candidates lack. Where a refit fails or strays, the validated model stands in."""
    missing = [
        (candidate, until)
        for until, candidates in wanted.items()
        for candidate in dict.fromkeys(candidates)
        if until not in candidate.refits
    ]
    # A model's two refits take equally long, so they run side by side, each on half of the cores.
    refitted = _refitted(results, missing, at_once=2 if config.backtest else 1)
    windows = {until: _checked_windows(results.ends(until)) for until in wanted}
    results.prefetch(*(([candidate.model, model], *windows[until]) for (candidate, until), model in refitted.items()))
    for candidate, until in missing:
        candidate.refits[until] = candidate.model
        if (candidate, until) not in refitted:
            continue
        models = candidate.model, refitted[candidate, until], NaiveModel(results.panel.schema.season)
        before, after, naive = (model.predict(results.panel, *windows[until]) for model in models)
        if strays(before, after, naive, config.rules.stray):
            results.sweep.say(
                f"The refit of {candidate.name} strays too far from the validated model, which is used instead."
            )
        else:
            candidate.refits[until] = refitted[candidate, until]


def _refitted(
    results: FinishCache, wanted: Sequence[tuple[Candidate, Until]], at_once: int
) -> dict[tuple[Candidate, Until], ForecastModel]:
    # The challengers come first, since trees take longest.
    trainings = {
        (candidate, until): _training(results, candidate, candidate.model, until)
        for candidate, until in sorted(wanted, key=lambda pair: (pair[0].trial is not None, pair[0].name))
        if isinstance(candidate.model, CachedModel) and candidate.model.learns
    }
    trained = results.train([*trainings.values()], results.budget.fit_seconds(), at_once)
    refitted: dict[tuple[Candidate, Until], ForecastModel] = {
        pair: model for pair, model in zip(trainings, trained, strict=True) if model
    }
    for candidate, until in wanted:
        if isinstance(candidate.model, RememberingModel):
            refitted[candidate, until] = candidate.model.refitted(results.ends(until))
    return refitted


def _training(results: FinishCache, candidate: Candidate, model: CachedModel, until: Until) -> Training:
    trial = candidate.trial
    cfg = results.trial_config(trial) if trial else candidate.cfg
    assert cfg is not None
    key = results.key(model.digest, results.training_key(cfg))
    name = f"refit-{trial.number if trial else candidate.key}-{until}-{key}"
    history = "all history" if until == "end" else "the history before the test period"
    epochs = trial.attrs.get("epochs_trained") if trial else None
    job = partial(jobs.refit, source=model.folder, ends=results.ends(until), epochs_trained=epochs)
    return Training(name, f"Refitting {candidate.name} on {history}", job, cfg)


def _checked_windows(ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    series = np.flatnonzero(ends > 0)
    series = series[np.unique(np.linspace(0, len(series) - 1, _CHECKED_SERIES).astype(int))]
    return series, ends[series]
