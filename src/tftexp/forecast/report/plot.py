"""One series' fan chart as a Matplotlib figure, for notebooks."""

from __future__ import annotations

import difflib
import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.evaluate.tables import unused_name
from tftexp.forecast.ingest.table import loose
from tftexp.text import format_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tftexp.forecast.data.panel import Panel

_MOST_WINDOWS = 3


def find_series(panel: Panel, wanted: Any) -> int:
    """By its label, "20 / 3", by its title, "store 20, brand 3", or by a tuple of its ids."""

    def plain(text: str) -> str:
        return loose(text.replace(",", " "))

    text = " / ".join(map(str, wanted)) if isinstance(wanted, tuple | list) else str(wanted)
    titles = [panel.title(one) for one in range(len(panel))]
    found = [one for one, label in enumerate(panel.labels) if text in (label, titles[one])]
    found = found or [
        one for one, label in enumerate(panel.labels) if plain(text) in (plain(label), plain(titles[one]))
    ]
    if len(found) == 1:
        return found[0]
    near = [titles[one] for one in found] or difflib.get_close_matches(text, titles, 3) or titles
    raise InputError(f"{text!r} names {'several' if found else 'no'} series. Try {format_list([*map(repr, near)], 3)}.")


def plot_series(panel: Panel, series: int, backtest: pd.DataFrame | None, forecast: pd.DataFrame | None) -> Figure:
    """The tables hold this series' rows alone."""
    from matplotlib import dates

    schema, length = panel.schema, int(panel.lengths[series])
    figure = _notebook_figure()(figsize=(9, 3.4), layout="constrained")
    axes, keys = figure.add_subplot(), panel.keys(np.array([series]), np.array([0]))

    def column(table: pd.DataFrame, name: str) -> pd.Series:
        return table[unused_name(name, keys)]

    tests = [] if backtest is None else [part for _, part in backtest.groupby(column(backtest, "origin"))]
    fans = [(part, "Backtest", "C1") for part in tests[-_MOST_WINDOWS:]]
    fans += [(forecast, "Forecast", "C0")] if forecast is not None and len(forecast) else []
    times = panel.times(np.full(length, series), np.arange(length))
    first = int(times.searchsorted(fans[0][0][schema.time].iloc[0])) if fans else length
    first = max(0, first - min(max(2 * schema.horizon, 2 * schema.season, 24), 500))
    actual = panel.actual(panel.offsets[series] + np.arange(first, length))
    axes.plot(times[first:], actual, color="0.2", linewidth=1, marker=".", markersize=2, label="Actual", zorder=3)
    for table, label, colour in fans:
        time, low, high = table[schema.time], column(table, "q0.1"), column(table, "q0.9")
        if len(table) == 1:  # A band of one step would have no width.
            axes.vlines(time, low, high, color=colour, alpha=0.25, linewidth=6)
        axes.fill_between(time, low, high, color=colour, alpha=0.25, linewidth=0)
        label = f"{label}: median and 80% interval"
        axes.plot(time, column(table, "q0.5"), color=colour, marker="." if len(table) == 1 else None, label=label)

    handles = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    axes.set_title(panel.title(series), loc="left", parse_math=False)
    axes.set_ylabel(schema.target, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.ticklabel_format(axis="y", style="plain", useOffset=False)
    if isinstance(times, pd.DatetimeIndex):
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(axes.xaxis.get_major_locator(), tz=times.tz))
    return figure


@functools.cache
def _notebook_figure() -> type[Figure]:
    import io

    from matplotlib.figure import Figure

    class NotebookFigure(Figure):
        """Jupyter shows a plain figure only once pyplot has been used, and pyplot would keep every one open."""

        def _repr_png_(self) -> bytes:
            stream = io.BytesIO()
            self.savefig(stream, format="png")
            return stream.getvalue()

    return NotebookFigure
