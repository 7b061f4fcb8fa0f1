"""Before it calls the app, Hydra makes a single run's folder and saves the config there."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, open_dict

from tftexp.errors import exit_on_error
from tftexp.files import make_folder


class CheckRunFolder(Callback):
    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Hydra would save secrets, and overwrite the files of a run that is then refused. So the app saves them."""
        with exit_on_error():
            make_folder(Path(config.hydra.run.dir), "Choose another with hydra.run.dir=FOLDER.")
        with open_dict(config):
            config.hydra.callbacks.run_folder.subdir = config.hydra.output_subdir
            config.hydra.output_subdir = None
