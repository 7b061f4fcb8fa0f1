"""Make a batch of windows from the panel in one vectorised step.

Every window has the full context length. Steps before a series starts are marked as not observed, just as gaps are.
So the shapes are fixed, and a forecast never depends on the other windows in its batch.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from tftexp.forecast.base import Lookback, Summary
from tftexp.forecast.base.profile import nan_mean
from tftexp.forecast.data.panel import observe
from tftexp.forecast.features.memo import Memo
from tftexp.forecast.features.preprocessor import Preprocessor
from tftexp.forecast.windows.sampling import locate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

EFFECT = "effect of known inputs"
_LAGS = ("last value", "last season", "mean of recent seasons", "least of recent seasons")


class Variable(NamedTuple):
    """One input of a network."""

    label: str
    """The user's column name, or plain words for a generated input."""
    role: str
    """static, known or past."""
    cardinality: int = 0
    """Of a categorical variable: its codes run from 0, which is missing or unseen, to one less than this."""
    embedding_size: int = 0


class Batch(NamedTuple):
    """The windows that a `Network` gets. The forecast in the target's units is `base + scale * output`.

    `reals` and `categoricals` cover the context and then the horizon. Over the horizon, past variables hold only
    placeholders, so a network may read everything without seeing the future.
    """

    reals: torch.Tensor
    """float32[window, context length + horizon, variable], scaled, in the order of `NetworkSpec.reals`."""
    categoricals: torch.Tensor
    """int64[window, context length + horizon, variable], in the order of `NetworkSpec.categoricals`."""
    base: torch.Tensor
    """float64[window, horizon]: the base forecast."""
    scale: torch.Tensor
    """float64[window, horizon]: the typical error of that forecast; 0 where it is certain, as for a closed shop."""
    target: torch.Tensor
    """float32[window, horizon]: `(actual - base) / scale`, or 0 where not observed. Only for the loss."""
    observed: torch.Tensor
    """bool[window, horizon]: the steps that count in the loss."""
    rows: torch.Tensor
    """int64[window]: a number that identifies each window."""


def variables(preprocessor: Preprocessor) -> tuple[tuple[Variable, ...], tuple[Variable, ...]]:
    """The real and the categorical variables, in the order in which `Windows.make_batch` fills them."""
    target, derived = preprocessor.target, preprocessor.derived

    def of_target(key: str, *labels: str, role: str = "known") -> list[Variable]:
        return [Variable(f"{target}, {label}", role) for label in labels if key in derived]

    reals = (
        Variable(target, "past"),
        *of_target("base", preprocessor.stages.base.title),
        *of_target("season_earlier", "a season earlier"),
        Variable("steps from the origin", "known"),
        Variable(f"{target}, noise against level", "static"),
        *of_target("effect", EFFECT),
        *of_target("long_cycle", "in earlier cycles"),
        *of_target("history", "length of history", role="static"),
        *of_target("lags", *_LAGS),
        *(Variable(name, "known") for name in preprocessor.extra),
        *(Variable(real.name, real.role) for real in preprocessor.reals for _ in real.views),
    )
    categoricals = (
        Variable(f"{target}, not observed", "past", 2, 4),
        *(Variable(f"{real.name}, missing", real.role, 2, 4) for real in preprocessor.reals if real.flagged),
        *(Variable(one.name, one.role, len(one.codes) + 1, one.width) for one in preprocessor.categoricals),
    )
    return reals, categoricals


