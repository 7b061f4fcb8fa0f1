"""Make a batch of windows from the panel in one vectorised step.

Every window has the full context length. Steps before a series starts are marked as not observed, just as gaps are.
So the shapes are fixed, and a forecast never depends on the other windows in its batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from tftexp.forecast.base.linear import Baseline, Summary
from tftexp.forecast.base.profile import nan_mean, observe
from tftexp.forecast.features.preprocessor import EFFECT, HISTORY, LAGS, LONG_CYCLE, Preprocessor
from tftexp.forecast.windows.cycles import Cycles
from tftexp.forecast.windows.sampling import FULL_HISTORY, cut_histories, locate

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

# Scaled inputs are cut off here, so that a spike can neither overflow half precision nor swamp the other inputs.
_LIMIT = 10.0
_TARGET_LIMIT = 100.0
_SEASONS_BACK = 7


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
    """float64[window, horizon]: the linear forecast."""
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
    target = preprocessor.target
    reals = (
        Variable(target, "past"),
        Variable(f"{target}, linear forecast", "known"),
        Variable(f"{target}, a season earlier", "known"),
        Variable("steps from the origin", "known"),
        Variable(f"{target}, noise against level", "static"),
        *(Variable(f"{target}, {name}", "static" if name == HISTORY else "known") for name in preprocessor.derived),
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

    def __init__(self, panel: Panel, preprocessor: Preprocessor, ends: np.ndarray | None = None) -> None:
        self._panel, self._preprocessor, self._ends = panel, preprocessor, ends
        cycles = Cycles.of(panel.schema)
        self._season = cycles.short if isinstance(preprocessor.baseline, Baseline) else panel.schema.season
        self.steps_read = cycles.span + preprocessor.context_length + preprocessor.horizon
        """How many steps of the panel one window reads."""

    def __len__(self) -> int:
        return len(self._panel.target)

    def __getitem__(self, row: int) -> Batch:
        return self.__getitems__([row])

    def __getitems__(self, rows: Sequence[int]) -> Batch:
        return self.make_batch(*locate(self._panel, np.asarray(rows)))

    def make_batch(self, series: np.ndarray, origins: np.ndarray) -> Batch:
        panel, preprocessor, season = self._panel, self._preprocessor, self._season
        context, horizon = preprocessor.context_length, preprocessor.horizon
        relative = np.arange(-context, horizon)
        steps = origins[:, None] + relative
        known_ends, firsts = origins + horizon, np.zeros_like(origins)
        if self._ends is not None:
            known_ends = np.minimum(known_ends, self._ends[series])
            firsts = cut_histories(panel, series, origins) if HISTORY in preprocessor.derived else firsts
        summary = preprocessor.baseline.summarise(panel, series, origins, known_ends, firsts, context + season)
        stats, history = summary.stats, summary.history
        adjusted = preprocessor.baseline.adjusted_forecast(summary)

        values = history.by_clock()
        ahead = relative[context:] + (0 if history.clock is None else history.clock[:, -horizon:])
        last_season = np.take_along_axis(values, np.broadcast_to(ahead % season - season, adjusted.shape), axis=1)
        earlier = np.concatenate([values[:, -context - season : -season], last_season], axis=1)
        values = np.pad(values[:, -context:], ((0, 0), (0, horizon)), constant_values=np.nan)
        expected = np.concatenate([stats.seasonal(relative[:context]), adjusted], axis=1)
        input_scale = np.where(stats.input_scale > 0, stats.input_scale, np.inf)
        numbers, codes = self._covariates(series, steps, origins, known_ends, firsts)
        derived = _derived(summary, input_scale, context) if preprocessor.derived else {}
        derived |= _lags(summary, adjusted, season, context) if LAGS[0] in preprocessor.derived else {}
        reals = [
            *(
                (np.where(np.isnan(one), expected, one) - stats.level) / input_scale
                for one in (values, expected, earlier)
            ),
            relative / len(relative) * 2,
            np.log(stats.output_scale / np.maximum(np.abs(stats.level) + stats.output_scale, 1e-300) + 0.01) / 2 + 1,
            *(derived[name] for name in preprocessor.derived),
            *numbers,
        ]

        base, scale = summary.factor * adjusted + summary.offset, summary.scale
        ends = origins if self._ends is None else self._ends[series]
        target = (observe(panel, series, steps[:, context:], ends) - base) / np.where(scale > 0, scale, np.nan)
        arrays = (
            _stack(reals).clip(-_LIMIT, _LIMIT).astype(np.float32),
            _stack([np.isnan(values), *codes]).astype(np.int64),
            base,
            scale,
            # Clipping does not change the quantile loss's gradient, which depends only on the sign of the error.
            np.nan_to_num(target).clip(-_TARGET_LIMIT, _TARGET_LIMIT).astype(np.float32),
            ~np.isnan(target),
            panel.offsets[series] + origins,
        )
        return Batch(*map(torch.from_numpy, arrays))

    def _covariates(
        self, series: np.ndarray, steps: np.ndarray, origins: np.ndarray, known_ends: np.ndarray, firsts: np.ndarray
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The table's covariates: scaled numbers, then missing-value flags and embedding rows."""
        panel = self._panel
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


def _derived(summary: Summary, input_scale: np.ndarray, context: int) -> dict[str, np.ndarray]:
    history, length = summary.history, context + summary.expected.shape[1]
    factor, offset = history.factor[:, -length:], history.offset[:, -length:]
    return {
        HISTORY: np.log(np.minimum(summary.observations / FULL_HISTORY, 1) + 1e-3) / 2,
        LONG_CYCLE: np.pad(summary.long_cycle / input_scale, ((0, 0), (context, 0))),
        EFFECT: np.arcsinh(((factor - 1) * summary.stats.level + offset) / input_scale),
    }


def _lags(summary: Summary, adjusted: np.ndarray, season: int, context: int) -> dict[str, np.ndarray]:
    """Earlier actual values against the linear forecast, in the unit of the output, so that it can copy them."""
    history, horizon = summary.history, adjusted.shape[1]
    actual = history.adjusted * history.factor[:, :-horizon] + history.offset[:, :-horizon]
    same_phase = actual[:, (np.arange(horizon) % season)[:, None] - season * np.arange(1, _SEASONS_BACK + 1)]
    values = (actual[:, -1:], same_phase[..., 0], nan_mean(same_phase, axis=-1), np.fmin.reduce(same_phase, axis=-1))
    base = summary.factor * adjusted + history.offset[:, -horizon:]
    unit = np.where(summary.scale > 0, summary.scale, np.inf)
    distances = (np.arcsinh(2 * np.nan_to_num((one - base) / unit)) for one in values)
    return {name: np.pad(one, ((0, 0), (context, 0))) for name, one in zip(LAGS, distances, strict=True)}


def _stack(columns: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*columns), axis=-1)
