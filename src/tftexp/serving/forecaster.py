"""Forecasts from a saved model, for raw rows in the layout that it was trained on."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from tftexp.data.panel import Panel
from tftexp.errors import InputError
from tftexp.evaluate.calibration import combine, never_negative
from tftexp.evaluate.tables import forecast_table
from tftexp.ingest.formats.source import Source
from tftexp.ingest.load import load_like
from tftexp.serving.bundle import Bundle
from tftexp.text import format_list, pluralize


class Forecaster:
    """The model in a sweep's best/ folder. It needs no training data and no GPU."""

    def __init__(self, bundle: Bundle) -> None:
        # The driver and `tftexp forecast` use this module before, or without, paying for torch.
        from tftexp.models.neural import Model

        self._bundle = bundle
        self._members = [Model.load(member) for member in bundle.members]

    @classmethod
    def load(cls, folder: str | Path) -> Forecaster:
        return cls(Bundle.read(Path(folder).expanduser()))

    def predict(self, frame: Source, future: Source | None = None) -> pd.DataFrame:
        """Forecast each series from its last observed target: the id columns, the time column and q0.1 ... q0.9.

        `frame` is a DataFrame or a file. Known future inputs come from its later rows or from `future`; a missing
        one raises `InputError`. New series and unseen categories are forecast, with a warning.
        """
        panel = read_rows(self._bundle, frame, future)
        for notice in panel.notices:
            warnings.warn(notice, stacklevel=2)
        return self._forecast(panel)

    def _forecast(self, panel: Panel) -> pd.DataFrame:
        series, origins = np.arange(len(panel)), np.asarray(panel.lengths)
        members = [member.predict(panel, series, origins, self._bundle.linear_median) for member in self._members]
        forecast = combine(members, never_negative(panel, series, origins), self._bundle.factors)
        return forecast_table(panel, series, origins, forecast)


def read_rows(bundle: Bundle, frame: Source, future: Source | None) -> Panel:
    panel = load_like(bundle.schema, frame, future)
    if missing := describe_missing(panel):
        raise InputError(
            f"{missing} Add those rows with an empty {panel.schema.target}, or give them as a second table "
            "(--future FILE, or future=)."
        )
    return panel


def describe_missing(panel: Panel) -> str:
    """Which known inputs lack future values, for which series and when; empty if none does."""
    missing = panel.missing_future()
    if not missing:
        return ""
    series = np.unique(np.concatenate(list(missing.values())))
    end = panel.starts[series[0]] + panel.lengths[series[0]]
    first, last = (panel.schema.timeline.label(end + step) for step in (0, panel.schema.horizon - 1))
    names = format_list([panel.labels[index] for index in series], 3)
    return (
        f"Future values of {format_list(list(missing), 20)} are missing for {pluralize(len(series), 'series')} "
        f"({names}); "
        f"{panel.labels[series[0]]} needs them from {first} to {last}."
    )
