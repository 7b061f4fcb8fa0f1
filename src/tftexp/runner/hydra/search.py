"""From the sweeper's config and the command line to a plan and a search."""

import functools
from collections.abc import Mapping, Sequence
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
from tftexp.runner.hydra.families import DefaultSearch, entries, parse_all, unpinned, without_nulls
from tftexp.runner.hydra.hydra_app import HydraApp, explained, launch_seed
from tftexp.runner.sweep.grammar import Parameter
from tftexp.runner.sweep.plan import Job, Plan, Search
from tftexp.runner.sweep.replicates import SEED, listed_seeds, replicated
from tftexp.runner.sweep.snapshot import flatten, to_builtin
from tftexp.runner.sweep.space import Space
from tftexp.runner.sweep.study import stored_record
from tftexp.text import as_override_value

_TRUSTED = ["optuna.samplers.*", "optuna.pruners.*", "optuna.storages.*", "hydra_plugins.hydra_optuna_sweeper.*"]
_AS_THEY_ARE = ("study_name", "timeout", "n_jobs", "retries", "keep_checkpoints", "max_initial_failures")


def plan_search(app: HydraApp, arguments: Sequence[str]) -> tuple[Plan, Search]:
    with explained():
        planner = _Planner(app, arguments)
        search = planner.search()
    return planner.plan, search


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
        self._spelt: dict[str, str] = {}

        settings = app.config.hydra.sweeper
        refuse_unknown_keys("hydra.sweeper", settings, [field.name for field in fields(SweeperConfig)], only_near=True)
        self._storage = _built(settings.storage)
        self._stored = stored_record(app.dir, self._storage, settings.study_name)
        self._defaults = Defaults(app.context.config_loader, self._stored)
        self._base = self._load(self._fixed)
        self._settings = self._base.hydra.sweeper
        self._group = (self._settings.default_search or "").partition(".")[0]
        self.plan = app.plan(self._base, self._compose, self._defaults, command=self._command)

    def search(self) -> Search:
        settings = self._settings
        given = {**without_nulls(entries(settings.params)), **self._swept}
        if set(given) == {self._group} and self._group not in self._pinned and not settings.custom_search_space:
            search = self._across_families(given)
        else:
            search = self._in_one_space(given)
        if self._group in search.space.parameters:
            search = replace(search, family_key=self._group)
            self.plan = replace(self.plan, family_config=self._family_config(search.space.parameters[self._group]))
        return search

    def _in_one_space(self, given: Mapping[str, Any]) -> Search:
        settings, default = self._settings, self._default_search(self._base)
        is_default = not given and not settings.custom_search_space
        declared = self._parse(default.params if is_default else given)
        parameters = unpinned(declared, self._pinned)
        space = Space(parameters, self.plan.cfg, _custom_space(settings.custom_search_space, self._base, parameters))
        usual = default.n_trials if is_default else settings.default_n_trials
        n_trials = usual if settings.n_trials is None else settings.n_trials
        if settings.enqueue is not None:
            first = self._enqueued(declared, space)
        elif is_default or all(key in declared and declared[key].holds(v) for key, v in self._own(default).items()):
            first = families.first_trials(space, default, with_enqueued=is_default)
        else:  # A first trial that belongs to a replaced space goes with it.
            first = []
        first = [params for params in first if params]

        seeds = listed_seeds(space, self._stored)
        if is_default and self._group and not seeds and Space(declared, self.plan.cfg).size() <= default.n_trials:
            share = families.share_of(space, default, first, {})
            return self._build(space, families.total_trials([share], settings.n_trials), shares=[share])
        # `-m a=1,2` reads as "these two", not as twenty draws from them.
        only_typed = not parameters or (self._swept and len(given) == len(self._swept))
        listed = only_typed and space.size(without=SEED if seeds else None) <= n_trials
        if listed and not self._typed & {"hydra.sweeper.n_trials", "hydra/sweeper/sampler"}:
            grid = None if seeds else optuna.samplers.GridSampler(space.grid(), seed=self._seed)
            search = self._build(space, int(space.size()), first, sampler=grid)
        else:
            # A default space that the user has added to is theirs.
            own = is_default and settings.default_params is None and not self._changes_default_search
            open_ended = own and settings.n_trials is None and not seeds
            search = self._build(space, n_trials, first, default_space=own, open_ended=open_ended)
        return replicated(search, seeds)

    def _across_families(self, given: Mapping[str, Any]) -> Search:
        """Each family is searched in its own default space."""
        chosen, spaces, shares = self._parse(given), {}, []
        for name in chosen[self._group].extremes():
            config = self._load(self._overrides({self._group: name}))
            default = self._default_search(config)
            parameters = unpinned(self._parse(default.params), self._pinned)
            spaces[name] = space = Space(parameters, self._app.app_config(config, partly=True), prefix=f"{name}/")
            first = families.first_trials(space, default)
            shares.append(families.share_of(space, default, first, {self._group: name}))
        space = Space(chosen, self.plan.cfg, families=spaces)
        first_trials = self._enqueued(chosen, space) if self._settings.enqueue else []
        n_trials = families.total_trials(shares, self._settings.n_trials)
        return self._build(space, n_trials, first_trials, shares=shares, default_space=not first_trials)

    def _build(
        self, space: Space, n_trials: int, first: Sequence[Mapping[str, Any]] = (), sampler: Any = None, **rest: Any
    ) -> Search:
        settings = self._settings
        sampler = sampler or _sampler(settings.sampler, self._seed)
        if isinstance(sampler, functools.partial):
            if space.families:
                raise InputError(f"A grid needs one space for every {self._group}. List the values to search as well.")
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
        for name in unpinned(parameters, self._pinned):
            if name.split(".")[0] in ("ddp", "mlflow", "hydra") or name in self._app.hooks.sweep_wide_keys:
                raise InputError(f"{name} holds for a whole sweep, so it cannot be searched. Use hydra/sweeper=basic.")
        return parameters

    def _default_search(self, config: DictConfig) -> DefaultSearch:
        if "hydra.sweeper.default_params" in self._typed and self._settings.default_params is None:
            return DefaultSearch({}, self._settings.default_n_trials, {})
        others = [line for line in self._fixed if not line.lstrip("+~").startswith(f"{self._group}.")]
        others = [line for line in others if not line.startswith(f"{self._group}=")]
        return families.default_search(config, lambda name: self._load([*others, f"{self._group}={name}"]))

    def _own(self, default: DefaultSearch) -> dict[str, Any]:
        return {key: value for key, value in default.configured.items() if key not in self._pinned}

    def _enqueued(self, declared: Mapping[str, Parameter], space: Space) -> list[dict[str, Any]]:
        trials = []
        for entry in (without_nulls(entries(node)) for node in self._settings.enqueue):
            family = space.families.get(entry.get(self._group))
            known = {**declared, **(family.parameters if family else {})}
            if all(key in known and known[key].holds(value) for key, value in entry.items()):
                names = {key: key for key in space.parameters}
                names |= {key: family.prefix + key for key in family.parameters} if family else {}
                trials.append({names[key]: value for key, value in entry.items() if key in names})
            elif "hydra.sweeper.enqueue" in self._typed:
                raise InputError(f"hydra.sweeper.enqueue holds {entry}, which lies outside the search space.")
        return trials

    def _family_config(self, chosen: Parameter) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for name in chosen.extremes():
            cfg = self._app.app_config(self._load(self._overrides({self._group: name})), partly=True)
            flat |= flatten(to_builtin(cfg[self._group]), f"{name}/{self._group}.")
        return flat

    def _load(self, overrides: Sequence[str], number: int = 0) -> DictConfig:
        config = self._app.load(number, overrides)
        self._app.hooks.adapt(config, config.hydra, self._defaults)
        return config

    def _overrides(self, values: Mapping[str, Any]) -> list[str]:
        lines = [f"{self._spelt.get(key, key)}={as_override_value(value)}" for key, value in values.items()]
        return [*self._fixed, *map(self._app.hooks.spell, lines)]

    def _compose(self, number: int, values: Mapping[str, Any]) -> Job:
        config = self._load(self._overrides(values), number)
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
