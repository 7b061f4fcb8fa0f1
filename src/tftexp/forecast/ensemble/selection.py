"""Model selection: which candidates to average, and how to calibrate them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from tftexp.forecast.ensemble.calibration import Calibration
from tftexp.forecast.ensemble.dependence import Dependence
from tftexp.forecast.ensemble.model import Ensemble, Rules
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import losses

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.evaluate.bounds import Bounds
    from tftexp.forecast.pipeline.cache import Until
    from tftexp.forecast.pipeline.candidates import Candidate


@dataclass(frozen=True)
class ModelSelection:
    members: list[Candidate]
    """The trials come first, and the best of them first of all."""
    calibration: Calibration | None = None
    weights: list[float] | None = None
    bounds: Bounds = (None, None)
    rules: Rules = field(default_factory=Rules)

    def ensemble(self, until: Until | None = None, trained_until: int | None = None) -> Ensemble:
        """With its models refitted up to `until`; with None, as they were validated."""
        members = [member.refit(until) if until else member.model for member in self.members]
        if self.calibration is None:
            return Ensemble(members, Calibration(), None, self.weights, self.bounds, rules=self.rules)
        is_refitted = members != [member.model for member in self.members]
        calibration = self.rules.calibration.for_refit(self.calibration) if is_refitted else self.calibration
        return Ensemble(members, calibration, None, self.weights, self.bounds, trained_until, rules=self.rules)

    def shares(self) -> dict[str, float]:
        weights = self.weights or [1 / len(self.members)] * len(self.members)
        return {member.key or member.name: weight for member, weight in zip(self.members, weights, strict=True)}

    def describe(self, refitted: bool, family: str) -> str:
        """`family` is that of the trials."""
        numbers = [str(member.trial.number) for member in self.members if member.trial]
        parts = [f"{family} from trial{'s' * (len(numbers) > 1)} {_listed(numbers)}"]
        if self.weights:
            parts[0] += f" ({sum(self.weights[: len(numbers)]):.0%})"
            others = zip(self.members[len(numbers) :], self.weights[len(numbers) :], strict=True)
            parts += [f"{member.name} ({weight:.0%})" for member, weight in others]
        text = f"The model {'averages' if len(self.members) > 1 else 'is'} {_listed(parts)}"
        steps = {"refitted on all history": refitted, "calibrated": self.calibration not in (None, Calibration())}
        done = " and ".join(step for step, happened in steps.items() if happened)
        return f"{text}, {done}." if done else f"{text}."


@dataclass(frozen=True)
class Selector:
    """Makes every choice, from windows that no candidate has trained on."""

    panel: Panel
    validation: Actuals
    periods: np.ndarray
    """The stretch of time of each validation window."""
    objective: str
    calibrate: bool = True
    bounds: Bounds = (None, None)
    rules: Rules = field(default_factory=Rules)
    later: int = 0
    """How many of the windows, at their end, are from after the validation split."""

    def including(self, later: Actuals) -> Selector:
        """One that also judges by these windows. What it chooses must never be scored on them."""
        joined = Actuals(*map(np.concatenate, zip(vars(self.validation).values(), vars(later).values(), strict=True)))
        points = self.panel.starts[later.series] + later.origins
        periods = -1 - (points - points.min()) // self.panel.schema.horizon
        return replace(self, validation=joined, periods=np.append(self.periods, periods), later=len(periods))

    def select(self, trials: Sequence[Candidate], most: int, rivals: Sequence[Candidate] = ()) -> ModelSelection:
        """Average up to `most` of the trials, which come best first, and weigh them against the rivals.

        Unlike models fail at different times, which validation is too short to show. So the best trial of each kind
        comes first, whatever its loss. A further one, or an uninformed one, joins only if it lowers the loss.
        """

        def loss(members: Sequence[int]) -> float:
            return self.loss_of(*(trials[member] for member in members))

        kinds = [trial.kind for trial in trials]
        firsts = [kinds.index(kind) for kind in dict.fromkeys(kinds)]
        firsts = [place for place in firsts if place == 0 or not trials[place].is_uninformed][:most]
        rest = [place for place in range(len(trials)) if place not in firsts]
        groups: dict[object, list[Candidate]] = {}
        for member in choose_members(firsts, rest, loss, most, self.rules.weights.least_gain):
            groups.setdefault(kinds[member], []).append(trials[member])
        rivals = [rival for rival in rivals if self._forecast(ModelSelection([rival])).is_finite]
        return self.calibrated(self._weighted([*groups.values(), *([rival] for rival in rivals)]))

    def loss_of(self, *candidates: Candidate) -> float:
        """Of their plain average."""
        return losses(self.validation, self._forecast(ModelSelection([*candidates])), self.objective)[self.objective]

    def dependence(self, selection: ModelSelection) -> Dependence:
        return Dependence.fit(self.panel, self.validation, self._forecast(selection), self.rules.totals)

    def calibrated(self, selection: ModelSelection) -> ModelSelection:
        selection, calibrator = replace(selection, bounds=self.bounds, rules=self.rules), self.rules.calibration
        if not self.calibrate or self.validation.observed.sum() < calibrator.least_points:
            return selection
        return replace(selection, calibration=calibrator.fit(self.validation, self._forecast(selection), self.periods))

    def _weighted(self, groups: list[list[Candidate]]) -> ModelSelection:
        """The trials of a group count as one candidate, since they make much the same errors."""
        if len(groups) == 1:
            return ModelSelection(groups[0])
        own_losses, shares = [self.loss_of(*group) for group in groups], [self._share(group[0]) for group in groups]
        weights = self.rules.weights.choose(own_losses, shares, len(np.unique(self.periods))).tolist()
        kept = {
            member: weight / len(group)
            for group, weight in zip(groups, weights, strict=True)
            for member in group
            if weight > 0
        }
        return ModelSelection([*kept], weights=[*kept.values()] if len(kept) > len(groups[0]) else None)

    def _share(self, candidate: Candidate) -> float:
        """Its part of the weights, if all had the same loss."""
        rules = self.rules.weights
        if candidate.is_uninformed:
            return rules.uninformed_share
        if candidate.is_pretrained:
            return rules.pretrained_share
        if candidate.is_base:
            return rules.base_share
        return rules.naive_share if candidate.is_naive else 1.0

    def _forecast(self, selection: ModelSelection) -> Forecast:
        model = replace(selection, bounds=self.bounds, rules=self.rules).ensemble()
        windows, first = self.validation, len(self.validation.series) - self.later
        # The validation forecasts are known already, and are found again only if they are asked for alone.
        parts = [slice(first), *([slice(first, None)] if self.later else [])]
        return Forecast.concatenate(
            [model.predict(self.panel, windows.series[at], windows.origins[at]) for at in parts]
        )


def _listed(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def choose_members(
    first: Sequence[int],
    candidates: Sequence[int],
    loss: Callable[[Sequence[int]], float],
    most: int,
    least_gain: float,
) -> list[int]:
    """Forward selection: start from `first`, and keep adding the candidate that lowers `loss` most."""
    chosen, rest = list(first), list(candidates)
    lowest = loss(chosen) if rest else math.inf
    while rest and len(chosen) < most:
        value, candidate = min((loss([*chosen, candidate]), candidate) for candidate in rest)
        if not value < lowest * (1 - least_gain):
            break
        chosen.append(candidate)
        rest.remove(candidate)
        lowest = value
    return chosen


def strays(validated: Forecast, refitted: Forecast, naive: Forecast, half_widths: float) -> bool:
    """Whether a refit has moved far from its validated model, and not towards the naive forecast.

    A refit that has learnt of a change also moves far, but the naive forecast has followed that change too.
    """
    width = (validated.at(0.9) - validated.at(0.1)).sum(axis=1)

    def distance(one: Forecast, other: Forecast) -> np.ndarray:
        return np.abs(one.median - other.median).sum(axis=1)

    moved = distance(refitted, validated) * (distance(refitted, naive) > distance(validated, naive))
    # Each window counts by its own width, but no single one can decide.
    shares = np.minimum(moved[width > 0] / (half_widths * width[width > 0] / 2), 3)
    return not refitted.is_finite or bool(len(shares) and shares.mean() > 1)
