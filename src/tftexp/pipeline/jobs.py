"""The parts of finishing that need torch. The driver passes these functions to `Sweep.run`, so they import it late."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tftexp.data.panel import Panel
from tftexp.evaluate.metrics import QUANTILES
from tftexp.files import atomic

if TYPE_CHECKING:
    from omegaconf import DictConfig

    from tftexp import Trial

CHUNK = 256
"""Windows in a unit of work. It is fixed, so that the number of ranks changes no batch, and so no bit."""


def train(cfg: DictConfig, trial: Trial, *, panel_dir: Path) -> None:
    from tftexp.models import training

    training.fit(cfg, trial, panel_dir)


def refit(cfg: DictConfig, trial: Trial, *, panel_dir: Path, source: Path, until: Literal["test", "end"]) -> None:
    from tftexp.models import training

    training.refit(cfg, trial, panel_dir, source=source, until=until)


def forecast(
    cfg: DictConfig,
    trial: Trial,
    *,
    panel_dir: Path,
    series: np.ndarray,
    origins: np.ndarray,
    linear_median: bool,
    files: dict[Path, Path],
) -> None:
    """Write each model's raw forecast of the windows to its file. The ranks share the windows."""
    from tftexp.models.neural import Model

    panel = Panel.load(panel_dir)
    firsts = np.array_split(np.arange(0, len(series), CHUNK), trial.world_size)[trial.rank]
    for file, folder in files.items():
        model = Model.load(folder)
        model.network.to(trial.device)
        parts = [
            model.predict(panel, series[at : at + CHUNK], origins[at : at + CHUNK], linear_median) for at in firsts
        ]
        whole = trial.gather(np.concatenate([np.empty((0, panel.schema.horizon, len(QUANTILES))), *parts]))
        if trial.rank == 0:
            with atomic(file) as scratch, scratch.open("wb") as stream:
                np.save(stream, whole.numpy())


def explain(
    cfg: DictConfig, trial: Trial, *, panel_dir: Path, series: np.ndarray, origins: np.ndarray, models: Sequence[Path]
) -> list[dict[str, Any]]:
    """Each model's `Explanation` as plain data, which the driver can receive without importing torch."""
    from tftexp.models.neural import Model

    if trial.rank != 0:
        return []
    panel = Panel.load(panel_dir)
    return [asdict(Model.load(folder).explain(panel, series, origins)) for folder in models]
