"""Have the sampler draw a setting that no trial has had, in the light of all trials, the failed ones too."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from tftexp.runner.sweep import optuna_internals
from tftexp.runner.sweep.optuna_internals import FIXED, agree, contains, seen_as
from tftexp.runner.sweep.placing import Placing

_SAMPLER_DRAWS = 8
"""A sampler that keeps returning to tried settings is then replaced by random draws, for this trial."""
_RANDOM_DRAWS_PER_TRIAL = 30


@dataclass(frozen=True)
class Drawn:
    values: dict[str, Any] | None
    """By config key; None if the space rejects the trial, or has no new setting."""
    params: dict[str, Any] = field(default_factory=dict)
    distributions: dict[str, BaseDistribution] = field(default_factory=dict)
    is_exhausted: bool = False


class _RangeChanged(Exception):
    """A space that is a function shows its ranges only as it runs."""


class Drawing:
    def __init__(self, placing: Placing) -> None:
        self._placing, self._space = placing, placing.space
        self._ranges: dict[str, BaseDistribution] = {name: p.distribution for name, p in self._space.parameters.items()}
        self._stored_ranges: dict[str, set[BaseDistribution]] = {}
        self._shown: dict[int, FrozenTrial] = {}

    def shown(self, trial: FrozenTrial) -> FrozenTrial:
        """The trial as the sampler should see it.

        Samplers skip failed trials, and so would take a region where training fails for unexplored. They rank a pruned
        trial without a value last. A trial outside today's ranges is the one to skip.
        """
        if trial.number in self._shown:
            return self._shown[trial.number]
        shown = copy.copy(trial)
        shown.params = self._placing.place(trial).params
        if trial.state == TrialState.FAIL:
            shown.state, shown.intermediate_values = TrialState.PRUNED, {}
        if not self._is_in_range(trial):
            shown.state, shown.params = TrialState.FAIL, {}
        shown.distributions = {name: self._ranges.get(name) or trial.distributions[name] for name in shown.params}
        for name, distribution in shown.distributions.items():
            self._stored_ranges.setdefault(name, set()).add(distribution)
        if trial.state.is_finished():
            self._shown[trial.number] = shown
        return shown

    def draw(
        self, study: optuna.Study, trial: FrozenTrial, others: Sequence[FrozenTrial], tried: Sequence[FrozenTrial]
    ) -> Drawn:
        """`tried` has those of the other trials whose settings must not be repeated."""
        random = optuna.samplers.RandomSampler(seed=trial.number)
        samplers = itertools.chain(
            itertools.repeat(study.sampler, _SAMPLER_DRAWS),
            itertools.repeat(random, _RANDOM_DRAWS_PER_TRIAL * len(tried)),
        )
        for sampler in samplers:
            drawn = self._draw_once(study, sampler, trial, others if sampler is study.sampler else ())
            is_given = drawn.params.keys() <= trial.system_attrs.get(FIXED, {}).keys()
            if drawn.values is None or is_given or not self._is_repeat(drawn, tried):
                return drawn
        return Drawn(None, is_exhausted=True)

    def tell(
        self, study: optuna.Study, trial: FrozenTrial, others: Iterable[FrozenTrial], state: TrialState, values: Any
    ) -> bool:
        """End a trial in the storage. Return whether the sampler asks to stop."""
        view = seen_as(study, [self.shown(other) for other in others], trial)
        return optuna_internals.asks_to_stop(partial(view.tell, trial.number, values, state))

    def replay(self, study: optuna.Study, trials: Sequence[FrozenTrial], tried: Sequence[FrozenTrial]) -> None:
        """Let the study's fresh sampler draw these trials again, in memory, so that it goes on as if never stopped.

        Unlike a pickled sampler, this cannot fall out of step with the study, outlives Optuna's versions, and needs
        nothing but the storage.
        """
        copied, earlier = optuna_internals.empty_copy(study), list[FrozenTrial]()
        storage, study_id = optuna_internals.storage_of(copied)
        for trial in trials:
            blank = copy.deepcopy(storage.get_trial(storage.create_new_trial(study_id)))
            blank.system_attrs |= {FIXED: trial.system_attrs[FIXED]} if FIXED in trial.system_attrs else {}
            if trial.params:
                self.draw(copied, blank, earlier, [other for other in tried if other.number < trial.number])
            again = optuna_internals.in_place_of(trial, blank)
            if trial.params and trial.state.is_finished() and self._is_in_range(trial):
                running = copy.copy(again)
                running.state = TrialState.RUNNING
                values = trial.values if trial.state == TrialState.COMPLETE else None
                self.tell(copied, running, earlier, trial.state, values)
            earlier.append(again)
        self._shown.clear()  # They have the ids of the copy.

    def _draw_once(
        self,
        study: optuna.Study,
        sampler: optuna.samplers.BaseSampler,
        trial: FrozenTrial,
        others: Iterable[FrozenTrial],
    ) -> Drawn:
        blank, fixed = copy.copy(trial), dict(trial.system_attrs.get(FIXED, {}))
        blank.params, blank.distributions = {}, {}
        if FIXED in trial.system_attrs:
            blank.system_attrs = {**trial.system_attrs, FIXED: fixed}

        def on_suggest(name: str, distribution: BaseDistribution) -> None:
            if name in fixed and not contains(distribution, fixed[name]):
                del fixed[name]
            earlier = () if name in self._ranges else self._stored_ranges.get(name, ())
            if not all(agree(distribution, one) for one in earlier):
                self._ranges[name] = distribution
                raise _RangeChanged

        view = seen_as(study, [self.shown(other) for other in others], blank)
        view.sampler = sampler
        values = None
        try:
            with suppress(optuna.TrialPruned):
                values = self._space.sample(optuna_internals.Draft(view, blank, on_suggest))
        except _RangeChanged:
            self._shown.clear()
            return self._draw_once(study, sampler, trial, others)
        trial.system_attrs |= {key: note for key, note in blank.system_attrs.items() if key != FIXED}
        return Drawn(values, blank.params, blank.distributions)

    def _is_repeat(self, drawn: Drawn, tried: Iterable[FrozenTrial]) -> bool:
        """A function may make other values of the same parameters, as from the trial's number."""
        twins = (other for other in tried if self._placing.place(other).params == drawn.params)
        return any(self._space.function is None or self._placing.values(twin) == drawn.values for twin in twins)

    def _is_in_range(self, trial: FrozenTrial) -> bool:
        """A key that is no longer searched does not count, since the other values still say something."""
        params = self._placing.place(trial).params
        lost = self._placing.params(trial).keys() - self._space.by_key(params).keys()
        ranges = {name: self._ranges[name] for name in params if name in self._ranges}
        return lost.isdisjoint(self._space.keys) and all(contains(ranges[name], params[name]) for name in ranges)
