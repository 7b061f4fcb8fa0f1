"""A config as plain data without passwords, for files, MLflow and comparison."""

import copy
import enum
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf, flag_override

from tftexp.text import redact


def to_builtin(value: Any) -> Any:
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=False)
    if isinstance(value, Mapping):
        return {str(key): to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_builtin(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, str | PurePath):
        return redact(str(value))
    if value is None or type(value) in (bool, int, float):
        return value
    if getattr(value, "shape", None) == ():
        return value.item()
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {prefix + key: value}
    return flat


def to_yaml(value: Any) -> str:
    return str(yaml.safe_dump(to_builtin(value), sort_keys=False, allow_unicode=True))


def restored(cfg: DictConfig, file: Path, is_free: Callable[[str], bool]) -> DictConfig:
    """A copy of `cfg` with the values that `to_yaml` wrote to `file`, if there is one, but for the free keys."""
    now, cfg = flatten(to_builtin(cfg)), copy.deepcopy(cfg)
    then = flatten(yaml.safe_load(file.read_text("utf-8"))) if file.exists() else {}
    with flag_override(cfg, "readonly", False):
        for key in now.keys() & then.keys():
            # An object's name, or a text without its password, cannot stand in for the real thing.
            if now[key] != then[key] and not is_free(key) and not re.search(r"<\w+>|\*\*\*", str(then[key])):
                OmegaConf.update(cfg, key, then[key], merge=False)
    return cfg
