"""Where each trial of a study lies in today's space, which may differ from the one that it was drawn in."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial

from tftexp.runner.sweep.optuna_internals import Recorded
from tftexp.runner.sweep.space import Space


class Place(NamedTuple):
    params: dict[str, Any]
    """Under today's names."""
    is_inside: bool
    """Today's space could give this very setting."""


class Placing:
    def __init__(self, space: Space, record: Mapping[str, Any]) -> None:
        self.space = space
        self._configured = {**record.get("config", {}), **record.get("choices", {})}
        self._searched_since = record.get("searched_since", {})
        self._places: dict[int, Place] = {}

    def params(self, trial: FrozenTrial) -> dict[str, Any]:
        """By config key, with the configured value of each key that the search took up only after this trial."""
        params = self.space.by_key(trial.params)
        for parameter in self.space.parameters.values():
            since, value = self._searched_since.get(parameter.key, (0, None))
            if trial.number < since and parameter.applies(params):
                params.setdefault(parameter.key, value)
        return params

    def values(self, trial: FrozenTrial) -> dict[str, Any]:
        """The config values that a trial's parameters stand for."""
        params = self.space.decoded(self._chosen(trial))
        if self.space.function is None:
            return params
        with suppress(optuna.TrialPruned):
            drawn = self.space.function(Recorded(trial.params, trial.number))
            return {**{key: params[key] for key in self.space.keys if key in params}, **drawn}
        return {}

    def place(self, trial: FrozenTrial) -> Place:
        place = self._places.get(trial.number) or self._find_place(trial)
        if trial.state.is_finished():
            self._places[trial.number] = place
        return place

    def _find_place(self, trial: FrozenTrial) -> Place:
        chosen = self._chosen(trial)
        params = self.space.by_name(chosen)
        left_over = chosen.keys() - self.space.by_key(params).keys()
        searched = self.space.keys
        is_as_configured = all(key not in searched and self._configured.get(key) == chosen[key] for key in left_over)
        return Place(params, is_as_configured and self.space.is_complete(params))

    def _chosen(self, trial: FrozenTrial) -> dict[str, Any]:
        """Without what the task has added through `Trial.set_param`, which leaves a range of one number."""
        added = {
            name
            for name, distribution in trial.distributions.items()
            if isinstance(distribution, optuna.distributions.FloatDistribution) and distribution.single()
        } - self.space.parameters.keys()
        return {key: value for key, value in self.params(trial).items() if key not in added}
