"""Cut a batch of windows from the panel in one vectorised step.

Every window has the full look-back. Steps before a series starts are marked as not observed, just as gaps are. So the
shapes are fixed, and a forecast never depends on the other windows in its batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from tftexp.features.sampling import locate
from tftexp.features.window_stats import last_cycle, observe, span, summarise

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.features.preprocessor import Preprocessor

# Scaled inputs are cut off here, so that a spike can neither overflow half precision nor swamp the other inputs.
_LIMIT = 10.0
_TARGET_LIMIT = 100.0


class Input(NamedTuple):
    """One variable of the network."""

    label: str
    """The user's column name, or plain words for a generated input."""
    role: str
    """static, known or past."""
    embedding: tuple[int, int] | None = None
    """Rows and width, for a categorical input."""


class Batch(NamedTuple):
    """The forecast is `base + unit * output`, worked out in float64 whatever the network's precision."""

    reals: torch.Tensor
    """float32[n, look-back + horizon, k], in the order of `inputs`."""
    categoricals: torch.Tensor
    """int64[n, look-back + horizon, k]"""
    base: torch.Tensor
    """float64[n, horizon]"""
    unit: torch.Tensor
    """float64[n, 1]"""
    target: torch.Tensor
    """float32[n, horizon], in the output's terms; 0 where not observed."""
    observed: torch.Tensor
    """bool[n, horizon]: the steps that count in the loss."""
    rows: torch.Tensor
    """int64[n]: the panel row of each origin."""


def inputs(encoding: Preprocessor) -> tuple[list[Input], list[Input]]:
    """The numeric and the categorical variables, in the order in which `Windows.cut` fills them."""
    target = encoding.target
    reals = [
        Input(target, "past"),
        Input(f"{target}, linear forecast", "known"),
        Input(f"{target}, a season earlier", "known"),
        Input("steps from the origin", "known"),
        Input(f"{target}, noise against level", "static"),
        *(Input(number.name, number.role) for number in encoding.numbers),
    ]
    categoricals = [
        Input(f"{target}, not observed", "past", (2, 4)),
        *(Input(f"{number.name}, missing", number.role, (2, 4)) for number in encoding.numbers if number.flagged),
        *(Input(one.name, one.role, (len(one.codes) + 1, one.width)) for one in encoding.categories),
    ]
    return reals, categoricals


class Windows:
    """A dataset whose indices are the panel rows of origins.

    With `ends`, it is for training: nothing from step `ends[series]` on is read. Without, it is for forecasting: no
    target from the origin on is read, and known inputs are read over the whole horizon.
    """

    def __init__(self, panel: Panel, encoding: Preprocessor, ends: np.ndarray | None = None) -> None:
        self._panel, self._encoding, self._ends = panel, encoding, ends
        self._weights = np.array(encoding.weights)
        self.steps_read = span(panel.schema) + encoding.encoder_length + encoding.horizon
        """For each window."""
        self._embedding_rows = []
        for category in encoding.categories:
            # The last entry stays 0, and stands for every higher code.
            table = np.zeros(max(category.codes, default=0) + 2, dtype=np.int64)
            table[category.codes] = np.arange(1, len(category.codes) + 1)
            self._embedding_rows.append(table)

    def __len__(self) -> int:
        return len(self._panel.target)

    def __getitem__(self, row: int) -> Batch:
        return self.__getitems__([row])

    def __getitems__(self, rows: Sequence[int]) -> Batch:
        return self.cut(*locate(self._panel, np.asarray(rows)))

    def cut(self, series: np.ndarray, origins: np.ndarray) -> Batch:
        panel, back = self._panel, self._encoding.encoder_length
        relative = np.arange(-back, self._encoding.horizon)
        steps = origins[:, None] + relative
        history = summarise(panel, series, origins)
        base = history.forecast(self._weights)

        values = observe(panel, series, steps, origins)
        expected = np.concatenate([history.seasonal(relative[:back]), base], axis=1)
        earlier = last_cycle(panel, series, origins, relative, panel.schema.season)
        size = np.where(history.size > 0, history.size, np.inf)
        numbers, codes = self._covariates(series, steps, origins)
        reals = [
            *((np.where(np.isnan(one), expected, one) - history.level) / size for one in (values, expected, earlier)),
            relative / len(relative) * 2,
            np.log(history.unit / np.maximum(np.abs(history.level) + history.unit, 1e-300) + 0.01) / 2 + 1,
            *numbers,
        ]

        ends = origins if self._ends is None else self._ends[series]
        target = (observe(panel, series, steps[:, back:], ends) - base) / np.where(
            history.unit > 0, history.unit, np.nan
        )
        arrays = (
            _stack(reals).clip(-_LIMIT, _LIMIT).astype(np.float32),
            _stack([np.isnan(values), *codes]).astype(np.int64),
            base,
            history.unit,
            # The quantile loss has the same gradient however far off the target is.
            np.nan_to_num(target).clip(-_TARGET_LIMIT, _TARGET_LIMIT).astype(np.float32),
            ~np.isnan(target),
            panel.offsets[series] + origins,
        )
        return Batch(*map(torch.from_numpy, arrays))

    def _covariates(
        self, series: np.ndarray, steps: np.ndarray, origins: np.ndarray
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The table's own inputs: scaled numbers, then missing-value flags and embedding rows."""
        panel = self._panel
        known_ends = panel.lengths[series] + panel.schema.horizon if self._ends is None else self._ends[series]
        blocks = {
            "static_real": panel.static_real[series, None],
            "static_cat": panel.static_cat[series, None],
        }
        for role, ends in (("known", known_ends), ("past", origins)):
            inside = (steps >= 0) & (steps < ends[:, None])
            rows = panel.offsets[series, None] + np.where(inside, steps, 0)
            for block, missing in ((f"{role}_real", np.nan), (f"{role}_cat", 0)):
                blocks[block] = np.where(inside[..., None], getattr(panel, block)[rows], missing)

        numbers, codes = [], []
        for number in self._encoding.numbers:
            values = blocks[f"{number.role}_real"][..., number.column]
            present = np.isfinite(values)
            numbers.append(np.where(present, number.scale(np.where(present, values, 0)), 0))
            if number.flagged:
                codes.append(~present)
        for category, table in zip(self._encoding.categories, self._embedding_rows, strict=True):
            codes.append(table.take(blocks[f"{category.role}_cat"][..., category.column], mode="clip"))
        return numbers, codes


def _stack(columns: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*columns), axis=-1)