class Windows:
    """A dataset whose indices are the panel rows of origins.

    With `ends`, it is for training: nothing from step `ends[series]` on is read. Without, it is for forecasting: no
    target from the origin on is read, and known covariates are read over the whole horizon.
    """

    def __init__(
        self, panel: Panel, preprocessor: Preprocessor, ends: np.ndarray | None = None, memo: Memo | None = None
    ) -> None:
        self._panel, self._preprocessor, self._ends = panel, preprocessor, ends
        base = preprocessor.stages.base
        self._season = base.season_of(panel.schema)
        self.steps_read = base.cycles.of(panel.schema).span + preprocessor.context_length + preprocessor.horizon
        """How many steps of the panel one window reads."""
        context, horizon = preprocessor.context_length, preprocessor.horizon
        own = len(variables(preprocessor)[0]) - sum(len(real.views) for real in preprocessor.reals)
        fields = [("base", "f8", (horizon,)), ("scale", "f8", (horizon,)), ("target", "f4", (horizon,))]
        whole = [("reals", "f4", (own, context + horizon)), ("missing", "?", (context + horizon,))]
        self._record = np.dtype([*fields, *whole, ("observed", "?", (horizon,))], align=True)
        key = [preprocessor.stages.to_json(), context, preprocessor.derived] if memo else None
        self._memo = (memo or Memo()).of(json.dumps(key), None if ends is None else ends.tobytes())

    def __len__(self) -> int:
        return len(self._panel.target)

    def __getitem__(self, row: int) -> Batch:
        return self.__getitems__([row])

    def __getitems__(self, rows: Sequence[int]) -> Batch:
        return self.make_batch(*locate(self._panel, np.asarray(rows)))

    def make_batch(self, series: np.ndarray, origins: np.ndarray) -> Batch:
        panel, preprocessor = self._panel, self._preprocessor
        steps = origins[:, None] + np.arange(-preprocessor.context_length, preprocessor.horizon)
        windows, rows = Lookback.whole(panel, series, origins, self._ends), panel.offsets[series] + origins
        if self._ends is not None and "history" in preprocessor.derived:
            windows = preprocessor.cut_histories(windows)
        own = self._memo.records(rows, len(self), self._record, lambda places: self._records(windows.take(places)))
        numbers, codes = self._covariates(windows, steps)
        limit = preprocessor.stages.scaler.input_limit
        arrays = (
            _stack([*np.moveaxis(own["reals"], 1, 0), *(_limited(one, limit) for one in numbers)]),
            _stack([own["missing"], *codes]).astype(np.int64),
            *(own[name].copy() for name in ("base", "scale", "target", "observed")),
            rows,
        )
        return Batch(*map(torch.from_numpy, arrays))

    def _records(self, windows: Lookback) -> np.ndarray:
        """All that depends on the base forecast, which takes most of a batch's time."""
        (panel, series, origins, *_), preprocessor = windows, self._preprocessor
        summary = preprocessor.summarise(windows, preprocessor.context_length + self._season)
        records, scaler = np.empty(len(series), self._record), preprocessor.stages.scaler
        own, records["missing"] = self._from_target(summary)
        for number, values in enumerate([*own, *preprocessor.extra_inputs(summary, self._season)]):
            records["reals"][:, number] = _limited(values, scaler.input_limit)
        records["base"], records["scale"] = base, scale = summary.base, summary.scale
        ends = origins if self._ends is None else self._ends[series]
        actual = observe(panel, series, origins[:, None] + np.arange(preprocessor.horizon), ends)
        target = (actual - base) / np.where(scale > 0, scale, np.nan)
        records["target"], records["observed"] = _limited(np.nan_to_num(target), scaler.target_limit), ~np.isnan(target)
        return records

    def _from_target(self, summary: Summary) -> tuple[list[np.ndarray], np.ndarray]:
        """The inputs that come from the target, in the order of `variables`, and where it is not observed."""
        preprocessor, season, stats, history = self._preprocessor, self._season, summary.stats, summary.history
        context, horizon, derived = preprocessor.context_length, preprocessor.horizon, preprocessor.derived
        features, relative, values = preprocessor.stages.features, np.arange(-context, horizon), history.by_clock()
        ahead = relative[context:] + (0 if history.clock is None else history.clock[:, -horizon:])
        places = np.broadcast_to(ahead % season - season, summary.adjusted.shape)
        earlier = np.hstack([values[:, -context - season : -season], np.take_along_axis(values, places, axis=1)])
        target = np.pad(values[:, -context:], ((0, 0), (0, horizon)), constant_values=np.nan)
        expected = np.hstack([stats.seasonal(relative[:context]), summary.adjusted])
        unit = np.where(summary.input_scale > 0, summary.input_scale, np.inf)

        curves = [target, *(one for key, one in (("base", expected), ("season_earlier", earlier)) if key in derived)]
        inputs = [(np.where(np.isnan(curve), expected, curve) - summary.centre) / unit for curve in curves]
        noise = stats.output_scale / np.maximum(np.abs(stats.level) + stats.output_scale, 1e-300)
        inputs += [relative / len(relative) * 2, np.log(noise + 0.01) / 2 + 1]
        if "effect" in derived:
            factor, offset = history.factor[:, -len(relative) :], history.offset[:, -len(relative) :]
            inputs.append(np.arcsinh(((factor - 1) * stats.level + offset) / unit))
        if "long_cycle" in derived:
            inputs.append(np.pad(summary.long_cycle / unit, ((0, 0), (context, 0))))
        if "history" in derived:
            inputs.append(np.log(np.minimum(summary.observations / features.full_history, 1) + 1e-3) / 2)
        if "lags" in derived:
            inputs += [np.pad(lag, ((0, 0), (context, 0))) for lag in _lags(summary, season, features.seasons_back)]
        return inputs, np.isnan(target)

    def _covariates(self, windows: Lookback, steps: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The table's covariates: scaled numbers, then missing-value flags and embedding rows."""
        panel, series, origins, known_ends, firsts = windows
        blocks = {
            "static_real": panel.static_real[series, None],
            "static_cat": panel.static_cat[series, None],
        }
        for role, ends in (("known", known_ends), ("past", origins)):
            inside = (steps >= firsts[:, None]) & (steps < ends[:, None])
            rows = panel.offsets[series, None] + np.where(inside, steps, 0)
            for block, missing in ((f"{role}_real", np.nan), (f"{role}_cat", 0)):
                blocks[block] = np.where(inside[..., None], getattr(panel, block)[rows], missing)

        numbers, codes = [], []
        for real in self._preprocessor.reals:
            values = blocks[f"{real.role}_real"][..., real.column]
            present = np.isfinite(values)
            numbers += real.scaled(np.where(present, values, np.nan), self._preprocessor.context_length, self._season)
            if real.flagged:
                codes.append(~present)
        for categorical in self._preprocessor.categoricals:
            codes.append(categorical.rows(blocks[f"{categorical.role}_cat"][..., categorical.column]))
        return numbers, codes


def _lags(summary: Summary, season: int, seasons_back: int) -> list[np.ndarray]:
    """Earlier actual values against the base forecast, in the unit of the output, so that it can copy them."""
    history, horizon = summary.history, summary.adjusted.shape[1]
    actual = history.adjusted * history.factor[:, :-horizon] + history.offset[:, :-horizon]
    back = season * np.arange(1, min(seasons_back, actual.shape[1] // season) + 1)
    same_phase = actual[:, (np.arange(horizon) % season)[:, None] - back]
    values = (actual[:, -1:], same_phase[..., 0], nan_mean(same_phase, axis=-1), np.fmin.reduce(same_phase, axis=-1))
    base = summary.factor * summary.adjusted + history.offset[:, -horizon:]
    unit = np.where(summary.scale > 0, summary.scale, np.inf)
    return [np.arcsinh(2 * np.nan_to_num((one - base) / unit)) for one in values]


def _limited(values: np.ndarray, limit: float | None) -> np.ndarray:
    return (values if limit is None else values.clip(-limit, limit)).astype(np.float32)


def _stack(columns: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*columns), axis=-1)
