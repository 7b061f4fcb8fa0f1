"""Notice a best value at the end of its range, where a better one may lie just outside, and find a wider range."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optuna.distributions import CategoricalDistribution, IntDistribution

from tftexp.runner.sweep.grammar import Parameter
from tftexp.runner.sweep.plan import SEED
from tftexp.runner.sweep.space import Space

_EDGE_SHARE = 0.05
"""Of a continuous range, on its own scale."""
_LEAST_VALUES = 3
"""Of two values, the best is always at an end."""


def wider_ranges(space: Space, best: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key whose best value is on an edge, with a range in the grammar that reaches further on that side."""
    for name, value in space.by_name(best).items():
        parameter = space.parameters.get(name)
        if parameter is None or parameter.key == SEED or parameter.size() < _LEAST_VALUES:
            continue
        # A range on the command line holds for all models, so it must include each one's own.
        ends = [end for other in space.parameters.values() if other.key == parameter.key for end in other.extremes()]
        if all(type(end) in (int, float) and math.isfinite(end) for end in ends):
            is_listed = isinstance(parameter.distribution, CategoricalDistribution)
            if wider := (_more_choices if is_listed else _longer_range)(parameter, value, sorted(set(ends))):
                yield parameter.key, wider


def _more_choices(parameter: Parameter, value: float, ends: Sequence[float]) -> str | None:
    choices = sorted(parameter.choices())
    if value not in (choices[0], choices[-1]) or value == 0:
        return None
    neighbour = choices[1] if value == choices[0] else choices[-2]
    is_evenly_spaced = math.isclose(choices[1] - choices[0], choices[-1] - choices[-2])
    further = 2 * value - neighbour
    if choices[0] > 0 and (further <= 0 or not is_evenly_spaced):
        further = value * value / neighbour
    further = round(further) if all(type(choice) is int for choice in choices) else float(f"{further:.2g}")
    if further in ends or (further <= 0 < choices[0]):
        return None
    return f"choice({','.join(map(str, sorted([*ends, further])))})"


def _longer_range(parameter: Parameter, value: float, ends: Sequence[float]) -> str | None:
    d = parameter.distribution
    assert not isinstance(d, CategoricalDistribution)
    to_scale, from_scale = (math.log, math.exp) if d.log else (float, float)
    width = to_scale(d.high) - to_scale(d.low)
    position = (to_scale(value) - to_scale(d.low)) / width
    reach = math.ceil(width / 2 / d.step) * d.step if d.step and not d.log else width / 2
    low, high = ends[0], ends[-1]
    if position >= 1 - _EDGE_SHARE and d.high != 0:
        high = max(high, _tidy(from_scale(to_scale(d.high) + reach), d))
    elif position <= _EDGE_SHARE and d.low != 0:
        lower = _tidy(from_scale(to_scale(d.low) - reach), d)
        if lower <= 0 < d.low:  # What has been positive must stay so.
            lower = d.low % d.step or d.step if d.step else d.low / 2
        low = min(low, lower)
    if (low, high) == (ends[0], ends[-1]):
        return None
    if parameter.listed and d.step:
        return f"range({low},{_tidy(high + d.step, d)},{d.step})"
    interval = f"int(interval({low},{high}))" if isinstance(d, IntDistribution) else f"interval({low},{high})"
    return f"tag(log,{interval})" if d.log else interval


def _tidy(number: float, distribution: Any) -> float:
    if isinstance(distribution, IntDistribution):
        return round(number)
    return float(f"{number:.{2 if distribution.log else 10}g}")
