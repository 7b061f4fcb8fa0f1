"""`hydra/sweeper=tftexp`: an Optuna search with pruning, each trial on all ranks."""

from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from tftexp.errors import InputError, exit_on_error
from tftexp.plugins.config import register

register()


class PruningSweeper(Sweeper):
    def __init__(self, **_settings: Any) -> None:
        """The settings are read from the composed config, where their interpolations resolve."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.config, self.hydra_context = config, hydra_context
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> Any:
        with exit_on_error():
            from tftexp.plugins.launcher import TorchrunLauncher
            from tftexp.plugins.search import plan_search
            from tftexp.sweep.entry import execute

            if not isinstance(self.launcher, TorchrunLauncher):
                raise InputError("The tftexp sweeper hears reports through its launcher. Add hydra/launcher=torchrun.")
            return execute(*plan_search(self.launcher.app, arguments))
