"""Searching a config group. Its options may have different keys, and a key applies to the options that have it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from omegaconf import MISSING, DictConfig, OmegaConf

from tftexp.runner.sweep.grammar import Parameter
from tftexp.runner.sweep.snapshot import to_plain
from tftexp.runner.sweep.space import of_option


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def chosen_options(config: DictConfig) -> dict[str, Any]:
    """By group. One that has no default, and is left to the search, has None."""
    choices = to_plain(config.hydra.runtime.choices)
    return {group: None if option == MISSING else option for group, option in choices.items()}


class Groups:
    def __init__(self, loader: ConfigLoader, load: Callable[[str, str], DictConfig]) -> None:
        """`load` composes the config with one option of a group, and with none of the group's keys overridden."""
        self._loader, self._load = loader, load
        self._nodes: dict[tuple[str, str], Any] = {}
        self.searched: dict[str, list[str]] = {}
        """The options of each group that `split` has met."""

    def split(self, parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
        """A key that only some of the searched options have becomes a parameter of each of those."""
        groups = {key: p.extremes() for key, p in parameters.items() if self.options(key)}
        for key, options in groups.items():
            self.searched[key] = list(dict.fromkeys([*self.searched.get(key, ()), *options]))
        result: dict[str, Parameter] = {}
        for key, parameter in parameters.items():
            group = _group_of(key, groups)
            owners = self._owners(group, key, groups[group]) if group else []
            if group and 0 < len(owners) < len(groups[group]):
                for option in owners:
                    result |= of_option({key: parameter}, group, option)
            else:
                result[key] = parameter
        return result

    def applicable(self, overrides: Sequence[str], choices: Mapping[str, Any]) -> list[str]:
        """Without those that are meant for other searched options than these."""
        chosen = {group: choices[group] for group in self.searched if choices.get(group)}
        return [line for line in overrides if not self._is_for_others(key_of(line), chosen, self.searched)]

    def is_for_other_options(self, key: str, choices: Mapping[str, Any]) -> bool:
        """Whether the chosen option of a group lacks a key that another of its options has."""
        group = _group_of(key, choices)
        return bool(group and choices[group] and self._is_for_others(key, choices, {group: self.options(group)}))

    def _is_for_others(self, key: str, chosen: Mapping[str, Any], options: Mapping[str, Sequence[str]]) -> bool:
        group = _group_of(key, chosen)
        if group is None or self._owners(group, key, [chosen[group]]):
            return False
        return bool(self._owners(group, key, options[group]))

    def _owners(self, group: str, key: str, options: Iterable[str]) -> list[str]:
        name = key[len(group) + 1 :].partition(".")[0]
        return [option for option in options if name in self._keys(group, option)]

    def _keys(self, group: str, option: str) -> Collection[Any]:
        if (group, option) not in self._nodes:
            node = OmegaConf.select(self._load(group, option), group.replace("/", "."))
            self._nodes[group, option] = list(node.keys()) if isinstance(node, DictConfig) else []
        return self._nodes[group, option]

    def options(self, key: str) -> list[str]:
        """Empty unless the key is a group."""
        return [] if "." in key else self._loader.get_group_options(key)


def _group_of(key: str, groups: Iterable[str]) -> str | None:
    inside = [group for group in groups if key.startswith(f"{group.replace('/', '.')}.")]
    return max(inside, key=len, default=None)
