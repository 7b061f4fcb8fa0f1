"""The search space: hydra-optuna-sweeper's grammar, with conditions, or a function of an Optuna trial."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString, Transformer
from hydra.errors import HydraException
from hydra_plugins.hydra_optuna_sweeper._impl import OptunaSweeperImpl, create_optuna_distribution_from_override
from omegaconf import DictConfig, OmegaConf
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tftexp.errors import InputError

_GRAMMAR = "Use choice(a, b), range(1, 9), interval(0.1, 0.9), int(interval(1, 8)) or tag(log, interval(1e-4, 1e-1))."


@dataclass(frozen=True)
class Parameter:
    distribution: CategoricalDistribution | FloatDistribution | IntDistribution
    when: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """It is searched only while each of these keys has one of its values."""
    containers: Mapping[str, Any] = field(default_factory=dict)
    """Choices that are lists or dicts, by the text that stands for them in the study."""

    def suggest(self, trial: optuna.trial.BaseTrial, name: str) -> Any:
        d = self.distribution
        if isinstance(d, CategoricalDistribution):
            return self._decode(trial.suggest_categorical(name, d.choices))
        if isinstance(d, IntDistribution):
            return trial.suggest_int(name, d.low, d.high, step=d.step, log=d.log)
        return trial.suggest_float(name, d.low, d.high, step=d.step, log=d.log)

    def extremes(self) -> list[Any]:
        d = self.distribution
        return [self._decode(c) for c in d.choices] if isinstance(d, CategoricalDistribution) else [d.low, d.high]

    def holds(self, value: Any) -> bool:
        d = self.distribution
        return value in d.choices if isinstance(d, CategoricalDistribution) else d.low <= value <= d.high

    def _decode(self, choice: Any) -> Any:
        return self.containers.get(choice, choice) if isinstance(choice, str) else choice


def parse_parameter(name: str, spec: Any) -> Parameter:
    """From the grammar's text, a list of choices, an Optuna distribution, or `{space: ..., when: {key: value}}`."""
    if isinstance(spec, Mapping):
        if "space" not in spec or set(spec) - {"space", "when"} or not isinstance(spec.get("when", {}), Mapping):
            raise InputError(f"Cannot search {name}: write a condition as {{space: ..., when: {{key: value}}}}.")
        inner = parse_parameter(name, spec["space"])
        when = {key: want if isinstance(want, list) else [want] for key, want in spec.get("when", {}).items()}
        return Parameter(inner.distribution, when, inner.containers)
    if isinstance(spec, CategoricalDistribution | FloatDistribution | IntDistribution):
        return Parameter(spec)
    try:
        if isinstance(spec, list | tuple):
            return _choices(spec, [str(choice) for choice in spec])
        override = OverridesParser.create().parse_override(f"key={spec}")
        if override.is_choice_sweep():
            return _choices(list(override.sweep_iterator()), list(override.sweep_iterator(Transformer.str)))
        if not override.is_sweep_override():
            return _choices([override.value()], [override.get_value_element_as_str()])
        return Parameter(create_optuna_distribution_from_override(override))
    except (HydraException, ValueError, AssertionError, NotImplementedError) as error:
        reason = (str(error).splitlines() or ["it is no search"])[0].rstrip(".")
        raise InputError(f"Cannot search {name}={spec}: {reason}. {_GRAMMAR}") from error


def _choices(values: Sequence[Any], texts: Sequence[Any]) -> Parameter:
    values = [Override._convert_value(value) if isinstance(value, QuotedString | list) else value for value in values]
    pairs = [(text if isinstance(v, list | tuple | dict) else v, v) for text, v in zip(texts, values, strict=True)]
    containers = {stored: value for stored, value in pairs if stored is not value}
    return Parameter(CategoricalDistribution([stored for stored, _ in pairs]), containers=containers)


class Space:
    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        base: DictConfig,
        function: Callable[[Any], Mapping[str, Any]] | None = None,
    ) -> None:
        """`base` gives the value of a key that a condition names and that is not searched."""
        self.parameters = _in_condition_order(parameters, base)
        self.function = function
        self._base = base

    def sample(self, trial: optuna.trial.BaseTrial) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, parameter in self.parameters.items():
            if all(self._value(key, values) in wanted for key, wanted in parameter.when.items()):
                values[name] = parameter.suggest(trial, name)
        if self.function is not None:
            extra = self.function(trial)
            if not isinstance(extra, Mapping):
                raise InputError(f"The space function must return a dict of config values; it returned {extra!r}.")
            values.update(extra)
        return values

    def extremes(self) -> Iterator[dict[str, Any]]:
        """A few sets of values that between them hold each choice and each end of each range."""
        ends = {name: parameter.extremes() for name, parameter in self.parameters.items() if not parameter.when}
        for index in range(max(map(len, ends.values()), default=1)):
            yield {name: values[min(index, len(values) - 1)] for name, values in ends.items()}
        for name, parameter in self.parameters.items():
            for value in parameter.extremes() if parameter.when else ():
                met = {key: wanted[0] for key, wanted in parameter.when.items()}
                yield {**{other: values[0] for other, values in ends.items()}, **met, name: value}

    def size(self) -> float:
        """The number of cells in the full grid; infinite if a range is continuous."""
        sizes = [_count(parameter.distribution) for parameter in self.parameters.values()]
        return math.inf if self.function else math.prod(sizes)

    def grid(self) -> dict[str, Any]:
        for name, parameter in self.parameters.items():
            if _count(parameter.distribution) == math.inf:
                raise InputError(f"A grid cannot hold the continuous range of {name}. Use choice() or range() for it.")
        return {name: OptunaSweeperImpl._to_grid_sampler_choices(p.distribution) for name, p in self.parameters.items()}

    def describe(self) -> dict[str, str]:
        """Text that changes exactly when a parameter's range, choices or condition does."""
        return {
            name: describe(p.distribution) + (f" when {p.when}" if p.when else "")
            for name, p in self.parameters.items()
        }

    def _value(self, key: str, sampled: Mapping[str, Any]) -> Any:
        return sampled.get(key) if key in self.parameters else OmegaConf.select(self._base, key)


def describe(d: BaseDistribution) -> str:
    """Studies store this text, so it is ours and not Optuna's `repr`, which may change."""
    if isinstance(d, CategoricalDistribution):
        return f"choice({', '.join(map(repr, d.choices))})"
    assert isinstance(d, FloatDistribution | IntDistribution)
    return f"{'log ' * d.log}interval({d.low}, {d.high})" + (f" step {d.step}" if d.step else "")


def _count(d: CategoricalDistribution | FloatDistribution | IntDistribution) -> float:
    if isinstance(d, CategoricalDistribution):
        return len(d.choices)
    return math.inf if d.step is None else round((d.high - d.low) / d.step) + 1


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
