"""Forecasts from a saved model, for raw rows in the layout that it was trained on."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel, series_labels
from tftexp.forecast.ensemble.cold_start import newcomer_forecast, newcomer_table, typed_id
from tftexp.forecast.evaluate.tables import forecast_table, unused_name
from tftexp.forecast.ingest.formats.source import Source
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.models.base import LoadOptions
from tftexp.forecast.serving.bundle import Bundle
from tftexp.forecast.serving.ranges import check_units, range_notices
from tftexp.forecast.serving.request import Request
from tftexp.forecast.serving.totals import NO_STORED_ERRORS, total_table
from tftexp.text import format_list


class Forecaster:
    """The model in a sweep's best/ folder. It needs no training data and no GPU.

    Example:
        >>> forecaster = tftexp.Forecaster.load("sweep/best")
        >>> forecaster.predict("sales.csv")[["date", "q0.1", "q0.5", "q0.9"]]
    """

    def __init__(self, bundle: Bundle, trust_code: bool = False, device: str = "cpu") -> None:
        if device != "cpu":
            from tftexp.forecast.models.cuda import open_gpu

            open_gpu(device)
        self._bundle, self._model = bundle, bundle.load(LoadOptions(device, trust_code, forecast_only=device == "cpu"))

    @classmethod
    def load(cls, folder: str | Path, *, trust_code: bool = False, device: str = "cpu") -> Forecaster:
        """Load a saved model.

        Args:
            folder: The best/ folder of a sweep or a run.
            trust_code: Allow a network or a stage of your own to import its module. Other models run no code.
            device: Where the networks run: "cpu", or a GPU such as "cuda" or "cuda:1".

        Raises:
            InputError: If the folder is no whole model, has a newer format, or names code that is not trusted.
        """
        return cls(Bundle.read(Path(folder).expanduser()), trust_code, device)

    def predict(
        self,
        frame: Source,
        future: Source | None = None,
        *,
        origin: object = None,
        by: str | Sequence[str] | None = None,
        over: int | None = None,
    ) -> pd.DataFrame:
        """Forecast one horizon of each series, or totals of those forecasts.

        New series and unseen categories are forecast too, with a warning. So is a series that has only future rows.

        Args:
            frame: A DataFrame or a file, in the layout that the model was trained on. Rows after the last target give
                the future values of the known covariates.
            future: A second table with those future values, instead.
            origin: The last time that the forecast may see, for all series, or "latest" for that of the table's last
                target. That is the default for totals, and for a model whose series share a calendar.
            by: Sum the series that share these id or static columns; `[]` sums all.
            over: Sum the first so many steps, into one row that is dated by the last of them.

        Returns:
            The id columns, the time column, `q0.1` to `q0.9`, any levels from `model.quantiles`, `mean` and `origin`.

        Raises:
            InputError: If a column or a known covariate's future value is missing, or a total is not possible.
        """
        request = Request.checked(self._bundle.schema, origin, by, over)
        panel = read_rows(self._bundle, frame, future, request)
        for notice in panel.notices:
            warnings.warn(notice, stacklevel=2)
        return self._forecast(panel, request)

    def _reply(self, frame: Source, origin: object, by: Sequence[str] | None, over: int | None) -> pd.DataFrame:
        """As `predict`, for a server. Its clients see no warning, so a series without a forecast gets a row."""
        request = Request.checked(self._bundle.schema, origin, by, over)
        panel = read_rows(self._bundle, frame, None, request, answers_for_each=True)
        left_out = {lack: ids for lack, ids in panel.facts["left_out"].items() if any(ids.values())}
        for lack, ids in left_out.items() if request.by is not None else ():
            names = format_list(series_labels(ids, panel.schema.target))
            raise InputError(f"The totals would lack {names}, with no {lack}. Complete or remove those rows.")
        table, ended = self._forecast(panel, request), np.setdiff1d(np.arange(len(panel)), panel.current)
        if len(ended) and request.by is None:
            left_out["recent values, and so has ended"] = panel.take(ended).ids
        if not left_out:
            return table
        note, notes = unused_name("note", table), []
        for lack, ids in left_out.items():
            typed = {name: [typed_id(each, panel.ids.get(name, [""])[0]) for each in ids[name]] for name in ids}
            notes.append(pd.DataFrame({**typed, note: f"no forecast: the series has no {lack}"}))
        whole = pd.concat([table.astype(object), *notes], ignore_index=True)
        return whole.astype(object).where(whole.notna(), None)  # JSON has no NaN.

    def _forecast(self, panel: Panel, request: Request) -> pd.DataFrame:
        if request.wants_totals:
            return total_table(self._model, panel, request)
        series, origins = panel.current, panel.lengths[panel.current]
        table = forecast_table(panel, series, origins, self._model.predict(panel, series, origins))
        if not panel.newcomers:
            return table
        return pd.concat([table, newcomer_table(panel, newcomer_forecast(self._model, panel))], ignore_index=True)


def read_rows(
    bundle: Bundle, frame: Source, future: Source | None, request: Request, answers_for_each: bool = False
) -> Panel:
    """A series whose rows have no time is refused, unless the caller `answers_for_each` that it leaves out."""
    panel = load_like(bundle.schema, frame, future, request.origin)
    if any((undated := panel.facts["left_out"]["time"]).values()) and not answers_for_each:
        names = format_list(series_labels(undated, panel.schema.target))
        raise InputError(f"The rows of {names} have no time. Give each its time, or remove it.")
    if missing := panel.describe_missing():
        raise InputError(
            f"{missing} Add those rows with an empty {panel.schema.target}, or give them as a second table "
            "(--future FILE, or future=)."
        )
    check_units(panel, bundle.manifest["ranges"])
    notices = [*panel.notices, *range_notices(panel, bundle.manifest["ranges"])]
    if request.wants_totals and not bundle.manifest["errors"]:
        notices.append(NO_STORED_ERRORS)
    return replace(panel, notices=notices)
