"""How each covariate becomes a model's input. Both kinds are fitted to the training split."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tftexp.forecast.base.profile import nan_mean

VALUE, RELATIVE, LAGGED = "value", "relative", "lagged"
INPUTS = {"plain": [VALUE], "relative": [VALUE, RELATIVE], "lagged": [VALUE, RELATIVE, LAGGED]}
"""The views that a network gets of each numeric covariate, by the value of `model.inputs`."""


@dataclass(frozen=True)
class RealFeature:
    """A numeric column of the panel's block `<role>_real`."""

    name: str
    role: str
    column: int
    mean: float
    deviation: float
    """Zero for a column that never varied in training. Later values of it are ignored."""
    flagged: bool
    """Whether training met missing values, so that the network has an input that marks them."""
    views: list[str] = field(default_factory=lambda: [VALUE])
    """A network's inputs: the value, its distance from its mean over the context, or from its value a season before."""
    logarithmic: bool = False
    """Whether those distances are ratios."""
    own_deviation: float = 0.0
    """The typical distance from the mean of the same series."""

    def scaled(self, values: np.ndarray, context_length: int, season: int) -> list[np.ndarray]:
        """Each view of `values[window, step]`, with 0 for what is missing."""
        values = values.astype(np.float64)
        found = {VALUE: (values - self.mean) / (self.deviation or np.inf)}
        if self.views != [VALUE]:
            own = np.log(np.where(values > 0, values, np.nan)) if self.logarithmic else values
            own = own / (self.own_deviation or np.inf)
            found[RELATIVE] = own - nan_mean(own[:, :context_length], axis=1)[:, None]
            relative = np.arange(own.shape[1]) - context_length
            earlier = context_length + np.where(relative < 0, relative - season, relative % season - season)
            found[LAGGED] = np.where(earlier >= 0, own - own[:, earlier.clip(0)], 0)
        return [np.nan_to_num(found[view]) for view in self.views]


@dataclass(frozen=True)
class CategoricalFeature:
    """A categorical column of the panel's block `<role>_cat`."""

    name: str
    role: str
    column: int
    codes: list[int]
    """The panel's codes that training met. The i-th has embedding row i + 1; any other has row 0, which is zero."""
    width: int
    """The size of the embedding."""

    def rows(self, codes: np.ndarray) -> np.ndarray:
        """The embedding row of each of the panel's codes."""
        return self._table.take(codes, mode="clip")

    @cached_property
    def _table(self) -> np.ndarray:
        # The last entry stays 0, and stands for every higher code.
        table = np.zeros(max(self.codes, default=0) + 2, dtype=np.int64)
        table[self.codes] = np.arange(1, len(self.codes) + 1)
        return table
