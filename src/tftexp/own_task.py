"""The forecaster's config groups, when `train.py` runs a task of the user's own.

Their defaults are the forecaster's, and do not apply. What the user sets in `trainer` and `callbacks` does.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

from omegaconf import DictConfig

from tftexp.forecast.models.trainer_config import LAUNCH_KEYS
from tftexp.forecast.targets import built
from tftexp.runner.ipc.messages import OptionalSettings
from tftexp.runner.sweep.snapshot import flatten, is_within, to_plain

_GROUPS = ("data", "base", "scaler", "features", "model", "trainer", "callbacks", "finish")
_NOT_FOR_THE_TRAINER = (*LAUNCH_KEYS, "length_factor", "schedule", "tf32", "cuda_graphs")


def forecaster_settings(cfg: DictConfig, named: Collection[str]) -> OptionalSettings:
    groups = {name: to_plain(cfg[name]) for name in _GROUPS if isinstance(cfg.get(name), DictConfig)}
    keys = frozenset(flatten(groups))
    # The devices have gone to the `ddp` group, which is always recorded.
    chosen = {key for key in keys if is_within(key, named) and key.removeprefix("trainer.") not in LAUNCH_KEYS}
    arguments = {
        name: value
        for name, value in groups.get("trainer", {}).items()
        if name not in _NOT_FOR_THE_TRAINER and any(is_within(key, [f"trainer.{name}"]) for key in chosen)
    }
    callbacks = [node for node in groups.get("callbacks", {}).values() if node is not None]
    return OptionalSettings(keys - chosen, frozenset(chosen), partial(_trainer_arguments, arguments, callbacks))


def _trainer_arguments(arguments: dict[str, Any], callbacks: list[Any]) -> dict[str, Any]:
    listed = arguments.get("callbacks") or []
    callbacks = [*(listed if isinstance(listed, list) else [listed]), *callbacks]
    arguments = {name: value for name, value in arguments.items() if name != "callbacks"}
    arguments |= {"callbacks": callbacks} if callbacks else {}
    return {name: built(f"trainer.{name}", value) for name, value in arguments.items()}
