"""Compose each trial's config from the command line, the stored sweep and the trial's own values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from tftexp.errors import InputError
from tftexp.runner.hydra.commands import resume_command, single_run_command
from tftexp.runner.hydra.groups import Groups, chosen_options, key_of
from tftexp.runner.hydra.hydra_app import HydraApp
from tftexp.runner.sweep.plan import Job, Plan
from tftexp.runner.sweep.snapshot import flatten, is_within, to_builtin
from tftexp.text import as_override_value


class TrialConfigs:
    def __init__(self, app: HydraApp, arguments: Sequence[str], record: Mapping[str, Any]) -> None:
        self._app, self.origin = app, app.origin(record)
        overrides = OverridesParser.create().parse_overrides(list(arguments))
        fixed = [str(override.input_line) for override in overrides if not override.is_sweep_override()]
        self.swept = {
            o.get_key_element(): str(o.input_line).split("=", 1)[1] for o in overrides if o.is_sweep_override()
        }
        """The text of each search on the command line, by its key as typed."""
        self.pinned = set(map(key_of, fixed))
        self._fixed = [*self.origin.choices(app.config), *fixed]
        self._spelt = {key.lstrip("+"): key for key in self.swept}
        self.groups = Groups(app.context.config_loader, self.load_option)
        chosen = {group: option for group, option in chosen_options(app.config).items() if option}
        self._first_options = {
            override.key_or_group: next(override.sweep_iterator())
            for override in overrides
            if override.is_choice_sweep() and override.key_or_group not in chosen
            if self.groups.options(override.key_or_group)
        }
        """Of each searched group that has no default."""
        self._choices = chosen | dict(line.split("=") for line in self.origin.choices(app.config))
        self.base = self.load({})

    def note_spelling(self, written: Iterable[str], searched: Collection[str]) -> None:
        """Keep the `+` with which a searched key is written, and refuse a key that no trial can change."""
        self._spelt |= {key.lstrip("+"): key for key in written if key.startswith("+") or key not in self._spelt}
        for key in set(searched) - self.pinned:
            if is_within(key, ("ddp", "mlflow", "hydra")) or key in self._app.hooks.sweep_wide_keys:
                raise InputError(f"{key} holds for a whole sweep, so it cannot be searched. Use hydra/sweeper=basic.")

    def load(self, values: Mapping[str, Any], number: int = 0, suffix: str = "") -> DictConfig:
        return self._app.load(self._overrides(values), self.origin, number, suffix)

    def load_option(self, group: str, option: str) -> DictConfig:
        """With no key overridden."""
        choices = [line for line in self._fixed if key_of(line) != group and self.groups.options(key_of(line))]
        options = {**self._first_options, group: option}
        return self._app.load([*choices, *map(self._override, options, options.values())], self.origin)

    def plan(self, entries: Mapping[str, Any]) -> Plan:
        """Once the searched groups are known. `entries` go into the study's record."""
        options: dict[str, Any] = {}
        for group, names in self.groups.searched.items():
            for name in names:
                cfg = self._app.app_config(self.load({group: name}), partly=True)
                options |= flatten({f"{name}/{group}": to_builtin(OmegaConf.select(cfg, group.replace("/", ".")))})
        base = self.load({}) if self.groups.searched else self.base
        rest: dict[str, Any] = {"command": self._command, "resume": self._resume}
        return self._app.plan(base, self.origin, self._compose, options=options, entries=entries, **rest)

    def _overrides(self, values: Mapping[str, Any]) -> list[str]:
        values = {**self._first_options, **values}
        fixed = self.groups.applicable(self._fixed, {**self._choices, **values})
        return [*(line for line in fixed if key_of(line) not in values), *map(self._override, values, values.values())]

    def _override(self, key: str, value: Any) -> str:
        return self._app.hooks.spell(f"{self._spelling(key)}={as_override_value(value)}")

    def _spelling(self, key: str) -> str:
        """A key that only a stored trial or space has may be absent from the config."""
        if key in self._spelt or key in chosen_options(self._app.config):
            return self._spelt.get(key, key)
        if self.groups.options(key):
            return f"+{key}"
        return key if key in flatten(to_builtin(self._app.config)) else f"++{key}"

    def _compose(self, number: int, values: Mapping[str, Any], suffix: str = "") -> Job:
        config = self.load(values, number, suffix)
        if self._app.has_tasks and config.ddp != self.base.ddp:
            raise InputError(f"The devices hold for a whole sweep, but {dict(values)} changes them.")
        return self._app.job(config, self.origin)

    def _command(self, values: Mapping[str, Any]) -> str:
        overrides = self._overrides(values)
        return single_run_command(overrides, self._app.restore(self._app.compose(overrides), self.origin))

    def _resume(self, ranges: Mapping[str, str], n_trials: int | None) -> str:
        changes = [f"{self._spelling(key)}={text}" for key, text in ranges.items()]
        more = [] if n_trials is None else [f"hydra.sweeper.n_trials={n_trials}"]
        return resume_command("hydra.sweep.dir", self._app.dir, [*changes, *more])
