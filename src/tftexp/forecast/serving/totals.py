"""A saved model's totals, as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.splits import origins_at, thinned
from tftexp.forecast.ensemble.cold_start import newcomer_forecast
from tftexp.forecast.ensemble.dependence import Dependence
from tftexp.forecast.ensemble.totals import Parts, number_groups
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.tables import beside, forecast_columns

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.ensemble.model import Ensemble
    from tftexp.forecast.serving.request import Request

_HINDCASTS = 8
NO_STORED_ERRORS = (
    "This model was saved without its validation errors, so the totals' intervals rest on its forecasts of this "
    "table's last steps. They may be too narrow if it trained on those. `tftexp update` stores errors."
)


def total_table(model: Ensemble, panel: Panel, request: Request) -> pd.DataFrame:
    schema, series, by, over = panel.schema, panel.current, request.by, request.over
    new = newcomer_forecast(model, panel) if panel.newcomers else None
    parts = Parts.of(panel, series, model.predict(panel, series, panel.lengths[series]), new, model.bounds)
    labels, points = parts.labels[schema.ids if by is None else by], parts.points
    groups = np.arange(len(labels)) if by is None else number_groups(labels)
    places = None if by is None else [schema.group_columns.index(name) for name in by]
    moments = (model.dependence or _hindcast(model, panel)).moments(places, over or schema.horizon)
    totals, exists = parts.total(groups, over, moments)

    steps = np.arange(schema.horizon) if over is None else np.array([over - 1])
    firsts = np.unique(groups, return_index=True)[1].repeat(len(steps))
    keys = labels.take(firsts).reset_index(drop=True)
    keys[schema.time] = schema.timeline.times(points[firsts] + np.tile(steps, len(totals)))
    columns = {**forecast_columns(totals), "origin": schema.timeline.times(points[firsts] - 1)}
    table = beside(keys, columns if over is None else columns | {"over": over})
    return table[exists].reset_index(drop=True)


def _hindcast(model: Ensemble, panel: Panel) -> Dependence:
    horizon, end = panel.schema.horizon, int((panel.starts + panel.lengths).max())
    windows = thinned(origins_at(panel, end - horizon * np.arange(_HINDCASTS, 0, -1), horizon))
    if not len(windows.series):
        raise InputError(f"For totals, this model needs a history of at least {2 * horizon} steps. Give a longer one.")
    return Dependence.fit(panel, Actuals.cut(panel, *windows), model.predict(panel, *windows), model.rules.totals)
