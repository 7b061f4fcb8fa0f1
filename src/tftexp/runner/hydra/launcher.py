"""`hydra/launcher=torchrun`: each job on all ranks, under any sweeper."""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from tftexp.errors import exit_on_error
from tftexp.runner.hydra.config import register

register()


class TorchrunLauncher(Launcher):
    def __init__(self, **_settings: Any) -> None:
        """The settings are read from each job's config, where their interpolations resolve."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from tftexp.runner.hydra.hydra_app import HydraApp
        from tftexp.runner.sweep.folder import open_folder

        self.app = HydraApp(hydra_context, task_function, config)
        with exit_on_error():  # The sweeper is about to write this file.
            open_folder(self.app.dir).claim(["multirun.yaml"])

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from tftexp.runner.hydra.batch import launch_batch

        with exit_on_error():
            return launch_batch(self.app, job_overrides, initial_job_idx)
