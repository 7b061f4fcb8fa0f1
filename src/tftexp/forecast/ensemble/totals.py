"""Forecasts of sums, over the steps of a lead time and over series.

Quantiles add up only if all errors move as one. So a total's mean is the sum of the means, and its variance comes from
the parts' deviations and the correlations that validation showed. Its shape lies between that of the summed quantiles
and a normal one: the more the errors cancel, the more of their skew goes too. A total of one part is that part.
"""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tftexp.forecast.ensemble.cold_start import newcomer_groups
from tftexp.forecast.ensemble.dependence import Dependence, deviation, pair_sums, sum_groups
from tftexp.forecast.evaluate.bounds import Bounds, lower_bounds
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals, score

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_MOST_GROUPINGS = 8
EACH_SERIES, ALL_SERIES = "(each series)", "(all series)"


@dataclass(frozen=True)
class Parts:
    """What totals of the future add up: the forecasts of some series, and then those of the series without history."""

    panel: Panel
    series: np.ndarray
    forecast: Forecast
    labels: pd.DataFrame
    points: np.ndarray
    """Of each part's first step."""
    occurs: np.ndarray
    limits: tuple[np.ndarray, float | None]

    @classmethod
    def of(cls, panel: Panel, series: np.ndarray, forecast: Forecast, new: Forecast | None, bounds: Bounds) -> Parts:
        origins, labels = panel.lengths[series], panel.groups().take(series).reset_index(drop=True)
        points, occurs = panel.starts[series] + origins, ~panel.closed_steps(series, origins)
        lower, upper = limits_of(panel, series, origins, bounds)
        if new is not None:
            forecast = Forecast.concatenate([forecast, new])
            labels = pd.concat([labels, newcomer_groups(panel)], ignore_index=True)
            points = np.append(points, [newcomer["origin"] for newcomer in panel.newcomers])
            lower = np.append(lower, np.full(len(new), lower.min()))
            occurs = np.concatenate([occurs, np.tile(occurs.any(axis=0), (len(new), 1))])
        return cls(panel, series, forecast, labels, points, occurs, (lower, upper))

    def adds(self, groups: np.ndarray) -> np.ndarray:
        """Whether each part enters the total of its group, as a sum of others there does not."""
        own = self.panel.adds_to_total(self.series, groups[: len(self.series)])
        return np.pad(own, (0, len(groups) - len(own)), constant_values=True)

    def total(self, groups: np.ndarray, over: int | None, moments: np.ndarray) -> tuple[Forecast, np.ndarray]:
        """Also which totals exist. A step that never occurs has none, and nor has a group that holds only sums."""
        counted = self.occurs & self.adds(groups)[:, None]
        exists = add_up(counted if over is None else self.adds(groups)[:, None], groups, over).ravel() > 0
        return total_forecast(self.forecast, groups, over, moments, self.limits, counted), exists


def total_forecast(
    forecast: Forecast,
    groups: np.ndarray,
    over: int | None,
    moments: np.ndarray,
    limits: tuple[np.ndarray, float | None],
    counted: np.ndarray | None = None,
) -> Forecast:
    """A window for each of `groups[window]`, with the sum of its first `over` steps, or else with each step's sum.

    `limits` are each window's least value, and the greatest of any. Only the points that are `counted` are added.
    """
    counted = np.ones(forecast.median.shape, bool) if counted is None else counted

    def summed(values: np.ndarray) -> np.ndarray:
        mask = counted.reshape(counted.shape + (1,) * (values.ndim - 2))
        return add_up(np.where(mask, values, 0.0), groups, over)

    deviations, mean = deviation(forecast) * counted, summed(forecast.expected)
    most = summed(deviations)
    if over is None:
        own = summed(deviations**2)
        variance = moments[0] * own + moments[2] * (most**2 - own)
    else:
        variance = (pair_sums(deviations[:, :over], groups) @ moments)[:, None]
    spread = np.sqrt(np.maximum(variance, 0))
    # The share of the parts' deviations that does not cancel. For n independent parts it is 1 over the root of n,
    # which is also the share of their skew that remains.
    kept = np.minimum(np.divide(spread, np.sqrt(moments[0]) * most, out=np.ones_like(most), where=most > 0), 1)[
        ..., None
    ]
    normal = spread[..., None] * np.array([NormalDist().inv_cdf(level) for level in forecast.levels.values])
    quantiles = mean[..., None] + kept**2 * (summed(forecast.quantiles) - mean[..., None]) + (1 - kept) * normal
    low, high = summed(limits[0][:, None])[..., None], summed(np.array([[limits[1] or 0.0]]))[..., None]
    quantiles = np.clip(quantiles, low, None if limits[1] is None else high)
    return Forecast(quantiles, forecast.levels, None if forecast.mean is None else mean)


