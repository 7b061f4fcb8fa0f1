"""Resume a sweep with the settings that it has stored, and apply to them only what is the user's.

The user's are the overrides of this command, the files that are not built in, and a group's changed option. So neither
a later version's defaults nor an override that is left out changes a sweep.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException

from tftexp.errors import InputError
from tftexp.redaction import MASK, is_redacted
from tftexp.runner.hydra.groups import key_of
from tftexp.runner.sweep.snapshot import flatten, is_within, to_builtin, to_plain

_ALWAYS_TYPED = ("task", "task.function")
"""What a sweep runs is never taken from its study."""


class _File(NamedTuple):
    path: str
    is_built_in: bool
    keys: Collection[str]
    groups: Collection[str]
    """Those for which it chooses an option."""


class Origin:
    def __init__(self, loader: ConfigLoader, stored: Mapping[str, Any]) -> None:
        """`stored` is the study's record, which is empty for a new sweep."""
        self.stored, self._loader = stored, loader
        self._choices, self._config = stored.get("choices", {}), stored.get("config", {})
        self._files: dict[str, list[_File]] = {}
        self.kept: dict[str, Any] = {}
        """By key, each value that `restore` has put in place of another."""

    def choices(self, config: DictConfig) -> list[str]:
        """The overrides that choose the sweep's own option of each group that the user leaves open."""
        overrides = []
        for group, option in self._choices.items():
            is_open = group in config and group not in _ALWAYS_TYPED and group in config.hydra.runtime.choices
            if is_open and option not in (None, config.hydra.runtime.choices[group]) and group not in self._own(config):
                if option not in self._loader.get_group_options(group):
                    raise InputError(f"This sweep has {group}={option}, which is not found. Add its --config-dir.")
                overrides.append(f"{group}={option}")
        return overrides

    def restore(self, config: DictConfig) -> dict[str, Any]:
        """Put the sweep's own values into a composed config, and return those that differ by key."""
        if not self.stored:
            return {}
        now, kept = _raw(config), {}
        for key, value in self._values(config).items():
            is_possible = "${" not in str(now[key]) if key in now else is_within(key, self.stored.get("typed", ()))
            if is_possible and now.get(key, ...) != value and not self.is_users(config, key):
                with suppress(OmegaConfBaseException), flag_override(config, "readonly", False):
                    OmegaConf.update(config, key, value, merge=False, force_add=True)
                    kept[key] = value
        self.kept |= kept
        return kept

    def is_users(self, config: DictConfig, key: str) -> bool:
        """Whether the user sets this key, a part of it, or a group that holds it."""
        own = {name.replace("/", ".") for name in self._own(config) if name not in self._choices_of(config)}
        own |= {*self._changed_groups(config), *_ALWAYS_TYPED[1:]}
        return is_within(key, own) or any(name.startswith(f"{key}.") for name in own)

    def named(self, config: DictConfig) -> set[str]:
        """The keys that the user has typed, or has brought in with a file, even where they repeat a default."""
        usual = self._loader.compute_defaults_list(config.hydra.job.config_name, [], RunMode.RUN).defaults
        paths = {entry.config_path for entry in usual}
        keys = {key for file in self._files_of(config) if file.path not in paths for key in file.keys}
        return keys | self._typed_ever(config)

    def describe(self, config: DictConfig, named: Collection[str] = ()) -> dict[str, Any]:
        """What the study's record needs besides the resolved config."""
        choices = {group: option or self._choices.get(group) for group, option in self._choices_of(config).items()}
        interpolations = {key: value for key, value in _raw(config).items() if "${" in str(value)}
        typed = sorted({*named, *self._typed_ever(config)})
        return {"choices": choices, "interpolations": to_builtin(interpolations), "typed": typed}

    def _values(self, config: DictConfig) -> dict[str, Any]:
        """The stored values for this config's options. A secret is not among them."""
        values = {key: value for key, value in self._config.items() if "/" not in key.partition(".")[0]}
        for group, option in self._choices_of(config).items():
            if own := self._values_of(group, option):
                values = {key: value for key, value in values.items() if not is_within(key, [group])} | own
        texts = {key: text for key, text in self.stored.get("interpolations", {}).items() if MASK not in str(text)}
        return {key: texts.get(key, value) for key, value in values.items() if key in texts or not is_redacted(value)}

    def _values_of(self, group: str, option: str) -> dict[str, Any]:
        start = f"{option}/{group}."
        return {key.partition("/")[2]: value for key, value in self._config.items() if key.startswith(start)}

    def _changed_groups(self, config: DictConfig) -> list[str]:
        return [
            group
            for group, option in self._choices_of(config).items()
            if self._choices.get(group, option) != option and not self._values_of(group, option)
        ]

    def _own(self, config: DictConfig) -> set[str]:
        """The keys and the groups that the user sets in this command."""
        changed = tuple(f"{group}/" for group in self._changed_groups(config))
        files = [file for file in self._files_of(config) if not file.is_built_in or file.path.startswith(changed)]
        return {*map(key_of, _overrides(config)), *(name for file in files for name in (*file.keys, *file.groups))}

    def _typed_ever(self, config: DictConfig) -> set[str]:
        typed = set(map(key_of, config.hydra.overrides.task)) - self._choices_of(config).keys()
        return typed | set(self.stored.get("typed", ()))

    def _choices_of(self, config: DictConfig) -> dict[str, Any]:
        choices = config.hydra.runtime.choices
        return {group: option for group, option in choices.items() if not group.startswith("hydra/")}

    def _files_of(self, config: DictConfig) -> list[_File]:
        if (choices := str(config.hydra.runtime.choices)) not in self._files:
            self._files[choices] = list(self._read_files(config))
        return self._files[choices]

    def _read_files(self, config: DictConfig) -> Iterator[_File]:
        name, sources = config.hydra.job.config_name, self._loader.get_sources()
        overrides = [line for line in _overrides(config) if key_of(line) in config.hydra.runtime.choices]
        chosen = [line for line in overrides if not {",", "("} & set(line)]
        for entry in self._loader.compute_defaults_list(name, chosen, RunMode.RUN).defaults:
            if not entry.config_path.startswith("hydra/"):
                source = next(source for source in sources if source.is_config(entry.config_path))
                loaded = source.load_config(entry.config_path)
                content = to_plain(loaded.config)
                entries = [one for one in content.pop("defaults", ()) if isinstance(one, dict)]
                groups = [group.split()[-1].lstrip("/") for one in entries for group in one]
                keys = flatten(content, f"{entry.package}." if entry.package else "")
                yield _File(
                    entry.config_path, loaded.provider == "tftexp" or source.path == "tftexp.conf", keys, groups
                )


def _overrides(config: DictConfig) -> list[str]:
    return [*config.hydra.overrides.hydra, *config.hydra.overrides.task]


def _raw(config: DictConfig) -> dict[str, Any]:
    nodes = {str(name): to_plain(node) for name, node in config.items_ex(resolve=False) if name != "hydra"}
    return flatten(nodes)
