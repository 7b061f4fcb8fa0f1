"""Models and forecasts as the ranks leave them in a sweep's folder, for the driver to read."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tftexp.files import atomic
from tftexp.forecast.evaluate.forecast import Forecast, Levels
from tftexp.forecast.models.base import read_manifest
from tftexp.forecast.models.family import Family
from tftexp.forecast.models.registry import get_family

VERSION = 1
"""Part of every digest, so that results in another format are never picked up."""
MODEL, VALIDATION_FORECAST = "model", "validation.npy"
"""In a trial's checkpoint folder."""


def digest(*parts: Path | np.ndarray | str) -> str:
    """A short digest of files' and folders' contents, arrays and text."""
    found = hashlib.sha256(str(VERSION).encode())
    for part in parts:
        if isinstance(part, Path):
            for file in sorted(path for path in (part, *part.rglob("*")) if path.is_file()):
                with file.open("rb") as stream:
                    hashlib.file_digest(stream, lambda: found)
        else:
            found.update(part.encode() if isinstance(part, str) else part.tobytes())
    return found.hexdigest()[:12]


@dataclass(frozen=True)
class StoredModel:
    """What can be known of a trained model without loading it."""

    folder: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.folder)

    @property
    def family(self) -> Family:
        return get_family(self.manifest["family"])

    @property
    def levels(self) -> Levels:
        return Levels.including(self.manifest["config"].get("quantiles", ()))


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
