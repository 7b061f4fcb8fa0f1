"""`hydra/sweeper=tftexp`: an Optuna search with pruning, each trial on all ranks."""

import functools
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from tftexp.errors import InputError, exit_on_error
from tftexp.runner.hydra.config import LauncherConfig, SweeperConfig, register

_STOCK_TARGET = "hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper"


class PruningSweeper(Sweeper):
    def __init__(self, **_settings: Any) -> None:
        """The settings are read from the composed config, where their interpolations resolve."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.config, self._app = config, (hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        with exit_on_error():
            from tftexp.runner.hydra.hydra_app import HydraApp
            from tftexp.runner.hydra.search import plan_search
            from tftexp.runner.sweep.entry import execute

            app = HydraApp(*self._app)
            _check_launcher(app.config.hydra)
            return execute(*plan_search(app, arguments))


def _check_launcher(hydra: DictConfig) -> None:
    """An app that is left with Hydra's default launcher gets ours."""
    typed = any(line.startswith("hydra/launcher=") for line in hydra.overrides.hydra)
    is_default = not typed and hydra.runtime.choices["hydra/launcher"] == "basic"
    if not is_default and hydra.launcher._target_ != LauncherConfig._target_:
        raise InputError("The tftexp sweeper hears reports through its launcher. Add hydra/launcher=torchrun.")


def _prefer_the_chosen_sweeper() -> None:
    """Projects repeat the stock sweeper's `_target_` beside its settings, and that would undo the choice of ours.

    Hydra has no hook between composing a config and instantiating its sweeper.
    """
    instantiate = Plugins.instantiate_sweeper

    @functools.wraps(instantiate)
    def instantiate_sweeper(plugins: Plugins, *, config: DictConfig, **rest: Any) -> Sweeper:
        hydra = config.hydra
        if OmegaConf.get_type(hydra, "sweeper") is not SweeperConfig or hydra.sweeper._target_ != _STOCK_TARGET:
            return instantiate(plugins, config=config, **rest)
        sweeper = PruningSweeper()
        sweeper.setup(config=config, **rest)
        return sweeper

    setattr(Plugins, "instantiate_sweeper", instantiate_sweeper)  # noqa: B010


register()
_prefer_the_chosen_sweeper()
