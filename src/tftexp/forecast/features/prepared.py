"""Fit each base and each preprocessor once a sweep. They are kept beside the panel, for all trials and ranks."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftexp.files import Format, locked
from tftexp.forecast.base import Base
from tftexp.forecast.features.preprocessor import Preprocessor, Stages

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_FORMAT = Format("A fitted stage")


def fitted_base(panel: Panel, panel_dir: Path, ends: np.ndarray, base: Base) -> Base:
    """Fitted on the steps of each series before `ends[series]`. One that was fitted before keeps its kind."""
    base = base.for_fit()
    return Base.from_json(_kept(panel_dir, "base", base.to_json(), ends, lambda: base.fitted_to(panel, ends).to_json()))


def prepared(panel: Panel, panel_dir: Path, ends: np.ndarray, stages: Stages) -> Preprocessor:
    def fit() -> dict[str, Any]:
        base = fitted_base(panel, panel_dir, ends, stages.base)
        return Preprocessor.fit(panel, ends, replace(stages, base=base)).to_json()

    return Preprocessor.from_json(_kept(panel_dir, "inputs", stages.to_json(), ends, fit))


def extended(preprocessor: Preprocessor, panel: Panel, panel_dir: Path, ends: np.ndarray) -> Preprocessor:
    """For a refit up to these later ends."""
    return preprocessor.extended(panel, ends, fitted_base(panel, panel_dir, ends, preprocessor.stages.base))


def _kept(folder: Path, what: str, settings: Any, ends: np.ndarray, fit: Callable[[], Any]) -> dict[str, Any]:
    key = hashlib.sha256(json.dumps(settings).encode() + ends.tobytes()).hexdigest()
    file = folder / f"{what}-{key[:12]}.json"
    if not file.exists():
        with locked(file.with_suffix(".lock")):
            if not file.exists():
                _FORMAT.write(file, fit())
    return _FORMAT.read(file)
