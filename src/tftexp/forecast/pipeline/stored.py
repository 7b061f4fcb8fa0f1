"""Models and forecasts as the ranks leave them in a sweep's folder, for the driver to read."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np

from tftexp.files import atomic
from tftexp.forecast.evaluate.forecast import Forecast, Levels

VERSION = 1
"""Part of every digest, so that results in another format are never picked up."""
MODEL, VALIDATION_FORECAST = "model", "validation.npy"
"""In a trial's checkpoint folder."""


def digest(*parts: Path | np.ndarray | str) -> str:
    """A short digest of files' and folders' contents, arrays and text."""
    hasher = hashlib.sha256(str(VERSION).encode())
    for part in parts:
        if isinstance(part, Path):
            for file in sorted(path for path in (part, *part.rglob("*")) if path.is_file()):
                with file.open("rb") as stream:
                    hashlib.file_digest(stream, lambda: hasher)
        else:
            hasher.update(part.encode() if isinstance(part, str) else part.tobytes())
    return hasher.hexdigest()[:12]


def forecast_file(folder: Path, panel_dir: Path, model_digest: str, series: np.ndarray, origins: np.ndarray) -> Path:
    return folder / "forecasts" / f"{digest(panel_dir.name, model_digest, series, origins)}.npy"


def write_forecast(file: Path, forecast: Forecast) -> None:
    """The mean goes into a second file, which is written first: once `file` exists, the forecast is whole."""
    for path, array in ((_mean_file(file), forecast.mean), (file, forecast.quantiles)):
        if array is not None:
            with atomic(path) as scratch, scratch.open("wb") as stream:
                np.save(stream, array)


def read_forecast(file: Path, levels: Levels) -> Forecast:
    mean = np.load(_mean_file(file), mmap_mode="r") if _mean_file(file).exists() else None
    return Forecast(np.load(file, mmap_mode="r"), levels, mean)


def _mean_file(file: Path) -> Path:
    return file.with_suffix(".mean.npy")
