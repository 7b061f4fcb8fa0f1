"""How forecast errors move together, between the steps of a series and between series. Totals need this.

The errors on validation are kept, each in units of its forecast's deviation. Their correlations are worked out when a
total is asked for, since they depend on which series and how many steps it adds up.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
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
_LARGEST_ERROR = 4.0
_PRIOR, _PRIOR_SUMS = np.array([1.0, 0.3, 0.2, 0.1]), 2.0
"""In the order of `pair_sums`, with the number of observed totals that it is worth."""
_MOST_WINDOWS = 4096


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

    @classmethod
    def fit(cls, panel: Panel, actuals: Actuals, forecast: Forecast) -> Dependence:
        deviations = np.where(actuals.observed, deviation(forecast), 0.0)
        errors = np.nan_to_num(actuals.values - forecast.expected) / np.where(deviations > 0, deviations, np.inf)
        hashes = [pd.util.hash_array(column.to_numpy(str).astype(object)) for _, column in panel.groups().items()]
        return cls(
            errors.clip(-_LARGEST_ERROR, _LARGEST_ERROR).astype(np.float32),
            deviations.astype(np.float32),
            panel.starts[actuals.series] + actuals.origins,
            np.array(hashes, np.uint64).reshape(-1, len(panel)).T[actuals.series],
        ).latest()

    def joined(self, later: Dependence) -> Dependence:
        return Dependence(*map(np.concatenate, zip(vars(self).values(), vars(later).values(), strict=True))).latest()

    def latest(self) -> Dependence:
        kept = np.sort(np.argsort(-self.points, kind="stable")[:_MOST_WINDOWS])
        return Dependence(*(array[kept] for array in vars(self).values()))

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
        found = np.maximum((evidence * found + _PRIOR_SUMS * _PRIOR) / (evidence + _PRIOR_SUMS), 0)
        return np.minimum(found, found[0])

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for name, array in vars(self).items():
            np.save(folder / f"{name}.npy", array)

    @classmethod
    def load(cls, folder: Path) -> Dependence:
        return cls(*(np.load(folder / f"{name}.npy") for name in cls.__dataclass_fields__))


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