def add_up(values: np.ndarray, groups: np.ndarray, over: int | None) -> np.ndarray:
    return sum_groups(values if over is None else values[:, :over].sum(axis=1, keepdims=True), groups)


def limits_of(panel: Panel, series: np.ndarray, origins: np.ndarray, bounds: Bounds) -> tuple[np.ndarray, float | None]:
    return lower_bounds(panel, series, origins) if bounds[0] is None else np.full(len(series), bounds[0]), bounds[1]


def number_groups(labels: pd.DataFrame) -> np.ndarray:
    """A number for each distinct row, in order of first appearance. A missing label is one like any other."""
    if not len(labels.columns):
        return np.zeros(len(labels), np.int64)
    return labels.groupby(list(labels), sort=False, dropna=False).ngroup().to_numpy()


def score_totals(
    panel: Panel, actuals: Actuals, forecast: Forecast, dependence: Dependence, bounds: Bounds
) -> pd.DataFrame:
    """How totals held: for each series, by each id and category, and over all. Each sums what one origin observed."""
    schema, labels = panel.schema, panel.groups().take(actuals.series).reset_index(drop=True)
    named = [name for name in schema.group_columns if name in (*schema.ids, *schema.static_cat)]
    named = [name for name in named if 1 < labels[name].nunique() < len(np.unique(actuals.series))]
    groupings = [(EACH_SERIES, None), *((name, [name]) for name in named[:_MOST_GROUPINGS])]
    groupings += [(ALL_SERIES, [])] if len(panel) > 1 else []
    points, limits = (
        panel.starts[actuals.series] + actuals.origins,
        limits_of(panel, actuals.series, actuals.origins, bounds),
    )
    rows = []
    for title, by in groupings:
        groups = np.arange(len(points))
        if by is not None:
            groups = number_groups(pd.DataFrame({"by": number_groups(labels[by]), "origin": points}))
        counted = actuals.observed & panel.adds_to_total(actuals.series, groups)[:, None]
        columns = None if by is None else [schema.group_columns.index(name) for name in by]
        for over in [*([] if by is None else [None]), *([schema.horizon] if schema.horizon > 1 else [])]:
            moments = dependence.moments(columns, over or schema.horizon)
            totals = total_forecast(forecast, groups, over, moments, limits, counted)
            values = add_up(np.where(counted, actuals.values, 0), groups, over)
            values[add_up(counted, groups, over) == 0] = np.nan
            each, seen = np.arange(len(values)), ~np.isnan(values)
            found = score(Actuals(each, each, values, np.full(len(each), np.nan)), totals)
            rows.append(
                {
                    "by": title,
                    "over": over or 1,
                    "totals": int(seen.sum()),
                    **{name: found[name] for name in ("wql", "mean_bias", "coverage")},
                    "served": float((values <= totals.at(0.9))[seen].mean()),
                }
            )
    return pd.DataFrame(rows, columns=["by", "over", "totals", "wql", "mean_bias", "coverage", "served"])
