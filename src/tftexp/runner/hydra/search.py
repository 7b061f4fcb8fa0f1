"""From the sweeper's config and the command line to a plan and a search."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from tftexp.config import refuse_unknown_keys
from tftexp.errors import InputError
from tftexp.runner.hydra import families
from tftexp.runner.hydra.commands import single_run_command
from tftexp.runner.hydra.config import SweeperConfig
from tftexp.runner.hydra.defaults import Defaults
from tftexp.runner.hydra.families import DefaultSearch, entries, parse_all, without_nulls
from tftexp.runner.hydra.groups import Groups, key_of
from tftexp.runner.hydra.hydra_app import HydraApp, explained, launch_seed
from tftexp.runner.sweep.grammar import Parameter
from tftexp.runner.sweep.plan import Job, Plan, Search
from tftexp.runner.sweep.replicates import SEED, listed_seeds, replicated
from tftexp.runner.sweep.snapshot import flatten, to_builtin
from tftexp.runner.sweep.space import Space, of_option
from tftexp.runner.sweep.study import stored_record
from tftexp.text import as_override_value

_TRUSTED = ["optuna.samplers.*", "optuna.pruners.*", "optuna.storages.*", "hydra_plugins.hydra_optuna_sweeper.*"]
_ABSENT: Any = object()
_AS_THEY_ARE = ("study_name", "timeout", "n_jobs", "retries", "keep_checkpoints", "max_initial_failures")


def plan_search(app: HydraApp, arguments: Sequence[str]) -> tuple[Plan, Search]:
    with explained():
        planner = _Planner(app, arguments)
        search = planner.search()
        return planner.plan(), search


class _Planner:
    def __init__(self, app: HydraApp, arguments: Sequence[str]) -> None:
        self._app = app
        overrides = OverridesParser.create().parse_overrides(list(arguments))
        self._typed = {line.split("=")[0].lstrip("+") for line in app.config.hydra.overrides.hydra}
        self._fixed = [str(override.input_line) for override in overrides if not override.is_sweep_override()]
        self._pinned = {override.key_or_group for override in overrides if not override.is_sweep_override()}
        self._swept = {
            o.get_key_element(): str(o.input_line).split("=", 1)[1] for o in overrides if o.is_sweep_override()
        }
        self._spelt = {key.lstrip("+"): key for key in self._swept}
        self._groups = Groups(app.context.config_loader, self._load_option)

        settings = app.config.hydra.sweeper
        refuse_unknown_keys("hydra.sweeper", settings, [field.name for field in fields(SweeperConfig)], only_near=True)
        self._storage = _built(settings.storage)
        self._stored = stored_record(app.dir, self._storage, settings.study_name)
        self._defaults = Defaults(app.context.config_loader, self._stored)
        self._choices = dict(app.config.hydra.runtime.choices)
        self._base = self._load(self._fixed)
        self._settings = self._base.hydra.sweeper
        self._family = (self._settings.default_search or "").partition(".")[0]

    def search(self) -> Search:
        settings = self._settings
        given = {**without_nulls(entries(settings.params)), **self._swept}
        if set(given) == {self._family} and self._family not in self._pinned and not settings.custom_search_space:
            search = self._across_families(given)
        else:
            search = self._in_one_space(given)
        return replace(search, family_key=self._family) if self._family in search.space.parameters else search

    def plan(self) -> Plan:
        """After `search`, which finds the searched groups."""
        options: dict[str, Any] = {}
        for group, names in self._groups.searched.items():
            for name in names:
                cfg = self._app.app_config(self._config({group: name}), partly=True)
                options |= flatten({f"{name}/{group}": to_builtin(OmegaConf.select(cfg, group.replace("/", ".")))})
        base = self._config({}) if self._groups.searched else self._base
        return self._app.plan(base, self._compose, self._defaults, command=self._command, family_config=options)

    def _in_one_space(self, given: Mapping[str, Any]) -> Search:
        settings, default = self._settings, self._default_search(self._base)
        is_default = not given and not settings.custom_search_space
        declared = self._parse(default.params if is_default else given)
        space = self._space(declared, self._base, settings.custom_search_space)
        usual = default.n_trials if is_default else settings.default_n_trials
        n_trials = usual if settings.n_trials is None else settings.n_trials
        if settings.enqueue is not None:
            first = self._enqueued(declared, space)
        elif is_default:
            first = self._first_trials(space, default, {})
        else:  # The first trial of the default space goes with it, unless the user's space holds it too.
            configured = self._configured(parse_all(default.params).keys() - self._pinned, {})
            params = space.by_name(configured)
            first = [params] if len(params) == len(configured) else []
        first = [params for params in first if params]

        seeds = listed_seeds(space, self._stored)
        if (
            is_default
            and self._family
            and not seeds
            and math.prod(p.size() for p in declared.values()) <= default.n_trials
        ):
            share = families.share_of(space, default.n_trials, first)
            return self._build(space, families.total_trials([share], settings.n_trials), shares=[share])
        # `-m a=1,2` reads as "these two", not as twenty draws from them.
        only_typed = not space.parameters or (self._swept and len(given) == len(self._swept))
        listed = only_typed and space.size(without=SEED if seeds else None) <= n_trials
        if listed and not self._typed & {"hydra.sweeper.n_trials", "hydra/sweeper/sampler"}:
            shares = [] if seeds else [families.share_of(space, n_trials, [])]
            search = self._build(space, int(space.size()), first if seeds else [], shares=shares)
        else:
            own = is_default and not self._changes_default_search  # A default space that the user adds to is theirs.
            open_ended = own and settings.n_trials is None and not seeds
            search = self._build(space, n_trials, first, default_space=own, open_ended=open_ended)
        return replicated(search, seeds)

    def _across_families(self, given: Mapping[str, Any]) -> Search:
        """Each family is searched in its own default space."""
        chosen = self._parse(given)
        parameters, shares = self._groups.split(chosen), []
        for name in chosen[self._family].extremes():
            config = self._config({self._family: name})
            default = self._default_search(config)
            own = self._space(self._parse(default.params), config)
            parameters |= of_option(own.parameters, self._family, name)
            share = families.share_of(own, default.n_trials, self._first_trials(own, default, {self._family: name}))
            shares.append(families.of_family(share, self._family, name))
        space = Space(parameters, self._base)
        first_trials = self._enqueued(chosen, space) if self._settings.enqueue else []
        n_trials = families.total_trials(shares, self._settings.n_trials)
        return self._build(space, n_trials, first_trials, shares=shares, default_space=not first_trials)

    def _space(self, declared: Mapping[str, Parameter], config: DictConfig, function: str | None = None) -> Space:
        """A key is not searched if the command line fixes it, or if a file lists it for another option."""
        choices = {group: name for group, name in config.hydra.runtime.choices.items() if name}
        parameters = {key: parameter for key, parameter in declared.items() if key not in self._pinned}
        fixed_choices = {group: name for group, name in choices.items() if group not in parameters}
        for key in list(parameters):
            is_absent = OmegaConf.select(config, key, default=_ABSENT, throw_on_resolution_failure=False) is _ABSENT
            is_listed = key not in self._swept and self._spelt[key] == key
            if is_absent and is_listed and self._groups.is_for_other_options(key, fixed_choices):
                del parameters[key]
        cfg = self._app.app_config(config, partly=True)
        return Space(self._groups.split(parameters), cfg, _custom_space(function, config, parameters))

    def _first_trials(self, space: Space, default: DefaultSearch, family: Mapping[str, str]) -> list[dict[str, Any]]:
        """The configured values, and then the search's own suggestions. The sampler draws the rest."""
        trials = []
        for changes in ({}, *default.enqueue):
            options = {key: value for key, value in space.by_name(changes).items() if key in self._groups.searched}
            trials.append(space.by_name(self._configured(space.keys, {**family, **options}) | dict(changes)))
        return [trial for place, trial in enumerate(trials) if trial not in trials[:place]]

    def _configured(self, keys: Iterable[str], options: Mapping[str, str]) -> dict[str, Any]:
        """The values that these keys have without a search."""
        config = self._config(options) if options else self._base
        choices = config.hydra.runtime.choices
        values = {
            key: choices[key] if key in choices else OmegaConf.select(config, key, default=_ABSENT) for key in keys
        }
        return {key: value for key, value in values.items() if value is not _ABSENT}

    def _build(self, space: Space, n_trials: int, first: Sequence[Mapping[str, Any]] = (), **rest: Any) -> Search:
        settings = self._settings
        sampler = _sampler(settings.sampler, self._seed)
        if isinstance(sampler, functools.partial):
            sampler = sampler(space.grid())
        if isinstance(sampler, optuna.samplers.GridSampler):
            n_trials, first, rest = int(min(n_trials, space.size())), (), {}
        directions = [settings.direction] if isinstance(settings.direction, str) else list(settings.direction)
        # The default pruner steps aside for several objectives; one that was asked for is refused.
        unpruned = len(directions) > 1 and not any("pruner" in key for key in self._typed)
        return Search(
            space,
            n_trials=n_trials,
            directions=directions,
            sampler=sampler,
            pruner=None if unpruned else instantiate(settings.pruner, _execution_whitelist_=_TRUSTED),
            storage=self._storage,
            max_failure_rate=settings.max_failure_rate,
            enqueue=first,
            user_enqueued=settings.enqueue is not None,
            **{key: settings[key] for key in _AS_THEY_ARE},
            **rest,
        )

    @property
    def _changes_default_search(self) -> bool:
        return any(key.startswith(str(self._settings.default_search)) for key in self._pinned)

    @property
    def _seed(self) -> int:
        return launch_seed(self._base)

    def _parse(self, declared: Mapping[str, Any]) -> dict[str, Parameter]:
        self._spelt |= {key.lstrip("+"): key for key in declared}
        parameters = parse_all(declared)
        for name in parameters.keys() - self._pinned:
            if name.split(".")[0] in ("ddp", "mlflow", "hydra") or name in self._app.hooks.sweep_wide_keys:
                raise InputError(f"{name} holds for a whole sweep, so it cannot be searched. Use hydra/sweeper=basic.")
        return parameters

    def _default_search(self, config: DictConfig) -> DefaultSearch:
        return families.default_search(config, functools.partial(self._load_option, self._family))

    def _enqueued(self, declared: Mapping[str, Parameter], space: Space) -> list[dict[str, Any]]:
        trials = []
        for entry in (without_nulls(entries(node)) for node in self._settings.enqueue):
            params = space.by_name(entry)
            unused = entry.keys() - space.by_key(params).keys()
            if all(key in declared and declared[key].holds(entry[key]) for key in unused):
                trials.append(params)
            elif "hydra.sweeper.enqueue" in self._typed:
                raise InputError(f"hydra.sweeper.enqueue holds {entry}, which lies outside the search space.")
        return trials

    def _load_option(self, group: str, option: str) -> DictConfig:
        others = [line for line in self._fixed if not f"{key_of(line)}.".startswith(f"{group}.")]
        return self._load([*others, self._override(group, option)])

    def _config(self, values: Mapping[str, Any], number: int = 0) -> DictConfig:
        return self._load(self._overrides(values), number)

    def _load(self, overrides: Sequence[str], number: int = 0) -> DictConfig:
        config = self._app.load(number, overrides)
        self._app.hooks.adapt(config, config.hydra, self._defaults)
        return config

    def _overrides(self, values: Mapping[str, Any]) -> list[str]:
        fixed = self._groups.applicable(self._fixed, {**self._choices, **values})
        return [*fixed, *(self._override(key, value) for key, value in values.items())]

    def _override(self, key: str, value: Any) -> str:
        return self._app.hooks.spell(f"{self._spelt.get(key, key)}={as_override_value(value)}")

    def _compose(self, number: int, values: Mapping[str, Any]) -> Job:
        config = self._config(values, number)
        if self._app.has_tasks and config.ddp != self._base.ddp:
            raise InputError(f"The devices hold for a whole sweep, but {dict(values)} changes them.")
        return self._app.job(config)

    def _command(self, values: Mapping[str, Any]) -> str:
        overrides = self._overrides(values)
        config = self._app.load(0, overrides)
        return single_run_command(overrides, self._app.hooks.adapt(config, config.hydra, self._defaults))


def _sampler(node: DictConfig, seed: int) -> Any:
    seeded: dict[str, Any] = {"seed": seed} if "seed" in node and node.seed is None else {}
    return instantiate(node, _execution_whitelist_=_TRUSTED, _convert_="all", **seeded)


def _custom_space(path: str | None, config: DictConfig, declared: Mapping[str, Parameter]) -> Any:
    if not path:
        return None
    extend = instantiate({"_target_": path, "_partial_": True})

    def draw(trial: optuna.Trial) -> dict[str, Any]:
        extend(config, trial)
        return {name: value for name, value in trial.params.items() if name not in declared}

    return draw


def _built(value: Any) -> Any:
    return instantiate(value, _execution_whitelist_=_TRUSTED) if OmegaConf.is_dict(value) else value
