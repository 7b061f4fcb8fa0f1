"""Point out what is legal in a table but may not be what its owner expects."""

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.ingest.context import ReadContext


def note_series(panel: Panel, context: ReadContext) -> None:
    def note(what: str, series: np.ndarray) -> None:
        context.note_series(what, [panel.labels[number] for number in series])

    ends, current, schema = panel.starts + panel.lengths, panel.current, panel.schema
    if schema.shares_calendar:
        note("Ended, so neither forecast nor added to totals", np.flatnonzero(ends < ends.max()))
        after_gap = np.isnan(panel.target[panel.offsets[current] + panel.lengths[current] - 1])
        note("Forecast with the others, though their latest values are missing", current[after_gap])
    elif schema.timeline.unit != "step":
        note("Ending before the table does, so forecast from an earlier time", np.flatnonzero(ends < ends.max()))
    note("Sums of other series, so not added to totals", np.flatnonzero(panel.is_sum))
    if schema.horizon and panel.closed_steps(current, panel.lengths[current]).all():
        context.note("No step of the horizon ever occurs, so the forecast is empty. A larger data.horizon reaches one.")
    if context.trained:
        return
    low, high = np.fmin.reduceat(panel.target, panel.offsets[:-1]), np.fmax.reduceat(panel.target, panel.offsets[:-1])
    note("All zero", np.flatnonzero((low == high) & (low == 0)))
    note("Constant", np.flatnonzero((low == high) & (low != 0) & (panel.lengths > 1)))


def refuse_zeros_that_may_be_the_future(panel: Panel, context: ReadContext) -> None:
    """Some exports put 0 into the rows that only carry a plan. A closure at the table's end looks the same."""
    schema = panel.schema
    has_covariates = schema.declared_known or schema.past_real or schema.past_cat
    if context.trained or not (schema.horizon and has_covariates) or context.config.names("na_values") is not None:
        return
    last_rows = panel.offsets[:-1] + panel.lengths - 1
    if not schema.shares_calendar or np.nan_to_num(panel.target[last_rows[panel.current]]).any():
        return
    points = [start + np.flatnonzero(np.abs(panel.history(series)) > 0) for series, start in enumerate(panel.starts)]
    if len(active := np.unique(np.concatenate(points))) < 2:
        return
    zeros = (panel.starts + panel.lengths).max() - 1 - active[-1]
    if zeros >= max(schema.horizon, 3 * np.diff(active).max()):
        raise InputError(
            f"{schema.target!r} is 0 in every series from {schema.timeline.label(active[-1] + 1)} on, as never before. "
            "If those steps have not happened yet, leave their target empty. If the zeros are real, add "
            "'data.na_values=[]'."
        )
