"""A panel as a TimeSeriesDataSet: its history to train on, or some windows to forecast."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pytorch_forecasting import EncoderNormalizer, GroupNormalizer, NaNLabelEncoder, TimeSeriesDataSet

from tftexp.errors import InputError
from tftexp.forecast.models.pytorch_forecasting.arguments import ROLES, column_name
from tftexp.forecast.models.pytorch_forecasting.internals import GROUP_PREFIX
from tftexp.forecast.models.pytorch_forecasting.loader import vectorised
from tftexp.forecast.models.pytorch_forecasting.plain_data import from_plain, to_plain
from tftexp.text import format_list

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_UNKNOWN, _WEIGHT, _ROW = "nan", "weight_", "row_"
_TINY = 2.0**-10
"""An EncoderNormalizer adds 1e-7 to each scale, so values below this are handed over in a smaller unit."""


class ForecastBatch(NamedTuple):
    x: dict[str, Any]
    units: np.ndarray
    """float64[window]: what the target was divided by."""


@dataclass(frozen=True)
class Encoding:
    """How a panel becomes the library's tensors."""

    parameters: dict[str, Any]
    """As `TimeSeriesDataSet.get_parameters` gives them."""
    typical: dict[str, float]
    """By column, the number that stands in where a window has none."""
    spellings: dict[str, dict[str, Any]]
    """By column, the user's own label for each category that the panel spells differently."""

    def fitted(self, panel: Panel, ends: np.ndarray) -> tuple[Encoding, TimeSeriesDataSet]:
        """The windows before `ends[series]`. What is fitted already stays, but takes in new categories and series."""
        series = np.flatnonzero(ends > 1)  # One value has no scale.
        frame, observed, _ = self.frame(panel, series, np.zeros_like(series), ends[series], ends[series])
        typical = frame.select_dtypes("floating").median().fillna(0).to_dict() | self.typical
        frame, parameters = frame.fillna(typical), self._with_labels_of(frame)
        kept = {key: parameters.get(key) for key in ("weight", "min_prediction_idx")}
        if not observed.all():
            frame[_WEIGHT] = observed * (frame[kept["weight"]] if kept["weight"] else 1.0)
            parameters["weight"] = _WEIGHT
        dataset = _dataset(frame, parameters)
        return replace(self, parameters=dataset.get_parameters() | kept, typical=typical), dataset

    def batches(self, panel: Panel, series: np.ndarray, origins: np.ndarray, size: int) -> Iterator[ForecastBatch]:
        """Each window has rows of its own, so that no class can read past its origin. A short history is padded."""
        if not len(series):
            return
        longest, horizon = self.parameters["max_encoder_length"], self.parameters["max_prediction_length"]
        frame, _, units = self.frame(panel, series, origins - self.history, origins, origins + horizon)
        # To the data set, a series' windows follow each other in time.
        frame = frame.fillna(self.typical).sort_values(self.parameters["group_ids"], kind="stable")
        frame[_ROW] = np.arange(len(frame))
        changes = {"time_idx": _ROW, "weight": None, "min_prediction_idx": None, "randomize_length": None}
        dataset = _dataset(frame, self.parameters | changes)

        rows = dataset.data["time"].numpy()
        places = np.zeros(len(frame), np.int64)
        places[frame.index[rows]] = np.arange(len(rows))
        at_origin = places[self.history :: self.history + horizon]
        lengths = np.clip(origins - dataset.max_lag, max(dataset.min_encoder_length, 1), longest)
        index = {"index_start": at_origin - lengths, "index_end": at_origin + horizon - 1}
        dataset.index = pd.DataFrame(index | {"sequence_length": lengths + horizon, "sequence_id": series})
        dataset.data["time"] = torch.from_numpy(frame[self.parameters["time_idx"]].to_numpy(np.int64)[rows])
        dataset.min_prediction_idx = int(dataset.data["time"].min())
        loader = vectorised(dataset.to_dataloader(train=False, batch_size=size, generator=torch.Generator()))
        for number, (x, _) in enumerate(loader):
            yield ForecastBatch(x, units[number * size : (number + 1) * size])

    @property
    def history(self) -> int:
        """The steps before an origin that a window reads."""
        lags = [lag for lags in (self.parameters.get("lags") or {}).values() for lag in lags]
        return self.parameters["max_encoder_length"] + max(lags, default=0)

    def frame(
        self, panel: Panel, series: np.ndarray, firsts: np.ndarray, origins: np.ndarray, ends: np.ndarray
    ) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """Spans from `firsts` to `ends`, as known at `origins`; which rows have a target; each span's unit."""
        parameters, target, sizes = self.parameters, self.parameters["target"], ends - firsts
        span = np.repeat(np.arange(len(series)), sizes)
        steps = np.arange(len(span)) + (ends - np.cumsum(sizes))[span]
        columns = self._columns(panel, series[span], steps, steps >= origins[span])
        frame = pd.DataFrame({name: self._values(columns, name) for name in self._names()})
        frame = frame.fillna(parameters.get("constant_fill_strategy") or {})
        observed, numbers = frame[target].notna().to_numpy(), frame.select_dtypes("floating").columns
        frame[numbers] = frame[numbers].groupby(span).ffill().groupby(span).bfill()
        for gap in np.unique(span[frame[target].isna()]):  # The last value before such a long gap stands in.
            earlier = panel.history(series[gap])[: origins[gap]]
            frame.loc[span == gap, target] = np.append(0.0, earlier[~np.isnan(earlier)])[-1]
        sizes = frame[target].abs().groupby(span).max().to_numpy()
        units = np.where((sizes < _TINY) & self._is_scale_free(), np.ldexp(1.0, np.frexp(sizes)[1]), 1.0)
        frame[target] /= units[span]
        return frame, observed, units

    def _columns(self, panel: Panel, series: np.ndarray, steps: np.ndarray, unknown: np.ndarray) -> dict[str, Any]:
        """All of the panel's columns in these rows. A category is a pair of its labels and codes."""
        schema, rows = panel.schema, panel.offsets[series] + np.maximum(steps, 0)
        columns: dict[str, Any] = {schema.target: np.where(unknown, np.nan, panel.target[rows])}
        for block in ROLES:
            values = getattr(panel, block)[series if block.startswith("static") else rows]
            if block.startswith("past"):
                values[unknown] = np.nan if block.endswith("real") else 0
            for name, column in zip(getattr(schema, block), values.T, strict=True):
                if block.endswith("real"):
                    columns[name] = np.where(np.isfinite(column), column, np.nan).astype(np.float64)
                else:
                    columns[name] = [_UNKNOWN, *schema.categories[name]], column
        columns |= {name: (list(map(str, values)), series) for name, values in panel.ids.items()}
        columns |= {"series_": ([schema.target], 0 * series), self.parameters["time_idx"]: panel.starts[series] + steps}
        return {column_name(name): values for name, values in columns.items()} | columns

    def _values(self, columns: dict[str, Any], name: str) -> Any:
        if name not in columns:
            raise InputError(f"The data set names {name!r}, but the table gives only {format_list(list(columns), 30)}.")
        if not isinstance(columns[name], tuple):
            return columns[name]
        texts, codes = columns[name]
        labels = [self.spellings.get(name, {}).get(text, text) for text in texts]
        # The library's encoders go through text value by value, which is far quicker for objects than for pandas' str.
        return pd.Series(labels, dtype=object if isinstance(labels[-1], str) else None)[codes].reset_index(drop=True)

    def _names(self) -> list[str]:
        parameters = self.parameters
        names = [*parameters["group_ids"], *(parameters.get(key) for key in ("time_idx", "target", "weight"))]
        names += [name for role in ROLES.values() for name in parameters.get(role) or ()]
        return list(dict.fromkeys(column for name in names if name for column in self._members(name)))

    def _members(self, name: str) -> list[str]:
        return (self.parameters.get("variable_groups") or {}).get(name, [name])

    def _is_scale_free(self) -> bool:
        """Whether the network sees the same inputs in any unit."""
        normalizer = self.parameters["target_normalizer"]
        if type(normalizer) is not EncoderNormalizer or self.parameters.get("add_target_scales"):
            return False
        return normalizer.center and normalizer.method != "identity" and normalizer.transformation in (None, "relu")

    def _with_labels_of(self, frame: pd.DataFrame) -> dict[str, Any]:
        """The parameters, with encoders that have the frame's labels and one for those that are yet to come.

        A GroupNormalizer is fitted by one encoder of an id and looked up by another, so both get the same codes.
        """
        parameters, has_new_series = copy.deepcopy(self.parameters), False
        encoders = parameters["categorical_encoders"] = parameters.get("categorical_encoders") or {}
        names = [name for block, role in ROLES.items() if block.endswith("cat") for name in parameters.get(role) or ()]
        for name in dict.fromkeys([*parameters["group_ids"], *names]):
            labels = pd.unique(frame[self._members(name)].to_numpy().ravel())
            encoder = encoders[name] = encoders.get(name) or NaNLabelEncoder()
            if not hasattr(encoder, "classes_"):
                encoder.set_params(add_nan=True, warn=False).fit(labels)
            for label in sorted(set(labels) - set(encoder.classes_)):
                encoder.classes_[label] = len(encoder.classes_)
                encoder.classes_vector_ = np.array(list(encoder.classes_))
                has_new_series |= name in parameters["group_ids"]
        encoders |= {GROUP_PREFIX + name: copy.deepcopy(encoders[name]) for name in parameters["group_ids"]}
        if has_new_series and isinstance(parameters["target_normalizer"], GroupNormalizer):
            parameters["target_normalizer"] = from_plain(to_plain(parameters["target_normalizer"], fitted=False))
        return parameters


def _dataset(frame: pd.DataFrame, parameters: dict[str, Any]) -> TimeSeriesDataSet:
    try:
        with warnings.catch_warnings(action="ignore"):
            return TimeSeriesDataSet.from_parameters(parameters, frame)
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        if "filters should not remove" in str(error):
            raise InputError(
                "No series has a whole window to train on. Lower model.dataset.max_encoder_length, "
                "model.dataset.min_encoder_length, the lags or data.horizon."
            ) from error
        cause = str(error).partition(" NA values are not allowed")[0].rstrip(".")
        raise InputError(
            f"TimeSeriesDataSet refuses the table: {cause}. Check model.dataset, and that the normalizer's "
            "transformation suits the target."
        ) from error
