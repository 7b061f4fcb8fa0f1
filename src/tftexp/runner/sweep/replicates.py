"""Listed seeds are replicates: each setting runs on all of them, unpruned, and settings are ranked by their mean."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import optuna

from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.schedule import Params, Share, next_params
from tftexp.runner.sweep.space import Space
from tftexp.runner.task import TrialRecord

SEED = "seed"


@dataclass(frozen=True)
class Setting:
    """The trials that differ only in their seed."""

    params: dict[str, Any]
    trials: list[TrialRecord]
    complete: list[TrialRecord]
    """Best first."""

    @property
    def seeds(self) -> int:
        """The number of seeds on which it completed."""
        return len({trial.params[SEED] for trial in self.complete})

    @property
    def failed(self) -> int:
        return sum(trial.state == "FAIL" for trial in self.trials)

    @property
    def mean(self) -> float | None:
        return statistics.fmean(trial.values[0] for trial in self.complete) if self.complete else None

    @property
    def std(self) -> float | None:
        return statistics.stdev(trial.values[0] for trial in self.complete) if len(self.complete) > 1 else None


def listed_seeds(space: Space, stored: Mapping[str, Any]) -> Sequence[int]:
    """Empty if the study's record, `stored`, shows that it began by searching the seed like any other parameter."""
    parameter = space.parameters.get(SEED)
    if parameter is None or not parameter.listed or parameter.when:
        return ()
    if f"the space of {SEED}" in stored.get("space", {}) and not stored.get("replicates"):
        return ()
    seeds = list(dict.fromkeys(parameter.choices()))
    return seeds if len(seeds) > 1 and all(type(seed) is int and 0 <= seed < 2**32 for seed in seeds) else ()


def replicated(search: Search, seeds: Sequence[int]) -> Search:
    """The search with every setting on each of `seeds`, and with `n_trials` rounded up to whole settings."""
    if not seeds:
        return search
    # One bad setting fails on every seed, which says nothing about the other settings.
    patience = search.max_initial_failures * len(seeds)
    search = replace(search, seeds=seeds, pruner=optuna.pruners.NopPruner(), max_initial_failures=patience)
    if isinstance(search.sampler, optuna.samplers.GridSampler):  # It has the seeds in its grid.
        return search
    settings, size = math.ceil(search.n_trials / len(seeds)), search.space.size(without=SEED)
    cells = search.space.cells(without=SEED) if size <= settings else []
    n_trials = (len(cells) or settings) * len(seeds)
    if len(cells) == 1:  # With nothing to compare, fewer trials mean fewer seeds.
        n_trials = min(n_trials, search.n_trials)
    share = Share(n_trials, [*search.enqueue, *cells], exhaustive=bool(cells))
    return replace(search, n_trials=n_trials, enqueue=(), shares=[share])


def next_replicate(search: Search, trials: Sequence[Params]) -> Params:
    """An earlier setting on a seed that it lacks, or else the next setting on the first seed."""
    runs: dict[tuple[Any, ...], Counter[int]] = {}
    for params in trials:
        runs.setdefault(_setting_of(search.space, params), Counter())[params[SEED]] += 1
    for setting, counts in runs.items():
        for seed in search.seeds:
            if counts[seed] < max(counts.values()):
                return {**dict(setting), SEED: seed}
    return {SEED: search.seeds[0], **next_params(search.shares, trials)}


def rank_settings(search: Search, trials: Sequence[TrialRecord]) -> list[Setting]:
    """Best first. A mean over fewer seeds would flatter a setting that fails, so more completed seeds come first."""
    sign = 1 if search.directions[0] == "minimize" else -1
    groups: dict[tuple[Any, ...], list[TrialRecord]] = {}
    for trial in trials:
        groups.setdefault(_setting_of(search.space, trial.params), []).append(trial)
    settings = []
    for params, group in groups.items():
        complete = sorted((t for t in group if t.state == "COMPLETE"), key=lambda trial: sign * trial.values[0])
        settings.append(Setting(dict(params), group, complete))
    return sorted(settings, key=lambda setting: (-setting.seeds, sign * (setting.mean or 0.0)))


def _setting_of(space: Space, params: Params) -> tuple[tuple[str, Any], ...]:
    known = dict.fromkeys([*space.parameters, *space.keys])  # A record has keys where the study has names.
    names = sorted(params) if space.function else [name for name in known if name in params]
    return tuple((name, params[name]) for name in names if name != SEED)
