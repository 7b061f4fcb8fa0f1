"""Let a stored sweep keep the built-in defaults that it began with.

Hydra composes a config from layers: built-in files and dataclasses, the user's files, and the command line. A sweep
records the built-in layers. On resume the layers are merged twice, with the recorded ones and with today's, and the
config gets the older value wherever the two differ. A change by the user is in both, so it still counts as a change.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override

from tftexp.redaction import MASK
from tftexp.runner.sweep.history import read_history
from tftexp.runner.sweep.snapshot import flatten, to_builtin

_ABSENT: Any = object()


class _Layer(NamedTuple):
    package: str
    then: Any
    now: Any


class Defaults:
    def __init__(self, loader: ConfigLoader, stored: Mapping[str, Any]) -> None:
        """`stored` is the study's record, which is empty for a new sweep."""
        self._loader = loader
        self._recorded = stored.get("defaults", read_history().unrecorded_defaults) if "config" in stored else None
        self._layers: dict[str, list[_Layer]] = {}
        self.used: dict[str, Any] = dict(stored.get("defaults", {}))
        """The built-in layers of every config that `restore` has seen, for the study to record."""
        self.kept: dict[str, tuple[Any, Any]] = {}
        """The older value and today's, by config key."""

    def restore(self, config: DictConfig, hydra: DictConfig) -> dict[str, Any]:
        """Put the sweep's own defaults into a composed config, and return them by key."""
        lines = [*hydra.overrides.hydra, *hydra.overrides.task]
        choices = str(hydra.runtime.choices)
        if choices not in self._layers:
            self._layers[choices] = list(self._load(hydra, lines))
        layers = self._layers[choices]
        if all(_same(layer.then, layer.now) for layer in layers):
            return {}
        lines = [line for line in lines if line.lstrip("+~").partition("=")[0] not in hydra.runtime.choices]
        then = _merge([(layer.package, layer.then) for layer in layers], lines)
        now = _merge([(layer.package, layer.now) for layer in layers], lines)
        _add_implied(then, now)
        kept: dict[str, tuple[Any, Any]] = {}
        for key, old, new in _put_back(config, then, now):
            before, after = flatten({key: old}), flatten({key: new})
            kept |= {k: (before[k], after[k]) for k in before if k in after and not _same(before[k], after[k])}
        # A null in Hydra's node stands for a value that is kept elsewhere, so it is no news to the user.
        self.kept |= {key: pair for key, pair in kept.items() if not (key.startswith("hydra.") and None in pair)}
        return {key: old for key, (old, _) in kept.items()}

    def _load(self, hydra: DictConfig, overrides: list[str]) -> Iterator[_Layer]:
        sources = self._loader.get_sources()
        chosen = {f"{group.partition('@')[0]}/{option}" for group, option in hydra.runtime.choices.items()}
        for entry in self._loader.compute_defaults_list(hydra.job.config_name, overrides, RunMode.RUN).defaults:
            path = entry.config_path
            source = next(source for source in sources if source.is_config(path))
            loaded = source.load_config(path)
            built_in = loaded.provider == "tftexp" or source.path == "tftexp.conf"
            if not built_in and self._recorded is None:
                continue
            then = now = OmegaConf.to_container(loaded.config, enum_to_str=True)
            if isinstance(now, dict):
                now.pop("defaults", None)
            if built_in and self._recorded is not None:
                if path in self._recorded:
                    then = self._recorded[path]
                elif path not in chosen and entry.parent in self._recorded:
                    then = {}  # A later version has made a recorded file include this one.
            if built_in:
                self.used[path] = to_builtin(then)
            yield _Layer(entry.package, then, now)


def _same(one: Any, other: Any) -> bool:
    """Stricter than `==`: 1 is not 1.0, and the order of a search space decides what a seeded sampler draws."""
    return json.dumps(one, default=str) == json.dumps(other, default=str)


def _merge(layers: list[tuple[str, Any]], overrides: list[str]) -> Any:
    tree = OmegaConf.create(flags={"allow_objects": True})
    for package, content in layers:
        if package:
            OmegaConf.update(tree, package, content)
        else:
            tree.merge_with(content)
    for override in OverridesParser.create().parse_overrides(overrides):
        key = override.key_or_group
        if override.is_delete():
            parent, _, name = key.rpartition(".")
            with contextlib.suppress(KeyError, TypeError):
                del OmegaConf.select(tree, parent)[name]
        elif override.is_list_extend():
            OmegaConf.update(tree, key, [*(OmegaConf.select(tree, key) or []), *override.value()])  # type: ignore[misc]
        else:
            OmegaConf.update(tree, key, override.value())
    return OmegaConf.to_container(tree)


def _add_implied(then: dict[str, Any], now: dict[str, Any], prefix: str = "") -> None:
    added = read_history().added_keys
    for name, value in now.items():
        if name not in then and f"{prefix}{name}" in added:
            then[name] = added[f"{prefix}{name}"]
        elif isinstance(value, dict) and isinstance(then.get(name, {}), dict):
            _add_implied(inner := then.get(name, {}), value, f"{prefix}{name}.")
            if inner:
                then[name] = inner


def _put_back(node: DictConfig, then: Any, now: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Set the fields that differ. A node with a dataclass is entered, so that it keeps its type."""
    for name, child in node.items_ex(resolve=False):
        old, new = then.get(name, _ABSENT), now.get(name, _ABSENT)
        if old is _ABSENT or _same(old, new) or (prefix == "hydra." and name != "sweeper"):
            continue
        if isinstance(old, dict) and isinstance(child, DictConfig) and OmegaConf.get_type(child) not in (dict, None):
            yield from _put_back(child, old, new, f"{prefix}{name!s}.")
        elif MASK not in str(old):  # A secret was not recorded, so today's value has to serve.
            with flag_override(node, ["readonly", "struct"], False):
                node[name] = old
            yield f"{prefix}{name!s}", old, new
