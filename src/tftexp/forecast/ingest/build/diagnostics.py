"""Point out what is legal in a table but may not be what its owner expects."""

import numpy as np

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
