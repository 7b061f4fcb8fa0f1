"""Refit candidates on more history.

No unseen period is left on which to score a refit. So it must stay near its model, and must not do worse than that
model on the very windows that only the refit has trained on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.ensemble.selection import strays
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import losses
from tftexp.forecast.models.naive import NaiveModel
from tftexp.forecast.pipeline import jobs
from tftexp.forecast.pipeline.cache import CachedModel, FinishCache, Training, Until
from tftexp.forecast.pipeline.candidates import Candidate, RememberingModel
from tftexp.forecast.pipeline.settings import training_key
from tftexp.forecast.windows.sampling import evenly

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.ensemble.model import Rules
    from tftexp.forecast.models.base import ForecastModel, Predictor
    from tftexp.forecast.pipeline.config import FinishConfig

_CHECKED_WINDOWS = 128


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
    checks = {until: RefitCheck.of(results, until) for until in wanted}
    results.prefetch(
        *(([candidate.model, model], *checks[until].windows) for (candidate, until), model in refitted.items())
    )
    for candidate, until in missing:
        candidate.refits[until] = candidate.model
        if (candidate, until) not in refitted:
            continue
        if fault := checks[until].fault(candidate.model, refitted[candidate, until], config.rules):
            results.sweep.say(f"The refit of {candidate.name} {fault} the validated model, which is used instead.")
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
    key = results.key(model.digest, training_key(cfg))
    name = f"refit-{trial.number if trial else candidate.key}-{until}-{key}"
    history = "all history" if until == "end" else "the history before the test period"
    epochs = trial.attrs.get("epochs_trained") if trial else None
    job = partial(jobs.refit, source=model.folder, ends=results.ends(until), epochs_trained=epochs)
    return Training(name, f"Refitting {candidate.name} on {history}", job, cfg)


@dataclass(frozen=True)
class RefitCheck:
    panel: Panel
    learnt: Actuals
    """Some of the latest held-out windows that the refit has trained on."""
    windows: tuple[np.ndarray, np.ndarray]
    """The series and origins of those, followed by some that begin where the refit's history ends."""

    @classmethod
    def of(cls, results: FinishCache, until: Until) -> RefitCheck:
        panel, splits, ends = results.panel, results.splits, results.ends(until)
        latest = splits.test if until == "end" and len(splits.test.series) else splits.validation
        learnt, ahead = Actuals.cut(panel, *map(_spread, latest)), _spread(np.flatnonzero(ends > 0))
        return cls(panel, learnt, (np.append(learnt.series, ahead), np.append(learnt.origins, ends[ahead])))

    def fault(self, validated: Predictor, refitted: Predictor, rules: Rules) -> str | None:
        models = validated, refitted, NaiveModel(self.panel.schema.season)
        forecasts = [model.predict(self.panel, *self.windows) for model in models]
        learnt, ahead = np.split(np.arange(len(self.windows[0])), [len(self.learnt.series)])
        before, after, naive = (forecast.take(ahead) for forecast in forecasts)
        if strays(before, after, naive, rules.stray):
            return "strays too far from"
        loss_before, loss_after = (losses(self.learnt, forecast.take(learnt))["wql"] for forecast in forecasts[:2])
        return "fits the latest history worse than" if loss_after > (1 + rules.refit_harm) * loss_before else None


def _spread(values: np.ndarray) -> np.ndarray:
    return values[evenly(len(values), _CHECKED_WINDOWS)]
