"""The forecaster's config groups, when `train.py` runs a task of the user's own.

Their defaults are the forecaster's, and do not apply. What the user sets in `trainer` and `callbacks` does.
"""

from functools import partial
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tftexp.forecast.models.trainer_config import LAUNCH_KEYS
from tftexp.forecast.targets import built
from tftexp.runner.ipc.messages import OptionalSettings
from tftexp.runner.sweep.snapshot import flatten, to_plain

_GROUPS = ("data", "base", "scaler", "features", "model", "trainer", "callbacks", "finish")
_NOT_FOR_THE_TRAINER = (*LAUNCH_KEYS, "length_factor", "schedule", "tf32", "cuda_graphs")


def forecaster_settings(cfg: DictConfig, hydra: DictConfig, loader: ConfigLoader) -> OptionalSettings:
    groups = {name: to_plain(cfg[name]) for name in _GROUPS if isinstance(cfg.get(name), DictConfig)}
    keys, named = frozenset(flatten(groups)), tuple(f"{key}." for key in _named_by_user(hydra, loader))
    # The devices have gone to the `ddp` group, which is always recorded.
    chosen = {key for key in keys if f"{key}.".startswith(named) and key.removeprefix("trainer.") not in LAUNCH_KEYS}
    arguments = {
        name: value
        for name, value in groups.get("trainer", {}).items()
        if name not in _NOT_FOR_THE_TRAINER and any(f"{key}.".startswith(f"trainer.{name}.") for key in chosen)
    }
    callbacks = [node for node in groups.get("callbacks", {}).values() if node is not None]
    return OptionalSettings(keys - chosen, frozenset(chosen), partial(_trainer_arguments, arguments, callbacks))


def _named_by_user(hydra: DictConfig, loader: ConfigLoader) -> set[str]:
    """The keys on the command line, and those in the files that it chose, even where they repeat a default."""
    lines, name = [*hydra.overrides.hydra, *hydra.overrides.task], hydra.job.config_name
    overrides = OverridesParser.create().parse_overrides(lines)
    keys = {override.key_or_group for override in overrides} - set(hydra.runtime.choices)
    usual = {entry.config_path for entry in loader.compute_defaults_list(name, [], RunMode.RUN).defaults}
    for entry in loader.compute_defaults_list(name, lines, RunMode.RUN).defaults:
        if (path := entry.config_path) not in usual:
            source = next(source for source in loader.get_sources() if source.is_config(path))
            content: Any = OmegaConf.to_container(source.load_config(path).config)
            keys |= set(flatten(content, f"{entry.package}." if entry.package else ""))
    return keys


def _trainer_arguments(arguments: dict[str, Any], callbacks: list[Any]) -> dict[str, Any]:
    listed = arguments.get("callbacks") or []
    callbacks = [*(listed if isinstance(listed, list) else [listed]), *callbacks]
    arguments = {name: value for name, value in arguments.items() if name != "callbacks"}
    arguments |= {"callbacks": callbacks} if callbacks else {}
    return {name: built(f"trainer.{name}", value) for name, value in arguments.items()}
