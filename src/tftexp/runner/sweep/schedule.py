"""What comes before the sampler's choice: the settings to run as they are, whose turn it is, and further seeds."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tftexp.runner.sweep.plan import SEED, Search, Share

Params = Mapping[str, Any]


class Schedule:
    """Its answers follow from the earlier trials alone, so a resume and other drivers agree with them."""

    def __init__(self, search: Search) -> None:
        self._search, self._space = search, search.space
        self._replicated = SEED if search.seeds else None

    def next_params(self, trials: Sequence[Params]) -> Params:
        """The parameters to fix in the next trial."""
        seeds = self._search.seeds
        if not seeds:
            return self._next_setting(trials)
        runs: dict[tuple[Any, ...], Counter[int]] = {}
        for params in trials:
            setting = tuple(sorted((name, value) for name, value in params.items() if name != SEED))
            runs.setdefault(setting, Counter())[params[SEED]] += 1
        for setting, counts in runs.items():
            for seed in seeds:
                if counts[seed] < max(counts.values()):
                    return {**dict(setting), SEED: seed}
        params = self._next_setting([dict(setting) for setting in runs])
        enqueued = (values.get(SEED) for values in self._search.enqueue if self._named(values) == params)
        return {**params, SEED: next((seed for seed in enqueued if seed in seeds), seeds[0])}

    def is_unpruned(self, fixed: Params | None) -> bool:
        """`fixed` is what `next_params` gave for a trial."""
        return fixed in [self._named(values) for values in self._search.unpruned]

    def _next_setting(self, settings: Sequence[Params]) -> Params:
        if untried := _first_untried([self._named(values) for values in self._search.enqueue], settings):
            return untried
        candidates = []
        for share, (size, first) in zip(self._search.shares, self._plans, strict=True):
            own = [params for params in settings if share.fixed.items() <= params.items()]
            if len({frozenset(params.items()) for params in own}) < size:
                turn = (len(own) >= share.n_trials, len(own))
                candidates.append((turn, _first_untried(first, own) or share.fixed))
        return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else {}

    @functools.cached_property
    def _plans(self) -> list[tuple[float, list[Params]]]:
        return [self._plan(share) for share in self._search.shares]

    def _plan(self, share: Share) -> tuple[float, list[Params]]:
        """The share's number of settings, and those to run first. If they fit into its trials, that is all of them."""
        size = self._space.size(self._replicated, share.fixed)
        cells = self._space.cells(self._replicated, share.fixed) if size <= share.n_trials else []
        return size, [*(self._named({**values, **share.fixed}) for values in share.first), *cells]

    def _named(self, values: Params) -> Params:
        return {name: value for name, value in self._space.by_name(values).items() if name != self._replicated}


def _first_untried(wanted: Sequence[Params], settings: Sequence[Params]) -> Params:
    whole = {frozenset(params.items()) for params in settings} if wanted else set()
    for params in wanted:
        if frozenset(params.items()) not in whole and not any(params.items() <= other.items() for other in settings):
            return params
    return {}
