"""Forecast a series that has no history, from the series that are most like it.

Each of those is forecast as if it had the new one's plan, and the forecasts are pooled. The result is as wide as they
differ in size. A number such as a price has no history to be compared with, so each keeps its own where it has one.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.tables import forecast_table
from tftexp.forecast.windows.sampling import evenly

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.ensemble.model import Ensemble


def newcomer_table(panel: Panel, forecast: Forecast) -> pd.DataFrame:
    """Rows like those of `forecast_table`, for each of `panel.newcomers`."""
    alone = replace(panel, ids=_ids(panel), starts=np.array([one["origin"] for one in panel.newcomers]))
    series = np.arange(len(panel.newcomers))
    return forecast_table(alone, series, np.zeros_like(series), forecast)


def newcomer_forecast(model: Ensemble, panel: Panel) -> Forecast:
    peers = (_with_plan(panel, _peers(panel, one, *model.rules.peers), one["covariates"]) for one in panel.newcomers)
    return Forecast.concatenate([_pooled(model.predict(some, np.arange(len(some)), some.lengths)) for some in peers])


def newcomer_groups(panel: Panel) -> pd.DataFrame:
    """As `Panel.groups`."""
    schema = panel.schema
    texts = {name: [one["static"].get(name) for one in panel.newcomers] for name in schema.static_cat}
    numbers = {
        name: np.array([_given(one).get(name) for one in panel.newcomers], np.float32).astype(str).astype(float)
        for name in schema.static_real
    }
    return pd.DataFrame(texts | numbers | _ids(panel), columns=schema.group_columns)


def _ids(panel: Panel) -> dict[str, list[Any]]:
    return {
        name: [typed_id(one["ids"][place], values[0]) for one in panel.newcomers]
        for place, (name, values) in enumerate(panel.ids.items())
    }


def _given(newcomer: dict[str, Any]) -> dict[str, Any]:
    """The first value of each covariate."""
    return {
        name: next((one for one in by_step if one is not None), None)
        for name, by_step in newcomer["covariates"].items()
    }


def _peers(panel: Panel, newcomer: dict[str, Any], least: int, most: int) -> np.ndarray:
    """Among the series that run up to its origin: a shared category counts by its rarity, a number by its nearness.

    Beyond the `least`, only those that are equally alike join.
    """
    schema, likeness, given = panel.schema, np.zeros(len(panel)), _given(newcomer)
    for column, name in enumerate(schema.static_cat):
        if (same := panel.static_cat[:, column] == given.get(name)).any():
            likeness -= same * np.log(same.mean())
    for column, name in enumerate(schema.static_real):
        values = panel.static_real[:, column].astype(np.float64)
        if (own := given.get(name)) is not None and np.isfinite(values).any() and (deviation := np.nanstd(values)):
            likeness -= np.nan_to_num(np.abs(values - own) / deviation, nan=1.0)
    current = np.flatnonzero(panel.starts + panel.lengths == newcomer["origin"])
    order = current[np.argsort(-likeness[current], kind="stable")]
    alike = order[likeness[order] >= likeness[order[:least][-1]]]
    return alike[evenly(len(alike), most)]


def _with_plan(panel: Panel, series: np.ndarray, plan: dict[str, list[Any]]) -> Panel:
    """A panel of these series alone, with the plan's flags and categories over the horizon."""
    schema, panel = panel.schema, panel.take(series)
    future = panel.offsets[1:, None] + np.arange(-schema.horizon, 0)
    for block in ("known_real", "known_cat"):
        for column, name in enumerate(getattr(schema, block)):
            if name in plan:
                values, planned = getattr(panel, block)[:, column], np.array(plan[name], dtype=np.float64)
                is_flag = block == "known_cat" or np.isin(values[~np.isnan(values)], (0, 1)).all()
                taken = ~np.isnan(planned) & (is_flag | np.isnan(values[future]))
                values[future] = np.where(taken, planned, values[future])
    return panel


def _pooled(forecast: Forecast) -> Forecast:
    """The quantiles of an equal mixture. Each quantile stands for the probability that is nearest to its level."""
    levels = np.array(forecast.levels.values)
    masses = np.tile(np.diff([0, *(levels[1:] + levels[:-1]) / 2, 1]), len(forecast)) / len(forecast)
    steps = []
    for values in forecast.quantiles.transpose(1, 0, 2).reshape(-1, len(masses)):
        order = np.argsort(values, kind="stable")
        steps.append(np.interp(levels, np.cumsum(masses[order]) - masses[order] / 2, values[order]))
    mean = None if forecast.mean is None else forecast.mean.mean(axis=0, keepdims=True)
    return Forecast(np.array([steps]), forecast.levels, mean)


def typed_id(text: Any, example: Any) -> Any:
    """An id of a series that is not in the panel, with the type of those that are."""
    return int(text) if isinstance(example, int) and str(text).lstrip("-").isdecimal() else text
