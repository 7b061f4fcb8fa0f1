"""Catch a checkpoint that puts its own optimiser settings in place of the searched ones.

Every trial would train alike, and the study would credit their noise to values that were never used.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import wrapt
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tftexp.errors import InputError

_RATE = re.compile(r"(^|[._/])(lr|learning_rate)$")


def guard(params: Mapping[str, Any]) -> None:
    """Until the first optimiser step of a trial that starts afresh. Any state that is loaded later is its own."""
    searched = {name: value for name, value in params.items() if isinstance(value, float)}
    restored: list[tuple[Optimizer, int, str, float, str]] = []

    def load_state_dict(original: Any, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        wanted = list(map(_settings, optimizer.param_groups))
        original(*args, **kwargs)
        for place, group in enumerate(optimizer.param_groups):
            for key in (key for key, value in wanted[place].items() if _settings(group).get(key, value) != value):
                names = [name for name, value in searched.items() if value and value == wanted[place][key]]
                names += [name for name in searched if key == "lr" and _RATE.search(name)]
                restored.extend((optimizer, place, key, group[key], name) for name in names[:1])

    def before_first_step(*_: Any) -> None:
        for optimizer, place, key, value, name in restored:
            if optimizer.param_groups[place][key] == value:  # The task has not put the searched value back.
                raise InputError(
                    f"A checkpoint has set the optimiser's {key} to {value:g}, in place of the searched "
                    f"{name}={searched[name]:g}. Load only its weights, with model.load_state_dict, and not through "
                    "ckpt_path or the optimiser's load_state_dict."
                )
        restored.clear()
        searched.clear()

    if searched:
        wrapt.wrap_function_wrapper(Optimizer, "load_state_dict", load_state_dict)
        register_optimizer_step_pre_hook(before_first_step)


def _settings(group: Mapping[str, Any]) -> dict[str, float]:
    """With the rate from before any scheduler changed it."""
    settings = {key: value for key, value in group.items() if isinstance(value, float)}
    return settings | ({"lr": settings.pop("initial_lr")} if "initial_lr" in settings else {})
