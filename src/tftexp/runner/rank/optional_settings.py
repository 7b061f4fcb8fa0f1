"""Find out which of a config's optional settings a task makes use of, so that only those are recorded."""

from collections.abc import Callable, Iterable
from typing import Any

import wrapt
from omegaconf import DictConfig

from tftexp.runner.ipc.messages import OptionalSettings, Used


class SettingsInUse:
    """A default is used once the task reads it by name. A setting that the user chose is once its group is read."""

    def __init__(self, optional: OptionalSettings, cfg: DictConfig, send: Callable[[Used], None]) -> None:
        self._optional, self._send = optional, send
        self._unused = {*optional.defaults, *optional.chosen}
        groups = {key.partition(".")[0] for key in self._unused}
        self._nodes = {"": cfg, **{f"{group}.": cfg[group] for group in groups}}
        self._prefixes = {id(node): prefix for prefix, node in self._nodes.items()}
        # OmegaConf has no hook for a read. Attributes, items and `get` all pass through this method.
        wrapt.wrap_function_wrapper(DictConfig, "_get_impl", self._read)

    def with_trainer_settings(self, options: dict[str, Any], skipped: Iterable[str] = ()) -> dict[str, Any]:
        """A Trainer's arguments, with those that the user chose in place of the task's own."""
        chosen = {name: value for name, value in self._optional.trainer_arguments().items() if name not in skipped}
        applied = [f"trainer.{name}." for name in chosen] + (["callbacks."] if "callbacks" in chosen else [])
        self._use(key for key in self._optional.chosen if f"{key}.".startswith(tuple(applied)))
        if "callbacks" in chosen:
            own = options.get("callbacks") or []
            chosen["callbacks"] = [*(own if isinstance(own, Iterable) else [own]), *chosen["callbacks"]]
        return options | chosen

    def _read(self, read: Callable[..., Any], node: DictConfig, args: Any, kwargs: Any) -> Any:
        if (prefix := self._prefixes.get(id(node))) is not None:
            name = f"{prefix}{args[0] if args else kwargs['key']}."
            self._use(key for key in (self._unused if prefix else self._optional.chosen) if f"{key}.".startswith(name))
        return read(*args, **kwargs)

    def _use(self, keys: Iterable[str]) -> None:
        if new := self._unused.intersection(list(keys)):
            self._unused -= new
            self._send(Used(tuple(sorted(new))))
