"""A user's own TimeSeriesDataSet as plain data: the `data` settings that it implies, and its unfitted arguments."""

from __future__ import annotations

from typing import Any

import pandas as pd
from pytorch_forecasting import NaNLabelEncoder, TimeSeriesDataSet

from tftexp.errors import InputError
from tftexp.forecast.models.pytorch_forecasting.arguments import ROLES
from tftexp.forecast.models.pytorch_forecasting.plain_data import to_plain

_SEASONS = {1: 7, 7: 52, 28: 12, 29: 12, 30: 12, 31: 12, 90: 4, 91: 4, 92: 4}
"""By the days in a step."""


def describe(frame: Any, training: Any) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The columns of the frame that the data set uses, and its description."""
    if not isinstance(frame, pd.DataFrame) or type(training) is not TimeSeriesDataSet:
        raise InputError(
            f"A data set is given as a DataFrame and a TimeSeriesDataSet, not as {type(frame).__name__} and "
            f"{type(training).__name__}. The frame holds all rows, and tftexp splits it."
        )
    if training.multi_target or isinstance(training.target_normalizer, NaNLabelEncoder):
        raise InputError("tftexp forecasts one numeric target. Give the TimeSeriesDataSet one column of floats.")
    arguments = {key: value for key, value in training.get_parameters().items() if key != "predict_mode"}
    time, target, ids, groups = training.time_idx, training.target, training.group_ids, training.variable_groups or {}
    roles: dict[str, list[str]] = {"static": [], "known": [], "past": []}
    for block, role in ROLES.items():
        columns = [column for name in arguments[role] or () for column in groups.get(name, [name])]
        roles[block.partition("_")[0]] += [name for name in columns if name not in (time, target, *ids)]
    covariates = [name for names in roles.values() for name in names]
    roles["past"] += [training.weight] if training.weight not in (None, time, target, *covariates) else []
    used = [*ids, time, target, *(name for names in roles.values() for name in names)]
    if missing := [name for name in used if name not in frame.columns]:
        raise InputError(
            f"The frame lacks {', '.join(missing)}. Give the one that the TimeSeriesDataSet was made from."
        )

    data = {"target": target, "time": time, "ids": ids, **roles, "horizon": training.max_prediction_length}
    data |= {"freq": "step", "layout": "long", "season": _season(frame, time)}
    data |= {"fill": "zero"} if (training.constant_fill_strategy or {}).get(target) == 0 else {}
    labelled = [name for name in dict.fromkeys([*ids, *training.flat_categoricals]) if name in used]
    data["categorical"] = [name for name in labelled if name not in ids]
    spellings = {name: _spellings(frame[name]) for name in labelled}
    description = {"data": data, "arguments": arguments, "spellings": spellings}
    return frame[used].reset_index(drop=True), to_plain(description, fitted=False)


def _season(frame: pd.DataFrame, time: str) -> int | None:
    """From a column of dates that moves with the time index, if there is one."""
    for name in frame.select_dtypes(["datetime", "datetimetz"]):
        dates = frame.groupby(time)[name].min()
        days = (dates.diff() / pd.Timedelta(days=1) / dates.index.to_series().diff()).median()
        if days > 0:
            return round(1 / days) if days < 1 else _SEASONS.get(round(days))
    return None


def _spellings(column: pd.Series) -> dict[str, Any]:
    """The labels that differ from the panel's, which are trimmed text with whole numbers written as such."""
    labels = column.dropna().unique().tolist()
    texts = [str(label).strip() for label in labels]
    if all(text.removesuffix(".0").isdecimal() for text in texts):
        texts = [text.removesuffix(".0") for text in texts]
    return {text: label for text, label in zip(texts, labels, strict=True) if text != label}
