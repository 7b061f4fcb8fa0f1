"""Hydra makes a single run's folder before the app is called, and shows a traceback if it cannot."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from tftexp.errors import exit_on_error
from tftexp.files import make_folder


class CheckRunFolder(Callback):
    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        with exit_on_error():
            make_folder(Path(config.hydra.run.dir), "Choose another with hydra.run.dir=FOLDER.")
