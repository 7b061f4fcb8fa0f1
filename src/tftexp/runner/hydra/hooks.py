"""What tftexp's own Hydra app adds to any other app. The plugins call these for each config that they compose."""

import math
from collections.abc import Callable, Sequence

from omegaconf import DictConfig

from tftexp.runner.ipc.messages import OptionalSettings


class AppHooks:
    sweep_wide_keys: Sequence[str] = ()
    """Keys that are treated like the `ddp` group: they cannot be searched, and each command sets them anew."""
    search_keys: Sequence[str] = ()
    """Keys that describe a search and not a trial. They are left out of a trial's config."""

    def spell(self, override: str) -> str:
        """An override as Hydra needs it."""
        return override

    def derive_defaults(self, config: DictConfig) -> None:
        """Fill in defaults that depend on the config, before a resumed sweep's own values are put back."""

    def configure(self, config: DictConfig) -> None:
        """Work out the settings that follow from others."""

    def default_search(self, config: DictConfig) -> str | None:
        """In place of `hydra.sweeper.default_search`."""
        return None

    def optional_settings(self, cfg: DictConfig, named: Callable[[], set[str]]) -> OptionalSettings | None:
        """Those of a job's resolved config that its task may ignore. `named` gives the keys that the user has set."""
        return None

    def deadline(self, cfg: DictConfig) -> float:
        """The `time.time()` by which the whole command should end."""
        return math.inf

    def hint(self, error: BaseException, overrides: Sequence[str]) -> str | None:
        """Advice to add to one of Hydra's errors."""
        return None
