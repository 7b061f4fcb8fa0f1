"""The interface of every forecasting model, and the model.json that each one is saved with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from tftexp.errors import InputError
from tftexp.files import atomic
from tftexp.migrations.models import MODEL

if TYPE_CHECKING:
    from tftexp.forecast.data.panel import Panel
    from tftexp.forecast.evaluate.forecast import Forecast

MANIFEST = "model.json"


class Predictor(Protocol):
    def predict(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Forecast:
        """Forecast one horizon of series `series[i]` from step `origins[i]` on.

        A window's forecast must depend only on that series' past and known covariates, and not on the other windows.
        """


class ForecastModel(Predictor, Protocol):
    """All that selection, the backtest and serving see of a model. `registry.load_model` undoes `save`."""

    def save(self, folder: Path) -> None:
        """Write the whole model to a new folder, without pickles."""


@dataclass(frozen=True)
class Explanation:
    """Means over some windows. The weights of each group of variables add up to 1."""

    static: dict[str, float]
    past: dict[str, float]
    """The variables over the context, known ones included."""
    future: dict[str, float]
    attention: np.ndarray
    """float[context length]: the share of attention that the step `i + 1` before the origin gets; adds up to 1."""


@runtime_checkable
class Explainable(Protocol):
    def explain(self, panel: Panel, series: np.ndarray, origins: np.ndarray) -> Explanation:
        """What the model attends to in these windows."""


@dataclass(frozen=True)
class LoadOptions:
    device: str = "cpu"
    trust_code: bool = False
    """Whether a model may import the code that its model.json names."""
    forecast_only: bool = False
    """The model stays on the CPU, and will not be trained, explained or saved. It may then load more quickly."""


@contextmanager
def saving(folder: Path, family: str, **content: Any) -> Iterator[Path]:
    """Yield a scratch folder for a model's own files. It becomes `folder`, with a model.json, if the block succeeds."""
    with atomic(Path(folder)) as scratch:
        scratch.mkdir()
        yield scratch
        MODEL.write(scratch / MANIFEST, {"family": family, **content})


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a whole tftexp model: it has no {MANIFEST}. Restore it from a copy.")
    return MODEL.read(folder / MANIFEST)
