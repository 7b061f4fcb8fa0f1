"""Refit candidates on more history.

No unseen period is left on which to score a refit. So it must stay near its model, and must not do worse than that
model on the very windows that only the refit has trained on.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.ensemble.selection import strays
from tftexp.forecast.ensemble.updating import WindowSet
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


def start_refits(results: FinishCache, config: FinishConfig, candidates: Iterable[Candidate], until: Until) -> None:
    """A model's two refits take equally long, so they run side by side, each on half of the cores."""
    for candidate in candidates:
        if until not in candidate.refits and (training := _training(results, config, candidate, until)):
            results.start(training, results.budget.fit_seconds(), half=config.backtest)


def refit_candidates(results: FinishCache, config: FinishConfig, candidates: Sequence[Candidate], until: Until) -> None:
    """Fill in the `refits` that these candidates lack. Where a refit fails or strays, the validated model stands in."""
    start_refits(results, config, candidates, until)
    missing = [candidate for candidate in dict.fromkeys(candidates) if until not in candidate.refits]
    check = RefitCheck.of(results, until)
    refitted: dict[Candidate, ForecastModel] = {}
    for candidate in missing:  # The driver's own work comes first, while the ranks are busy.
        if isinstance(candidate.model, RememberingModel):
            refitted[candidate] = candidate.model.refitted(results.ends(until))
            for windows in _wanted(results, config, until):
                refitted[candidate].predict(results.panel, *windows)
    for candidate in missing:
        if (training := _training(results, config, candidate, until)) and (model := results.trained(training)):
            refitted[candidate] = model
    results.prefetch(*(([candidate.model, model], *check.windows) for candidate, model in refitted.items()))
    for candidate in missing:
        candidate.refits[until] = candidate.model
        if candidate not in refitted:
            continue
        if fault := check.fault(candidate.model, refitted[candidate], config.rules):
            results.sweep.say(f"The refit of {candidate.name} {fault} the validated model, which is used instead.")
        else:
            candidate.refits[until] = refitted[candidate]


def _training(results: FinishCache, config: FinishConfig, candidate: Candidate, until: Until) -> Training | None:
    if not (isinstance(model := candidate.model, CachedModel) and model.learns):
        return None
    if (model.folder, until) not in results.refits:
        results.refits[model.folder, until] = _planned(results, config, candidate, model, until)
    return results.refits[model.folder, until]


def _planned(
    results: FinishCache, config: FinishConfig, candidate: Candidate, model: CachedModel, until: Until
) -> Training:
    """It goes on to make the forecasts that the later steps will ask for."""
    trial = candidate.trial
    cfg = results.trial_config(trial) if trial else candidate.cfg
    assert cfg is not None
    name = f"refit-{trial.number if trial else candidate.key}-{until}-{results.key(model.digest, training_key(cfg))}"
    checked = RefitCheck.of(results, until).windows
    requests = [(results.model_of(name).folder, *windows) for windows in (checked, *_wanted(results, config, until))]
    requests.append((model.folder, *checked))
    if until == "test" and config.reweigh:
        requests.append((model.folder, *results.splits.test_sample()))
    job = partial(
        jobs.refit,
        source=model.folder,
        ends=results.ends(until),
        epochs_trained=trial.attrs.get("epochs_trained") if trial else None,
        then=None if results.budget.is_limited else results.forecasting(requests),
    )
    history = "all history" if until == "end" else "the history before the test period"
    return Training(name, f"Refitting {candidate.name} on {history}", job, cfg)


def _wanted(results: FinishCache, config: FinishConfig, until: Until) -> list[tuple[np.ndarray, np.ndarray]]:
    """The windows that a refit is made for. Under a time limit, it is not known yet whether they will be forecast."""
    panel = results.panel
    if results.budget.is_limited:
        return []
    if until == "end":
        return [(series, panel.lengths[series])] if config.forecast and len(series := panel.forecastable()) else []
    trained_until = results.trained_until("test") if config.calibrate else None
    windows = WindowSet.of(panel, *results.splits.test, trained_until, config.rules.updating)
    return [(windows.series, windows.origins)]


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
