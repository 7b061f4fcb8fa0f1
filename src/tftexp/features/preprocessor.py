"""All that is fitted to the training period besides the network's weights: scalers, categories, the linear forecast."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.features.linear_weights import fit_weights
from tftexp.features.sampling import WindowSampler, locate
from tftexp.files import read_json, write_json

if TYPE_CHECKING:
    from tftexp.data.panel import Panel
    from tftexp.data.schema import Schema

_PREPARED, _PREPARED_VERSION = "encoding.json", 1
ROLES = ("static", "known", "past")


@dataclass(frozen=True)
class Number:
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
class Category:
    """A categorical column of the panel's block `<role>_cat`."""

    name: str
    role: str
    column: int
    codes: list[int]
    """The panel's codes that training met. Number i has embedding row i + 1; any other has row 0, which is zero."""
    width: int
    """The size of the embedding."""


@dataclass(frozen=True)
class Preprocessor:
    encoder_length: int
    horizon: int
    target: str
    numbers: list[Number]
    categories: list[Category]
    weights: list[list[float]]
    """[horizon, k]: see `linear.fit_weights`."""

    @classmethod
    def fit(cls, panel: Panel, ends: np.ndarray, encoder_length: int | None) -> Preprocessor:
        """Fit on the steps of each series before `ends[series]`."""
        schema, rows = panel.schema, _rows_before(panel, ends)
        numbers, categories = [], []
        for role in ROLES:
            for column, name in enumerate(getattr(schema, f"{role}_real")):
                values = getattr(panel, f"{role}_real")[rows[role], column].astype(np.float64)
                found = values[np.isfinite(values)]
                mean, deviation = (found.mean(), found.std() * (np.ptp(found) > 0)) if len(found) else (0, 0)
                numbers.append(Number(name, role, column, float(mean), float(deviation), len(found) < len(values)))
            for column, name in enumerate(getattr(schema, f"{role}_cat")):
                codes = _codes(getattr(panel, f"{role}_cat")[rows[role], column])
                # pytorch-forecasting's rule, but wide enough to tell values apart after a layer norm.
                categories.append(Category(name, role, column, codes, max(4, round(1.6 * len(codes) ** 0.56))))
        length = encoder_length or default_encoder_length(schema)
        return cls(length, schema.horizon, schema.target, numbers, categories, _linear_weights(panel, ends))

    def extended(self, panel: Panel, ends: np.ndarray) -> Preprocessor:
        """Add the categories met before these later ends, and refit the linear forecast. The scalers stay."""
        rows, categories = _rows_before(panel, ends), []
        for category in self.categories:
            met = _codes(getattr(panel, f"{category.role}_cat")[rows[category.role], category.column])
            categories.append(replace(category, codes=[*category.codes, *sorted(set(met) - set(category.codes))]))
        return replace(self, categories=categories, weights=_linear_weights(panel, ends))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Preprocessor:
        numbers = [Number(**number) for number in content["numbers"]]
        categories = [Category(**category) for category in content["categories"]]
        return replace(cls(**content), numbers=numbers, categories=categories)


def prepare_preprocessor(panel: Panel, panel_dir: Path, ends: np.ndarray) -> None:
    """Fit once a sweep: only the look-back differs between trials, and nothing fitted depends on it."""
    if not (panel_dir / _PREPARED).exists():
        write_json(panel_dir / _PREPARED, Preprocessor.fit(panel, ends, None).to_json(), version=_PREPARED_VERSION)


def training_preprocessor(panel: Panel, panel_dir: Path, ends: np.ndarray, encoder_length: int | None) -> Preprocessor:
    if not (panel_dir / _PREPARED).exists():
        return Preprocessor.fit(panel, ends, encoder_length)
    encoding = Preprocessor.from_json(read_json(panel_dir / _PREPARED, version=_PREPARED_VERSION))
    return replace(encoding, encoder_length=encoder_length or encoding.encoder_length)


def default_encoder_length(schema: Schema) -> int:
    """Two seasons or one horizon, within bounds: the profile already sums up what lies further back."""
    return int(np.clip(max(2 * schema.season, schema.horizon), 12, 96))


def _linear_weights(panel: Panel, ends: np.ndarray) -> list[list[float]]:
    # The seed is fixed, so that all trials correct the same linear forecast.
    count = int(np.clip(200_000 // panel.schema.horizon, 1024, 8192))
    return fit_weights(panel, *locate(panel, WindowSampler(panel, ends, count, seed=0).draw()), ends).tolist()


def _rows_before(panel: Panel, ends: np.ndarray) -> dict[str, np.ndarray | slice]:
    """For each role, the rows of its blocks that training may read."""
    runs = np.column_stack([ends, np.diff(panel.offsets) - ends]).ravel()
    before = np.repeat(np.tile([True, False], len(ends)), runs)
    return {"static": slice(None), "known": before, "past": before}


def _codes(values: np.ndarray) -> list[int]:
    return (np.flatnonzero(np.bincount(values)[1:]) + 1).tolist()
