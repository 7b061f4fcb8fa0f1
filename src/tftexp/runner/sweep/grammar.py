"""One searched parameter, written in hydra-optuna-sweeper's grammar or given as an Optuna distribution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, QuotedString, RangeSweep, Transformer
from hydra.errors import HydraException
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from tftexp.errors import InputError
from tftexp.hydra_versions import is_plain_range
from tftexp.runner.sweep.optuna_internals import contains

_GRAMMAR = "Use choice(a, b), range(1, 9), interval(0.1, 0.9), int(interval(1, 8)) or tag(log, interval(1e-4, 1e-1))."


@dataclass(frozen=True)
class Parameter:
    key: str
    """The config key that it sets. Its name in the study may have options in front, as in `tft/model.dropout`."""
    distribution: CategoricalDistribution | FloatDistribution | IntDistribution
    when: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """It is searched only while each of these keys has one of its values."""
    containers: Mapping[str, Any] = field(default_factory=dict)
    """Choices that are lists or dicts, by the text that stands for them in the study."""
    listed: bool = False
    """Its values were listed, as choices or as a range, and not given as an interval to draw from."""

    def applies(self, values: Mapping[str, Any]) -> bool:
        return all(key in values and values[key] in wanted for key, wanted in self.when.items())

    def suggest(self, trial: optuna.trial.BaseTrial, name: str) -> Any:
        d = self.distribution
        if isinstance(d, CategoricalDistribution):
            return self.decode(trial.suggest_categorical(name, d.choices))
        if isinstance(d, IntDistribution):
            return trial.suggest_int(name, d.low, d.high, step=d.step, log=d.log)
        return trial.suggest_float(name, d.low, d.high, step=d.step, log=d.log)

    def extremes(self) -> list[Any]:
        d = self.distribution
        return [self.decode(c) for c in d.choices] if isinstance(d, CategoricalDistribution) else [d.low, d.high]

    def holds(self, value: Any) -> bool:
        d = self.distribution
        if isinstance(d, CategoricalDistribution):
            return self.encode(value) in d.choices
        return isinstance(value, int | float) and contains(d, value)

    def size(self) -> float:
        d = self.distribution
        if isinstance(d, CategoricalDistribution):
            return len(d.choices)
        return math.inf if d.step is None else round((d.high - d.low) / d.step) + 1

    def choices(self) -> Sequence[Any]:
        """Every value of a finite parameter, as the study stores it."""
        d = self.distribution
        if isinstance(d, CategoricalDistribution):
            return d.choices
        # Decimal steps, so that 0.1 + 0.2 is 0.3.
        low, step = Decimal(str(d.low)), Decimal(str(d.step))
        number = int if isinstance(d, IntDistribution) else float
        return [number(low + index * step) for index in range(int(self.size()))]

    def decode(self, choice: Any) -> Any:
        return self.containers.get(choice, choice) if isinstance(choice, str) else choice

    def encode(self, value: Any) -> Any:
        return next((text for text, container in self.containers.items() if container == value), value)

    def conditions_besides(self, name: str) -> dict[str, Sequence[Any]]:
        """Those that are not the options in front of its name."""
        return dict(list(self.when.items())[name.removesuffix(self.key).count("/") :])

    def describe(self, name: str) -> str:
        d, when = self.distribution, self.conditions_besides(name)
        if isinstance(d, CategoricalDistribution):
            text = f"choice({', '.join(map(repr, d.choices))})"
        else:
            text = f"{'log ' if d.log else ''}interval({d.low}, {d.high}){f' step {d.step}' if d.step else ''}"
        return f"{text} when {when}" if when else text

    def to_plain(self) -> dict[str, Any]:
        d = self.distribution
        names = ["choices"] if isinstance(d, CategoricalDistribution) else ["low", "high", "step", "log"]
        own = {"key": self.key, "when": self.when, "containers": self.containers, "listed": self.listed}
        return own | {name: getattr(d, name) for name in names}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Parameter":
        if "choices" in plain:
            distribution: Any = CategoricalDistribution(plain["choices"])
        else:
            kind: Any = IntDistribution if type(plain["low"]) is int else FloatDistribution
            distribution = kind(plain["low"], plain["high"], step=plain["step"], log=plain["log"])
        return cls(plain["key"], distribution, plain["when"], plain["containers"], plain["listed"])


def parse_parameter(name: str, spec: Any) -> Parameter:
    """From the grammar's text, a list of choices, an Optuna distribution, or `{space: ..., when: {key: value}}`."""
    if isinstance(spec, Mapping):
        if "space" not in spec or set(spec) - {"space", "when"} or not isinstance(spec.get("when", {}), Mapping):
            raise InputError(f"Cannot search {name}: write a condition as {{space: ..., when: {{key: value}}}}.")
        when = {key: want if isinstance(want, list) else [want] for key, want in spec.get("when", {}).items()}
        return replace(parse_parameter(name, spec["space"]), when=when)
    if isinstance(spec, CategoricalDistribution | FloatDistribution | IntDistribution):
        return Parameter(name, spec, listed=isinstance(spec, CategoricalDistribution))
    try:
        if isinstance(spec, list | tuple):
            return _choices(name, spec, [str(choice) for choice in spec])
        override = OverridesParser.create().parse_override(f"key={spec}")
        sweep = override.value()
        if not override.is_sweep_override():
            return _choices(name, [sweep], [override.get_value_element_as_str()])
        if isinstance(sweep, IntervalSweep):
            return _interval(name, sweep)
        if isinstance(sweep, RangeSweep) and is_plain_range(sweep):
            return _range(name, sweep)
        return _choices(name, list(override.sweep_iterator()), list(override.sweep_iterator(Transformer.str)))
    except (HydraException, ValueError) as error:
        reason = (str(error).splitlines() or ["it is no search"])[0].rstrip(".")
        raise InputError(f"Cannot search {name}={spec}: {reason}. {_GRAMMAR}") from error


def _interval(key: str, sweep: IntervalSweep) -> Parameter:
    assert sweep.start is not None and sweep.end is not None
    if isinstance(sweep.start, int) and isinstance(sweep.end, int):
        return Parameter(key, IntDistribution(sweep.start, sweep.end, log="log" in sweep.tags))
    return Parameter(key, FloatDistribution(sweep.start, sweep.end, log="log" in sweep.tags))


def _range(key: str, sweep: RangeSweep) -> Parameter:
    """Hydra's range leaves out its end, and Optuna's distributions include theirs."""
    start, stop, step = (Decimal(str(number)) for number in (sweep.start, sweep.stop, sweep.step))
    if step == 0 or (count := math.ceil((stop - start) / step)) < 1:
        raise ValueError("the range holds no value")
    low, high = sorted((start, start + (count - 1) * step))
    if isinstance(sweep.range(), range):
        return Parameter(key, IntDistribution(int(low), int(high), step=int(abs(step))), listed=True)
    return Parameter(key, FloatDistribution(float(low), float(high), step=float(abs(step))), listed=True)


def _choices(key: str, values: Sequence[Any], texts: Sequence[Any]) -> Parameter:
    pairs = [
        (text if isinstance(value, list | tuple | dict) else value, value)
        for text, value in zip(texts, map(_unquoted, values), strict=True)
    ]
    containers = {stored: value for stored, value in pairs if stored is not value}
    return Parameter(key, CategoricalDistribution([stored for stored, _ in pairs]), containers=containers, listed=True)


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    if isinstance(value, dict):
        return {key: _unquoted(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value
