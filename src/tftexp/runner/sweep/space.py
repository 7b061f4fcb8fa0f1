"""The search space: parameters with conditions, or a function of an Optuna trial."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import optuna
from omegaconf import DictConfig, OmegaConf

from tftexp.errors import InputError
from tftexp.runner.sweep.grammar import Parameter, describe, parse_parameter

__all__ = ["Space", "parse_parameter"]


class Space:
    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        base: DictConfig,
        function: Callable[[Any], Mapping[str, Any]] | None = None,
        *,
        prefix: str = "",
        families: Mapping[Any, "Space"] | None = None,
    ) -> None:
        """`base` gives the value of a key that a condition names and that is not searched.

        `families` has a further space for each choice of this space's only parameter. Optuna allows a name one
        distribution, so each of those puts its own `prefix` before the config key.
        """
        self.parameters = _in_condition_order(parameters, base)
        self.function, self.prefix, self.families = function, prefix, families or {}
        self._base = base
        self._named = {prefix + key: (key, parameter) for key, parameter in self.parameters.items()}
        for family in self.families.values():
            self._named |= family._named

    @property
    def keys(self) -> list[str]:
        """The config keys that it sets, apart from a function's."""
        return list(dict.fromkeys(key for key, _ in self._named.values()))

    def narrowed(self, without: Collection[str], ceilings: Mapping[str, float]) -> "Space":
        parameters = {
            key: parameter.capped(ceilings[key]) if key in ceilings else parameter
            for key, parameter in self.parameters.items()
            if key not in without
        }
        families = {name: family.narrowed(without, ceilings) for name, family in self.families.items()}
        return Space(parameters, self._base, self.function, prefix=self.prefix, families=families)

    def by_key(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """An Optuna trial's parameters under their config keys."""
        return {self._named[name][0] if name in self._named else name: value for name, value in params.items()}

    def holds(self, name: str, value: Any) -> bool:
        """Whether the Optuna parameter of this name can have the value."""
        return self._named[name][1].holds(value)

    def sample(self, trial: optuna.trial.BaseTrial) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if all(self._value(key, values) in wanted for key, wanted in parameter.when.items()):
                values[name] = parameter.suggest(trial, self.prefix + name)
        if self.families:
            (choice,) = values.values()
            values |= self.families[choice].sample(trial)
        if self.function is not None:
            extra = self.function(trial)
            if not isinstance(extra, Mapping):
                raise InputError(f"The space function must return a dict of config values; it returned {extra!r}.")
            values.update(extra)
        return values

    def extremes(self) -> Iterator[dict[str, Any]]:
        """A few sets of values that between them hold each choice and each end of each range."""
        if self.families:
            (key,) = self.parameters
            for choice, family in self.families.items():
                yield from ({key: choice, **values} for values in family.extremes())
            return
        ends = {name: parameter.extremes() for name, parameter in self.parameters.items() if not parameter.when}
        for index in range(max(map(len, ends.values()), default=1)):
            yield {name: values[min(index, len(values) - 1)] for name, values in ends.items()}
        for name, parameter in self.parameters.items():
            for value in parameter.extremes() if parameter.when else ():
                met = {key: wanted[0] for key, wanted in parameter.when.items()}
                yield {**{other: values[0] for other, values in ends.items()}, **met, name: value}

    def size(self, without: str | None = None) -> float:
        """The number of cells in the full grid; infinite if a range is continuous."""
        sizes = [parameter.size() for key, parameter in self.parameters.items() if key != without]
        return math.inf if self.function else math.prod(sizes)

    def cells(self, without: str | None = None) -> list[dict[str, Any]]:
        """Each distinct set of parameters of a finite space, in the order of Hydra's basic sweeper."""
        axes = {self.prefix + key: p.choices()[: 1 if key == without else None] for key, p in self.parameters.items()}
        cells = []
        for combination in itertools.product(*axes.values()):
            self.sample(trial := optuna.trial.FixedTrial(dict(zip(axes, combination, strict=True))))
            cells.append(tuple((name, value) for name, value in trial.params.items() if name != without))
        return [dict(cell) for cell in dict.fromkeys(cells)]

    def grid(self) -> dict[str, Any]:
        for name, parameter in self.parameters.items():
            if parameter.size() == math.inf:
                raise InputError(f"A grid cannot hold the continuous range of {name}. Use choice() or range() for it.")
        return {name: parameter.choices() for name, parameter in self.parameters.items()}

    def describe(self) -> dict[str, str]:
        """Text that changes exactly when a parameter's range, choices or condition does."""
        return {
            name: describe(p.distribution) + (f" when {p.when}" if p.when else "")
            for name, (_, p) in self._named.items()
        }

    def _value(self, key: str, sampled: Mapping[str, Any]) -> Any:
        return sampled.get(key) if key in self.parameters else OmegaConf.select(self._base, key)


def _in_condition_order(parameters: Mapping[str, Parameter], base: DictConfig) -> dict[str, Parameter]:
    """As written, since the order decides what a seeded sampler draws, but each after those its condition names."""
    ordered: dict[str, Parameter] = {}

    def place(name: str, waiting: tuple[str, ...]) -> None:
        if name in waiting:
            raise InputError(f"The conditions of {' and '.join(waiting)} depend on each other. Remove one.")
        for key, wanted in parameters[name].when.items():
            if key in parameters:
                if not any(map(parameters[key].holds, wanted)):
                    raise InputError(f"The condition of {name} never holds: {key} is never one of {list(wanted)}.")
                place(key, (*waiting, name))
            elif OmegaConf.select(base, key, default=...) is ...:
                raise InputError(f"The condition of {name} names {key}, which is neither searched nor in the config.")
        ordered.setdefault(name, parameters[name])

    for name in parameters:
        place(name, ())
    return ordered
