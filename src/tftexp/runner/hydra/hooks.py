"""What tftexp's own Hydra app adds to any other app. The plugins call these for each config that they compose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf, open_dict

if TYPE_CHECKING:
    from hydra.core.config_loader import ConfigLoader

    from tftexp.runner.hydra.defaults import Defaults
    from tftexp.runner.ipc.messages import OptionalSettings


class AppHooks:
    sweep_wide_keys: Sequence[str] = ()
    """Keys that are treated like the `ddp` group: they cannot be searched, and a resume may change them."""
    search_keys: Sequence[str] = ()
    """Keys that describe a search and not a trial. They are left out of a trial's config."""

    def spell(self, override: str) -> str:
        """An override as Hydra needs it."""
        return override

    def configure(self, config: DictConfig) -> None:
        """Work out the settings that follow from others."""

    def optional_settings(self, cfg: DictConfig, hydra: DictConfig, loader: ConfigLoader) -> OptionalSettings | None:
        """Those of a job's resolved config that its task may ignore."""
        return None

    def deadline(self, cfg: DictConfig) -> float:
        """The `time.time()` by which the whole command should end."""
        return math.inf

    def hint(self, error: BaseException) -> str | None:
        """Advice to add to one of Hydra's errors."""
        return None

    def adapt(self, config: DictConfig, hydra: DictConfig, defaults: Defaults) -> dict[str, Any]:
        """Complete a composed config. Return the values in it that are a stored sweep's own defaults."""
        kept = defaults.restore(config, hydra)
        self.configure(config)
        hidden = tuple(f"{key}." for key in ("hydra", *self.search_keys))
        return {key: value for key, value in kept.items() if not f"{key}.".startswith(hidden)}

    def remove_search_keys(self, cfg: DictConfig) -> None:
        for parent, _, name in (key.rpartition(".") for key in self.search_keys):
            if isinstance(node := OmegaConf.select(cfg, parent), DictConfig) and name in node:
                with open_dict(node):
                    del node[name]
