"""The search space: parameters with conditions, or a function of an Optuna trial."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import optuna
from omegaconf import DictConfig, OmegaConf

from tftexp.errors import InputError
from tftexp.runner.sweep.grammar import Parameter


def of_option(parameters: Mapping[str, Parameter], group: str, option: str) -> dict[str, Parameter]:
    """The parameters as those of one option of a group. Optuna allows a name one range, so each gets its own name."""
    return {
        f"{option}/{name}": replace(parameter, when={group: [option], **parameter.when} | {group: [option]})
        for name, parameter in parameters.items()
        if option in parameter.when.get(group, [option])
    }


class Space:
    """Parameters go by their names in the study, and a trial's values by their config keys."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        base: DictConfig,
        function: Callable[[Any], Mapping[str, Any]] | None = None,
    ) -> None:
        """`base` gives the value of a key that a condition names and that is not searched."""
        self.parameters = _in_condition_order(_settle_conditions(parameters, base))
        self.function = function

    @property
    def keys(self) -> list[str]:
        """The config keys that it sets, apart from a function's."""
        return list(dict.fromkeys(parameter.key for parameter in self.parameters.values()))

    def by_key(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {self._key_of(name, params): value for name, value in params.items()}

    def by_name(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the values that one trial can have, as its parameters. A function may draw any other name."""
        params: dict[str, Any] = {}
        held: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if parameter.key in values and parameter.applies(held) and parameter.holds(values[parameter.key]):
                params[name] = held[parameter.key] = parameter.encode(values[parameter.key])
        undeclared = values.keys() - self.keys if self.function else ()
        return params | {key: value for key, value in values.items() if key in undeclared}

    def decoded(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With lists and dicts in place of the texts that stand for them in the study."""
        drawn = [parameter for parameter in self.parameters.values() if parameter.key in values]
        return {**values, **{one.key: one.decode(values[one.key]) for one in drawn if one.applies(values)}}

    def is_complete(self, params: Mapping[str, Any]) -> bool:
        values = self.by_key(params)
        return all(name in params for name, parameter in self.parameters.items() if parameter.applies(values))

    def sample(self, trial: optuna.trial.BaseTrial) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if parameter.applies(values):
                values[parameter.key] = parameter.suggest(trial, name)
        if self.function is not None:
            extra = self.function(trial)
            if not isinstance(extra, Mapping):
                raise InputError(f"The space function must return a dict of config values; it returned {extra!r}.")
            values.update(extra)
        return values

    def extremes(self) -> Iterator[dict[str, Any]]:
        """A few sets of values that between them hold each choice and each end of each range."""
        if not self.parameters:
            yield {}
        unseen = {name: parameter.extremes() for name, parameter in self.parameters.items()}
        for target, left in zip(self.parameters.values(), unseen.values(), strict=True):
            needed = self._needed_by(target)
            for _ in range(len(left)):
                values: dict[str, Any] = {}
                for name, parameter in self.parameters.items():
                    if parameter.applies(values):
                        fitting = filter(parameter.holds, needed.get(parameter.key, ()))
                        values[parameter.key] = value = [*fitting, *unseen[name], *parameter.extremes()][0]
                        if value in unseen[name]:
                            unseen[name].remove(value)
                yield values

    def size(self, without: str | None = None, fixed: Mapping[str, Any] | None = None) -> float:
        """The number of distinct settings; infinite if a range is continuous."""
        conditions = {key for parameter in self.parameters.values() for key in parameter.when}

        def count(parameters: Sequence[Parameter], values: Mapping[str, Any]) -> float:
            if not parameters:
                return 1
            first, *rest = parameters
            if first.key == without or first.key in values or not first.applies(values):
                return count(rest, values)
            if first.key in conditions and first.size() < math.inf:
                return sum(count(rest, {**values, first.key: choice}) for choice in first.choices())
            return first.size() * count(rest, values)

        return math.inf if self.function else count(list(self.parameters.values()), fixed or {})

    def cells(self, without: str | None = None, fixed: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        """Each distinct set of parameters of a finite space, in the order of Hydra's basic sweeper."""
        cells = [dict(fixed or {})]
        for name, parameter in self.parameters.items():
            grown = []
            for cell in cells:
                applies = parameter.key != without and name not in cell and parameter.applies(self.by_key(cell))
                grown += [{**cell, name: choice} for choice in parameter.choices()] if applies else [cell]
            cells = grown
        return cells

    def grid(self) -> dict[str, Any]:
        for name, parameter in self.parameters.items():
            if parameter.size() == math.inf:
                raise InputError(f"A grid cannot hold the continuous range of {name}. Use choice() or range() for it.")
        return {name: parameter.choices() for name, parameter in self.parameters.items()}

    def describe(self) -> dict[str, str]:
        return {name: parameter.describe(name) for name, parameter in self.parameters.items()}

    def _key_of(self, name: str, params: Mapping[str, Any]) -> str:
        """A name from an earlier space may have options in front, which are among the trial's values."""
        if name in self.parameters:
            return self.parameters[name].key
        option, _, rest = name.partition("/")
        return self._key_of(rest, params) if rest and option in params.values() else name

    def _needed_by(self, target: Parameter) -> dict[str, Sequence[Any]]:
        """The values under which a parameter is drawn: its conditions, and those of the keys that they name."""
        needed = dict(target.when)
        for other in reversed(self.parameters.values()):
            agrees = all(any(one in wanted for one in needed.get(key, wanted)) for key, wanted in other.when.items())
            if other.key in needed and agrees:
                needed = {**other.when, **needed}
        return needed


def _settle_conditions(parameters: Mapping[str, Parameter], base: DictConfig) -> dict[str, Parameter]:
    """A condition on a key that is not searched holds in every trial, or in none."""
    searched, settled = {parameter.key for parameter in parameters.values()}, {}
    for name, parameter in parameters.items():
        fixed = {key: OmegaConf.select(base, key, default=...) for key in parameter.when if key not in searched}
        if unknown := [key for key, value in fixed.items() if value is ...]:
            raise InputError(
                f"The condition of {name} names {unknown[0]}, which is neither searched nor in the config."
            )
        if all(value in parameter.when[key] for key, value in fixed.items()):
            settled[name] = replace(
                parameter, when={k: wanted for k, wanted in parameter.when.items() if k in searched}
            )
    return settled if len(settled) == len(parameters) else _settle_conditions(settled, base)


def _in_condition_order(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """As written, since the order decides what a seeded sampler draws, but each after those its condition names."""
    ordered: dict[str, Parameter] = {}

    def place(name: str, waiting: tuple[str, ...]) -> None:
        if name in waiting:
            raise InputError(f"The conditions of {' and '.join(waiting)} depend on each other. Remove one.")
        for key, wanted in parameters[name].when.items():
            setters = [other for other, p in parameters.items() if p.key == key and any(map(p.holds, wanted))]
            if not setters:
                raise InputError(f"The condition of {name} never holds: {key} is never one of {list(wanted)}.")
            for other in setters:
                place(other, (*waiting, name))
        ordered.setdefault(name, parameters[name])

    for name in parameters:
        place(name, ())
    return ordered
