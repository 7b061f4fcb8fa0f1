"""Fit each preprocessor once a sweep. It is kept beside the panel, for all trials, refits and ranks."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock

from tftexp.files import read_json, write_json
from tftexp.forecast.base.linear_fit import fit_baseline
from tftexp.forecast.base.linear_v1 import PlainBaseline, fit_linear_weights
from tftexp.forecast.features.preprocessor import Preprocessor

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel

_VERSION = 2


def fit_preprocessor(panel: Panel, ends: np.ndarray, effects: str = "auto") -> Preprocessor:
    """Fit on the steps of each series before `ends[series]`, by the panel's recipe."""
    if panel.schema.recipe == 1:
        return Preprocessor.fit(panel, ends, PlainBaseline(fit_linear_weights(panel, ends)))
    return Preprocessor.fit(panel, ends, fit_baseline(panel, ends, effects))


def prepared(panel: Panel, panel_dir: Path, ends: np.ndarray, effects: str) -> Preprocessor:
    file = panel_dir / f"preprocessor-{effects}-{hashlib.sha256(ends.tobytes()).hexdigest()[:12]}.json"
    if not file.exists():
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                write_json(file, fit_preprocessor(panel, ends, effects).to_json(), version=_VERSION)
    return Preprocessor.from_json(read_json(file, version=_VERSION))


def extended(preprocessor: Preprocessor, panel: Panel, panel_dir: Path, ends: np.ndarray) -> Preprocessor:
    """For a refit up to these later ends. The covariates keep the kind of effect that was validated."""
    return preprocessor.extended(panel, ends, prepared(panel, panel_dir, ends, preprocessor.baseline.kind).baseline)
