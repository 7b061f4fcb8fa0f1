"""Point out what is legal in a table but may not be what its owner expects."""

import numpy as np

from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.ingest.context import ReadContext


def note_series(panel: Panel, context: ReadContext) -> None:
    def note(what: str, series: np.ndarray, advice: str = "") -> None:
        context.note_series(what, [panel.labels[number] for number in series], advice)

    ends, current, schema = panel.starts + panel.lengths, panel.current, panel.schema
    if schema.shares_calendar:
        advice = " To forecast one, add its rows for the horizon with an empty target."
        note("Ended, so neither forecast nor added to totals", np.flatnonzero(ends < ends.max()), advice)
        after_gap = np.isnan(panel.target[panel.offsets[current] + panel.lengths[current] - 1])
        note(
            "Forecast with the others, though their latest values are missing",
            current[after_gap],
            " Add those if you have them.",
        )
    elif schema.timeline.unit != "step":
        advice = "" if context.trained else " data.split=date forecasts all from the table's end."
        note(
            "Ending before the table does, so forecast from an earlier time", np.flatnonzero(ends < ends.max()), advice
        )
    note("Sums of other series, so not added to totals", np.flatnonzero(panel.is_sum))
    if schema.horizon and panel.closed_steps(current, panel.lengths[current]).all():
        context.note("No step of the horizon ever occurs, so the forecast is empty. A larger data.horizon reaches one.")
    if context.trained:
        return
    low, high = np.fmin.reduceat(panel.target, panel.offsets[:-1]), np.fmax.reduceat(panel.target, panel.offsets[:-1])
    advice = " Remove them if they are placeholders."
    note("All zero", np.flatnonzero((low == high) & (low == 0)), advice)
    note("Constant", np.flatnonzero((low == high) & (low != 0) & (panel.lengths > 1)), advice)


def refuse_zeros_that_may_be_the_future(panel: Panel, context: ReadContext) -> None:
    """Some exports put 0 into the rows that only carry a plan. A closure at the table's end looks the same."""
    schema = panel.schema
    has_covariates = schema.declared_known or schema.past_real or schema.past_cat
    if context.trained or not (schema.horizon and has_covariates) or context.config.ends_in_zeros:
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
            "data.ends_in_zeros=true."
        )
