"""Extra Lightning loggers by name, and the trial's config beside each one's logs. It imports no torch at the top."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import OmegaConf

from tftexp.files import write_text
from tftexp.runner.task import Task

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger

    from tftexp.runner.rank.context import RankContext


def make_loggers(trial: RankContext, names: Iterable[str]) -> list[Logger]:
    """Loggers that write under the trial's folder. Each fit, and each resume, gets a run folder of its own."""
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger

    Task.check_loggers(names)
    loggers: list[Logger] = []
    for name in dict.fromkeys(names):
        if name == "csv":
            loggers.append(CSVLogger(trial.dir, name="csv"))
        elif name == "tensorboard":
            loggers.append(TensorBoardLogger(trial.dir, name="tensorboard", default_hp_metric=False))
        else:
            os.environ["WANDB_ERROR_REPORTING"] = "false"  # It would report crashes even when offline.
            run = trial.dir.name if trial.number is None else f"trial-{trial.number}"
            loggers.append(WandbLogger(name=run, save_dir=trial.dir, offline=True, project="tftexp"))
    return loggers


def cli_config_savers(callbacks: Iterable[Any]) -> list[Any]:
    """LightningCLI's callbacks that save its config, which is not the trial's."""
    cli = sys.modules.get("lightning.pytorch.cli")
    return [callback for callback in callbacks if cli is not None and isinstance(callback, cli.SaveConfigCallback)]


def save_config(trial: RankContext, logger: Logger, stem: str) -> None:
    """On rank 0, with no collective: write the config into the logger's run folder, unless it is there already."""
    from lightning.pytorch.loggers import WandbLogger

    folder = logger.log_dir
    if isinstance(logger, WandbLogger):
        stem, folder = "resolved_config", logger.experiment.dir  # wandb keeps a config.yaml of its own.
    if folder is None or "://" in str(folder):
        return
    text = OmegaConf.to_yaml(trial.config)
    for count in itertools.count(1):
        # A logger with a fixed version may share its folder with other runs.
        path = Path(folder, f"{stem}.yaml" if count == 1 else f"{stem}-{count}.yaml")
        if not path.exists():
            write_text(path, text)
        if path.read_text(encoding="utf-8") == text:
            return


def close(logger: Logger) -> None:
    """End a Weights & Biases run, which otherwise waits for an exit handler that forked ranks never run."""
    from lightning.pytorch.loggers import WandbLogger

    from tftexp.runner.rank.lightning.internals import finish_wandb_run

    if isinstance(logger, WandbLogger):
        finish_wandb_run(logger)
