"""Recognise numbers that stand for a missing value, such as -999."""

import re

import numpy as np

from tftexp.forecast.ingest.context import ReadContext
from tftexp.text import pluralize

_CUSTOMARY = re.compile(r"-9{2,}(\.9+)?|9{3,}(\.9+)?|-9{2,}[78]|-8{3,}|32767|65535|-32768|-?1e\+[23]\d")


def without_markers(name: str, values: np.ndarray, series: np.ndarray | None, context: ReadContext) -> np.ndarray:
    """With NaN for each marker. A saved model knows its table's, and recognises only customary ones anew."""
    stored = context.from_training("markers")
    markers = list((stored or {}).get(name, []))
    if markers:
        values = np.where(np.isin(values, markers), np.nan, values)
    if series is None or context.config.names("na_values") == [] or (context.trained and stored is None):
        return values
    while (marker := _marker(values, series, only_customary=context.trained is not None)) is not None:
        marked = values == marker
        values = np.where(marked, np.nan, values)
        is_news = not any(marker in others for others in context.markers.values())
        context.markers.setdefault(name, []).append(marker)
        if not is_news:
            continue
        keep = "" if context.trained else " To keep it as a number, add 'data.na_values=[]'."
        context.note(
            f"{marker:.10g} is read as missing wherever it stands apart: {name!r} has it "
            f"{pluralize(np.count_nonzero(marked), 'time')}, and otherwise runs from {np.nanmin(values):g} to "
            f"{np.nanmax(values):g}.{keep}"
        )
    return values


def _marker(values: np.ndarray, series: np.ndarray, *, only_customary: bool) -> float | None:
    """The lowest or the highest value, if it stands apart and is either customary or far too frequent."""
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    customary = [extreme for extreme in (low, high) if _CUSTOMARY.fullmatch(f"{extreme:.7g}")]
    for extreme in [*customary, *([low] if low < 0 and low % 1 == 0 and not only_customary else [])]:
        marked = values == extreme
        rest = values[~marked & ~np.isnan(values) & ~np.isin(values, customary)]
        if len(rest) < 5 or (extreme > 0 and np.isin(series[marked], series[~marked & ~np.isnan(values)]).mean() < 1):
            continue  # A series that has no other value, such as the price of one dear product.
        gap, count = rest.min() - extreme if extreme == low else extreme - rest.max(), np.count_nonzero(marked)
        is_far, is_only_negative = gap > np.ptp(rest), extreme < 0 <= rest.min()
        if extreme in customary and (is_far or is_only_negative):
            return extreme
        if extreme < 0 <= rest.min() and gap > 10 * np.ptp(rest) > 0 and count > 1:
            return extreme
        if extreme < 0 and (is_far or is_only_negative) and count >= max(5, 0.01 * len(values)):
            # Returns of one piece lie next to sales of one piece, and a switch has only a few states.
            neighbours = np.unique(rest, return_counts=True)[1]
            if len(neighbours) >= 5 and count > 5 * neighbours[:3].max():
                return extreme
    return None
