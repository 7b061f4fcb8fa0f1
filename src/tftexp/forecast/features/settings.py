"""The `features` group: which inputs a model gets besides the target and the table's covariates."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from tftexp.config import require
from tftexp.forecast.stage import Stage

OPTIONAL_INPUTS = ("base", "season_earlier", "effect", "long_cycle", "history", "lags")


@dataclass
class TreeColumns:
    seasons_back: int = 8
    """How many earlier seasons are compared with the step to forecast."""
    neighbours: list[int] = field(default_factory=lambda: [-2, -1, 1, 2])
    """The steps around it at which the known covariates are read."""
    major_covariates: int = 16
    """Only so many known covariates are read there and at the lags: those that move most with the target."""
    least_recent: int = 13
    """The recent steps that are averaged are at least this many."""
    most_recent: int = 672
    within_day: bool = True
    """Whether sub-daily data also get the range of the last day and week, and the covariates' daily means."""


@dataclass
class Features(Stage):
    """Base class of the sets of inputs. Implement `extra` to add your own, and choose it with `features=custom`.

    Its dataclass fields are its config keys, and a saved model keeps them.

    Example:
        >>> import numpy as np, tftexp
        >>> class WithPeak(tftexp.Features):
        ...     def extra(self, context, horizon, season):
        ...         return {"peak": context.max(axis=1, keepdims=True)}
    """

    group: ClassVar[str] = "features"
    inputs: list[str] = field(default_factory=lambda: list(OPTIONAL_INPUTS))
    """A network's inputs that come from the target: the base forecast, the value a season earlier, the known
    covariates' joint effect, the deviation in earlier long cycles, the length of a short history, and for sub-daily
    data the lags. One that training cannot show is left out."""
    context_seasons: int = 2
    """The default context has this many seasons, or one horizon if that is more."""
    least_context: int = 12
    most_context: int = 96
    seasons_back: int = 7
    """The lags include the mean and the least of this many seasons."""
    full_history: int = 28
    """From this many observations on, a history no longer counts as short."""
    cut_share: float = 0.05
    """The share of training windows that get a short history, as a new series would have."""
    days_for_year: int = 365
    """With a shorter training period, the time of year only tells dates apart, so it is left out."""
    days_for_month: int = 180
    """The same for the day of the month."""
    embedding_factor: float = 1.6
    """An embedding's size is this times the number of categories to `embedding_power`, as in pytorch-forecasting."""
    embedding_power: float = 0.56
    least_embedding: int = 4
    """A narrower one could not tell values apart after a layer norm."""
    trees: TreeColumns = field(default_factory=TreeColumns)
    """The columns that LightGBM reads."""

    def __post_init__(self) -> None:
        known = set(self.inputs) <= set(OPTIONAL_INPUTS)
        require("features", self, "inputs", known, f"a list of any of {', '.join(OPTIONAL_INPUTS)}")

    def extra(self, context: np.ndarray, horizon: int, season: int) -> dict[str, np.ndarray]:
        """Further inputs by name, for networks and trees. Each is [window, context steps + horizon] or [window, 1].

        Args:
            context: [window, step]: the scaled target before the origin, with its gaps filled.
            horizon: The steps to forecast.
            season: The steps in a seasonal cycle; 1 if there is none.
        """
        return {}


@dataclass
class DefaultFeatures(Features):
    """Every input that training can show."""

    name: ClassVar[str] = "default"


@dataclass
class NoFeatures(Features):
    """A network reads only the target, the covariates, the distance from the origin and the window's noise."""

    name: ClassVar[str] = "none"
    inputs: list[str] = field(default_factory=list)


@dataclass
class FeaturesV1(Features):
    """The inputs of sweeps that began with version 0.1."""

    name: ClassVar[str] = "v1"
    inputs: list[str] = field(default_factory=lambda: ["base", "season_earlier"])
    days_for_year: int = 0
    days_for_month: int = 0
