"""How forecast errors move together, between the steps of a series and between series. Totals need this.

The errors on validation are kept, each in units of its forecast's deviation. Their correlations are worked out when a
total is asked for, since they depend on which series and how many steps it adds up.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_DECILE_VARIANCE = 0.598
"""The variance of a standard normal distribution's nine deciles."""
_TAIL_SHARE = 0.1
"""The probability beyond the top decile."""
_ARRAYS = ("errors", "deviations", "points", "labels")


@dataclass
class TotalRules:
    priors: list[float] = field(default_factory=lambda: [1.0, 0.3, 0.2, 0.1])
    """The assumed mean product of two scaled errors: of one with itself, of one series at two steps, of two series at
    one step, and of two series at two steps."""
    prior_totals: float = 2.0
    """That assumption counts as this many observed totals."""
    largest_error: float = 4.0
    """Errors are cut off at this many deviations."""
    windows: int = 4096
    """The errors of the latest so many forecasts are kept."""


@dataclass(frozen=True)
class Dependence:
    errors: np.ndarray
    """float[window, step]: the distance from the mean, over `deviations`."""
    deviations: np.ndarray
    """float[window, step]; 0 where nothing was observed, or the forecast was certain."""
    points: np.ndarray
    """int[window]: where on the timeline each begins."""
    labels: np.ndarray
    """uint64[window, column]: a hash of the series' value in each of `Schema.group_columns`."""
    rules: TotalRules

    @classmethod
    def fit(cls, panel: Panel, actuals: Actuals, forecast: Forecast, rules: TotalRules) -> Dependence:
        deviations = np.where(actuals.observed, deviation(forecast), 0.0)
        errors = np.nan_to_num(actuals.values - forecast.expected) / np.where(deviations > 0, deviations, np.inf)
        hashes = [pd.util.hash_array(column.to_numpy(str).astype(object)) for _, column in panel.groups().items()]
        return cls(
            errors.clip(-rules.largest_error, rules.largest_error).astype(np.float32),
            deviations.astype(np.float32),
            panel.starts[actuals.series] + actuals.origins,
            np.array(hashes, np.uint64).reshape(-1, len(panel)).T[actuals.series],
            rules,
        ).latest()

    def joined(self, later: Dependence) -> Dependence:
        errors, deviations, points, labels = (np.concatenate([vars(self)[key], vars(later)[key]]) for key in _ARRAYS)
        return Dependence(errors, deviations, points, labels, self.rules).latest()

    def latest(self) -> Dependence:
        kept = np.sort(np.argsort(-self.points, kind="stable")[: self.rules.windows])
        return replace(self, **{name: getattr(self, name)[kept] for name in _ARRAYS})

    def moments(self, columns: Sequence[int] | None, steps: int) -> np.ndarray:
        """The mean product of two errors, for each kind of pair in `pair_sums`. None sums no series.

        The errors are not centred: a bias that a period's series share is just what makes their total miss.
        """
        keys = np.column_stack([self.points.astype(np.uint64), self.labels[:, list(columns or ())]])
        groups = np.arange(len(keys)) if columns is None else np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        deviations, errors = (array[:, :steps].astype(np.float64) for array in (self.deviations, self.errors))
        # Each total counts alike, and within it each error by its part in it.
        sizes = np.bincount(groups, deviations.sum(axis=1))[groups, None]
        weights = deviations / np.where(sizes > 0, sizes, np.inf)
        products, pairs = pair_sums(errors * weights, groups), pair_sums(weights, groups)
        evidence = (pairs > 1e-9).sum(axis=0)
        found = products.sum(axis=0) / np.maximum(pairs.sum(axis=0), 1e-9)
        prior, weight = np.array(self.rules.priors), self.rules.prior_totals
        found = np.maximum((evidence * found + weight * prior) / (evidence + weight), 0)
        return np.minimum(found, found[0])

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for name in _ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))

    @classmethod
    def load(cls, folder: Path, rules: TotalRules) -> Dependence:
        return cls(**{name: np.load(folder / f"{name}.npy") for name in _ARRAYS}, rules=rules)


def deviation(forecast: Forecast) -> np.ndarray:
    """float[window, step]. Where the mean exceeds the deciles' average, the excess lies in an exponential tail."""
    deciles = forecast.deciles
    excess = np.maximum(forecast.expected - deciles.mean(axis=-1), 0)
    return np.sqrt(deciles.var(axis=-1) / _DECILE_VARIANCE + 2 * excess**2 / _TAIL_SHARE)


def pair_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[group, 4]: the sums of the products of two of a group's `values[window, step]`.

    The kinds of pair are: a value with itself, one series at two steps, two series at one step, and two at two.
    """
    by_step = sum_groups(values, groups)
    own = np.bincount(groups, (values**2).sum(axis=1))
    series, steps = np.bincount(groups, values.sum(axis=1) ** 2), (by_step**2).sum(axis=1)
    return np.column_stack([own, series - own, steps - own, by_step.sum(axis=1) ** 2 - series - steps + own])


def sum_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`groups` numbers them from 0 on."""
    sums = np.zeros((groups.max() + 1, *values.shape[1:]))
    np.add.at(sums, groups, values)
    return sums
