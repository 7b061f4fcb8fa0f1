"""Listed seeds are replicates: each setting runs on all of them, unpruned, and settings are ranked by their mean."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import optuna

from tftexp.runner.sweep.plan import SEED, Search, Share
from tftexp.runner.sweep.space import Space
from tftexp.runner.task import TrialRecord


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
    if SEED in stored.get("space", {}) and not stored.get("replicates"):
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
    # With nothing to compare, fewer trials mean fewer seeds.
    n_trials = min(len(seeds), search.n_trials) if size == 1 else int(min(size, settings)) * len(seeds)
    return replace(search, n_trials=n_trials, shares=search.shares or [Share(settings)])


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


def _setting_of(space: Space, params: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    names = sorted(params) if space.function else [name for name in space.keys if name in params]
    return tuple((name, params[name]) for name in names if name != SEED)
