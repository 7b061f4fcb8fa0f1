"""All that is fitted to the training period besides the network's weights: scalers, categories, the linear forecast."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.features.linear_weights import fit_linear_weights
from tftexp.files import read_json, write_json

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.data.schema import Schema

_PREPARED, _PREPARED_VERSION = "encoding.json", 1
ROLES = ("static", "known", "past")


@dataclass(frozen=True)
class RealFeature:
    """A numeric column of the panel's block `<role>_real`."""

    name: str
    role: str
    column: int
    mean: float
    deviation: float
    """Zero for a column that never varied in training. Later values of it are ignored."""
    flagged: bool
    """Whether training met missing values, so that the network has an input that marks them."""

    def scale(self, values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float64) - self.mean) / (self.deviation or np.inf)


@dataclass(frozen=True)
class CategoricalFeature:
    """A categorical column of the panel's block `<role>_cat`."""

    name: str
    role: str
    column: int
    codes: list[int]
    """The panel's codes that training met. The i-th has embedding row i + 1; any other has row 0, which is zero."""
    width: int
    """The size of the embedding."""

    def rows(self, codes: np.ndarray) -> np.ndarray:
        """The embedding row of each of the panel's codes."""
        return self._table.take(codes, mode="clip")

    @cached_property
    def _table(self) -> np.ndarray:
        # The last entry stays 0, and stands for every higher code.
        table = np.zeros(max(self.codes, default=0) + 2, dtype=np.int64)
        table[self.codes] = np.arange(1, len(self.codes) + 1)
        return table


@dataclass(frozen=True)
class Preprocessor:
    context_length: int
    horizon: int
    target: str
    reals: list[RealFeature]
    categoricals: list[CategoricalFeature]
    linear_weights: list[list[float]]
    """[horizon, k]: see `fit_linear_weights`."""

    @classmethod
    def fit(cls, panel: Panel, ends: np.ndarray, context_length: int | None) -> Preprocessor:
        """Fit on the steps of each series before `ends[series]`."""
        schema, rows = panel.schema, _rows_before(panel, ends)
        reals, categories = [], []
        for role in ROLES:
            for column, name in enumerate(getattr(schema, f"{role}_real")):
                values = getattr(panel, f"{role}_real")[rows[role], column].astype(np.float64)
                found = values[np.isfinite(values)]
                mean, deviation = (found.mean(), found.std() * (np.ptp(found) > 0)) if len(found) else (0, 0)
                reals.append(RealFeature(name, role, column, float(mean), float(deviation), len(found) < len(values)))
            for column, name in enumerate(getattr(schema, f"{role}_cat")):
                codes = _codes(getattr(panel, f"{role}_cat")[rows[role], column])
                # pytorch-forecasting's embedding size, but wide enough to tell values apart after a layer norm.
                categories.append(
                    CategoricalFeature(name, role, column, codes, max(4, round(1.6 * len(codes) ** 0.56)))
                )
        length = context_length or default_context_length(schema)
        return cls(length, schema.horizon, schema.target, reals, categories, fit_linear_weights(panel, ends))

    def extended(self, panel: Panel, ends: np.ndarray) -> Preprocessor:
        """Add the categories met before these later ends, and refit the linear forecast. The scalers stay."""
        rows, categories = _rows_before(panel, ends), []
        for category in self.categoricals:
            met = _codes(getattr(panel, f"{category.role}_cat")[rows[category.role], category.column])
            categories.append(replace(category, codes=[*category.codes, *sorted(set(met) - set(category.codes))]))
        return replace(self, categoricals=categories, linear_weights=fit_linear_weights(panel, ends))

    def to_json(self) -> dict[str, Any]:
        return {
            "encoder_length": self.context_length,
            "horizon": self.horizon,
            "target": self.target,
            "numbers": [asdict(feature) for feature in self.reals],
            "categories": [asdict(feature) for feature in self.categoricals],
            "weights": self.linear_weights,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Preprocessor:
        reals = [RealFeature(**feature) for feature in content["numbers"]]
        categoricals = [CategoricalFeature(**feature) for feature in content["categories"]]
        return cls(
            content["encoder_length"], content["horizon"], content["target"], reals, categoricals, content["weights"]
        )


def prepare_preprocessor(panel: Panel, panel_dir: Path, ends: np.ndarray) -> None:
    """Fit once a sweep: only the context length differs between trials, and nothing fitted depends on it."""
    if not (panel_dir / _PREPARED).exists():
        write_json(panel_dir / _PREPARED, Preprocessor.fit(panel, ends, None).to_json(), version=_PREPARED_VERSION)


def training_preprocessor(panel: Panel, panel_dir: Path, ends: np.ndarray, context_length: int | None) -> Preprocessor:
    if not (panel_dir / _PREPARED).exists():
        return Preprocessor.fit(panel, ends, context_length)
    prepared = Preprocessor.from_json(read_json(panel_dir / _PREPARED, version=_PREPARED_VERSION))
    return replace(prepared, context_length=context_length or prepared.context_length)


def default_context_length(schema: Schema) -> int:
    """Two seasons or one horizon, within bounds. The seasonal profile already summarises what lies further back."""
    return int(np.clip(max(2 * schema.season, schema.horizon), 12, 96))


def _rows_before(panel: Panel, ends: np.ndarray) -> dict[str, np.ndarray | slice]:
    """For each role, the rows of its blocks that training may read."""
    runs = np.column_stack([ends, np.diff(panel.offsets) - ends]).ravel()
    before = np.repeat(np.tile([True, False], len(ends)), runs)
    return {"static": slice(None), "known": before, "past": before}


def _codes(values: np.ndarray) -> list[int]:
    return (np.flatnonzero(np.bincount(values)[1:]) + 1).tolist()
