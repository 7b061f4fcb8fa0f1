"""A config as plain data without secrets, for files, MLflow and comparison."""

import copy
import enum
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf, flag_override

from tftexp.files import atomic
from tftexp.redaction import is_redacted, redact, redact_data


def to_builtin(value: Any) -> Any:
    return redact_data(to_plain(value))


def to_plain(value: Any) -> Any:
    """With its secrets, for a task."""
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=False)
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, str | PurePath):
        return str(value)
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


def is_within(key: str, groups: Iterable[str]) -> bool:
    """Whether a dotted key is one of these, or lies below one."""
    return f"{key}.".startswith(tuple(f"{group}." for group in groups))


def without(tree: Mapping[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    """The tree without these dotted keys, and without the groups that they leave empty."""
    kept = {}
    for key, value in tree.items():
        is_group = isinstance(value, Mapping) and value
        if prefix + key not in keys and (not is_group or (value := without(value, keys, f"{prefix}{key}."))):
            kept[key] = value
    return kept


def to_yaml(value: Any) -> str:
    return str(yaml.safe_dump(to_builtin(value), sort_keys=False, allow_unicode=True))


def read_config(folder: Path) -> dict[str, Any]:
    """A job's config.yaml; empty if it has none yet."""
    file = folder / "config.yaml"
    return dict(yaml.safe_load(file.read_text("utf-8")) or {}) if file.exists() else {}


def scrub(paths: Iterable[Path]) -> None:
    """Take the secrets out of text files that others have written for a job."""
    for path in filter(Path.is_file, paths):
        text = path.read_bytes().decode(errors="surrogateescape")
        if (cleaned := redact(text)) != text:
            with atomic(path) as scratch:
                scratch.write_bytes(cleaned.encode(errors="surrogateescape"))


def restored(cfg: DictConfig, folder: Path, is_free: Callable[[str], bool], home: Path) -> DictConfig:
    """A copy of `cfg` with the values that are recorded in a job's folder, but for free keys and paths in `home`."""
    now, cfg = flatten(to_builtin(cfg)), copy.deepcopy(cfg)
    then = flatten(read_config(folder))
    with flag_override(cfg, "readonly", False):
        for key in now.keys() & then.keys():
            # An object's name, or what stands for a secret, cannot serve for the real thing.
            is_stand_in = re.search(r"<\w+>", str(then[key])) or is_redacted(then[key]) or is_redacted(now[key])
            if now[key] != then[key] and not is_free(key) and not is_stand_in and str(home) not in str(now[key]):
                OmegaConf.update(cfg, key, then[key], merge=False)
    return cfg
