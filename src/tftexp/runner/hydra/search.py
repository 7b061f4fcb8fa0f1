"""From the sweeper's config, the command line and the stored sweep to a search."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import optuna
from omegaconf import DictConfig, OmegaConf

from tftexp.config import refuse_unknown_keys
from tftexp.errors import InputError
from tftexp.hydra_versions import instantiate
from tftexp.runner.hydra.config import SweeperConfig
from tftexp.runner.hydra.families import DefaultSearch, entries, family_search, parse_all, stored_searches
from tftexp.runner.hydra.groups import key_of
from tftexp.runner.hydra.hydra_app import HydraApp, explained, launch_seed
from tftexp.runner.hydra.trials import TrialConfigs
from tftexp.runner.sweep.grammar import Parameter
from tftexp.runner.sweep.plan import SEED, Plan, Search, Share
from tftexp.runner.sweep.record import stored_record
from tftexp.runner.sweep.replicates import listed_seeds, replicated
from tftexp.runner.sweep.snapshot import to_builtin
from tftexp.runner.sweep.space import Space, of_option
from tftexp.runner.sweep.warm_start import starting_from

_TRUSTED = ["optuna.samplers.*", "optuna.pruners.*", "optuna.storages.*", "hydra_plugins.hydra_optuna_sweeper.*"]
_AS_THEY_ARE = (
    *("study_name", "timeout", "n_jobs", "join", "lease"),
    *("retries", "keep_checkpoints", "max_initial_failures", "max_failure_rate"),
)
_STORED = ("sampler", "pruner", "direction")
_TRIALS_WITHOUT_A_DEFAULT_SEARCH = 20
_ABSENT: Any = object()


def plan_search(app: HydraApp, arguments: Sequence[str]) -> tuple[Plan, Search]:
    with explained():
        planner = _Planner(app, arguments)
        search = planner.search()
        return planner.configs.plan({"sweeper": to_builtin(planner.stored_settings)}), search


class _Planner:
    def __init__(self, app: HydraApp, arguments: Sequence[str]) -> None:
        settings = app.config.hydra.sweeper
        refuse_unknown_keys("hydra.sweeper", settings, [field.name for field in fields(SweeperConfig)], only_near=True)
        is_new_folder = "${now:" in str(OmegaConf.to_container(app.config.hydra.sweep))
        if settings.join and is_new_folder and not (settings.storage and settings.study_name):
            raise InputError("To join, each command needs the same sweep. Add hydra.sweep.dir=FOLDER.")
        storage = settings.storage
        self._storage = instantiate(storage, _TRUSTED) if OmegaConf.is_dict(storage) else storage
        self._record = stored_record(app.dir, self._storage, settings.study_name)
        self.configs = TrialConfigs(app, arguments, self._record)
        self._app, self._base, self._origin = app, self.configs.base, self.configs.origin
        self._settings = self._base.hydra.sweeper
        self._typed = set(map(key_of, app.config.hydra.overrides.hydra))
        self._search_key = self._settings.default_search or app.hooks.default_search(self._base)
        self._family = (self._search_key or "").partition(".")[0]
        self._usual_trials = self._settings.default_n_trials if self._search_key else _TRIALS_WITHOUT_A_DEFAULT_SEARCH
        self._swept = self._parse(self.configs.swept)
        self._stored = self._stored_searches()
        self._asked = self._settings.n_trials if self._is_users("n_trials") or not self._stored else None
        self._unpruned = list(self._record.get("schedule", {}).get("unpruned", ()))
        self.stored_settings = {name: self._setting(name) for name in _STORED}

    def search(self) -> Search:
        given = self._swept if self._stored else self._parse(entries(self._settings.params)) | self._swept
        rest = self._stored.get(None)
        has_own_spaces = set(given) == {self._family} and not (rest and self._family in rest.parameters)
        is_open = self._family not in self.configs.pinned and not self._settings.custom_search_space
        across = is_open and (has_own_spaces or len(self._stored) > 1)
        search = self._across_families(given) if across else self._in_one_space(given)
        search = replicated(search, listed_seeds(search.space, self._record))
        if self._family in search.space.parameters:
            search = replace(search, family_key=self._family)
        return starting_from(search, self._settings.start_from)

    def _in_one_space(self, given: Mapping[str, Parameter]) -> Search:
        function, default = self._settings.custom_search_space, self._default_search(self._base)
        if len(self._stored) == 1:
            default = self._stored[None]
        is_default = default.is_stored or not (given or function)
        declared = {**default.parameters, **given} if is_default else given
        space = self._space(declared, self._base, function)
        usual = default.n_trials if is_default else self._usual_trials
        n_trials = usual if self._asked is None else self._asked
        if self._settings.enqueue is not None and (self._is_users("enqueue") or not default.is_stored):
            first = self._enqueued(declared, space)
        elif is_default:
            first = self._first_trials(space, default, {})
        else:  # The default search's first trial goes with it, unless the user's space holds that too.
            configured = self._configured(default.parameters.keys() - self.configs.pinned, {})
            first = [configured] if configured and len(space.by_name(configured)) == len(configured) else []

        # `-m a=1,2` reads as "these two", not as twenty draws from them.
        size = space.size(SEED if listed_seeds(space, self._record) else None)
        only_typed = not space.parameters or declared.keys() <= self._swept.keys()
        is_short = size <= max(n_trials, self._usual_trials if default.is_stored else 0)
        was_listed = default.is_stored and self._record["schedule"]["listed"]
        is_listed = (only_typed and is_short) or (was_listed and size < math.inf)
        if is_listed and not self._typed & {"hydra.sweeper.n_trials", "hydra/sweeper/sampler"}:
            return self._build(space, int(space.size()), first, shares=[Share(int(size))], listed=True)
        if was_listed and self._asked is None:
            n_trials = max(n_trials, self._usual_trials)
        if is_default and self._family and size <= default.n_trials:
            return self._build(space, int(min(n_trials, space.size())), first, shares=[Share(int(size))])
        return self._build(space, n_trials, first)

    def _across_families(self, given: Mapping[str, Parameter]) -> Search:
        """Each family is searched in its own default space. On a resume, what is typed changes those spaces."""
        rest = self._stored[None] if len(self._stored) > 1 else DefaultSearch(0)
        shared = {**rest.parameters, **given}
        names = shared[self._family].extremes()
        self.configs.groups.split({self._family: shared[self._family]})
        parameters, shares, edited = dict[str, Parameter](), [], set[str]()
        for name in names:
            config = self.configs.load({self._family: name})
            default = self._default_search(config)
            edits = {key: parameter for key, parameter in given.items() if key in default.parameters}
            edited |= edits.keys()
            own = self._space({**default.parameters, **edits}, config)
            parameters |= of_option(own.parameters, self._family, name)
            first = self._first_trials(own, default, {self._family: name})
            shares.append(Share(int(min(default.n_trials, own.size())), first, {self._family: name}))
        common = self._space({key: shared[key] for key in shared if key not in edited}, self._base)
        space = Space(common.parameters | parameters, self._base)
        given_first = self._enqueued(shared, space) if self._settings.enqueue else rest.first
        is_as_stored = [None, *names] == [None, *filter(None, self._stored)] and self._record["schedule"]["n_trials"]
        planned = rest.n_trials if is_as_stored else sum(share.n_trials for share in shares)
        n_trials = int(min(planned if self._asked is None else self._asked, space.size()))
        return self._build(space, n_trials, given_first, shares=shares)

    def _build(self, space: Space, n_trials: int, first: Sequence[Mapping[str, Any]], **rest: Any) -> Search:
        sampler_node, pruner_node, direction = (self.stored_settings[name] for name in _STORED)
        seeded = {"seed": launch_seed(self._base)} if sampler_node.get("seed", 0) is None else {}
        sampler = instantiate(sampler_node, _TRUSTED, _convert_="all", **seeded)
        if isinstance(sampler, functools.partial):
            sampler = sampler(space.grid())
        if isinstance(sampler, optuna.samplers.GridSampler):
            rest = {"listed": n_trials >= space.size()}
            n_trials, first = int(min(n_trials, space.size())), ()
        directions = [direction] if isinstance(direction, str) else list(direction)
        # The default pruner steps aside for several objectives; one that was asked for is refused.
        unpruned = len(directions) > 1 and not any("pruner" in key for key in self._typed)
        if type(most := pruner_node.get("max_resource")) is int and most < 1:  # Lightning's -1 is "no limit".
            pruner_node = pruner_node | {"max_resource": "auto"}
        return Search(
            space,
            n_trials=n_trials,
            directions=directions,
            sampler=sampler,
            pruner=None if unpruned else instantiate(pruner_node, _TRUSTED),
            storage=self._storage,
            enqueue=first,
            unpruned=self._unpruned,
            **{key: self._settings[key] for key in _AS_THEY_ARE},
            **rest,
        )

    def _space(self, declared: Mapping[str, Parameter], config: DictConfig, function: str | None = None) -> Space:
        """A key is not searched if the command line fixes it, or if a file lists it for another option."""
        groups = self.configs.groups
        parameters = {key: parameter for key, parameter in declared.items() if key not in self.configs.pinned}
        choices = {group: name for group, name in config.hydra.runtime.choices.items() if group not in parameters}
        for key in parameters.keys() - self._swept.keys():
            if _select(config, key) is _ABSENT and groups.is_for_other_options(key, choices):
                del parameters[key]
        cfg = self._app.app_config(config, partly=True)
        return Space(groups.split(parameters), cfg, _custom_space(function, config, parameters))

    def _first_trials(self, space: Space, default: DefaultSearch, family: Mapping[str, str]) -> list[dict[str, Any]]:
        """The sampler draws a value that the space does not hold."""
        trials = []
        for changes in default.first:
            options = {key: one for key, one in space.by_name(changes).items() if key in self.configs.groups.searched}
            configured = {} if default.is_stored else self._configured(space.keys, {**family, **options})
            trials.append(space.by_key(space.by_name({**configured, **changes})))
        self._unpruned += [] if default.is_stored else [{**trial, **family} for trial in trials if trial]
        return [trial for place, trial in enumerate(trials) if trial and trial not in trials[:place]]

    def _configured(self, keys: Iterable[str], options: Mapping[str, str]) -> dict[str, Any]:
        """The values that these keys have without a search."""
        config = self.configs.load(options) if options else self._base
        values = {key: config.hydra.runtime.choices.get(key) or _select(config, key) for key in keys}
        return {key: value for key, value in values.items() if value is not _ABSENT}

    def _enqueued(self, declared: Mapping[str, Parameter], space: Space) -> list[dict[str, Any]]:
        trials = []
        for node in self._settings.enqueue:
            entry = {key: value for key, value in entries(node).items() if value is not None}
            values = space.by_key(space.by_name(entry))
            if all(key in declared and declared[key].holds(entry[key]) for key in entry.keys() - values.keys()):
                trials.append(values)
            elif "hydra.sweeper.enqueue" in self._typed:
                raise InputError(f"hydra.sweeper.enqueue holds {entry}, which lies outside the search space.")
        return list(filter(None, trials))

    def _default_search(self, config: DictConfig) -> DefaultSearch:
        """That of the family that the config has chosen."""
        if not self._search_key:
            return DefaultSearch(self._usual_trials)
        family = config.hydra.runtime.choices.get(self._family)
        if family and family in self._stored and not self._origin.is_users(config, self._search_key):
            return self._stored[family]
        load_option = functools.partial(self.configs.load_option, self._family)
        search, written = family_search(config, self._search_key, self._usual_trials, load_option)
        self.configs.note_spelling(written, search.parameters)
        if self._origin.is_users(config, self._search_key):
            return search
        # What the user sets in a group is meant for the option that it has.
        theirs = {
            key for key in search.parameters if self.configs.groups.options(key) and self._origin.is_users(config, key)
        }
        return replace(search, parameters={key: value for key, value in search.parameters.items() if key not in theirs})

    def _stored_searches(self) -> dict[str | None, DefaultSearch]:
        """Empty for a new sweep, and where the user gives the space in another way than by typing ranges."""
        if not self._origin.stored or self._is_users("params") or self._settings.custom_search_space:
            return {}
        stored = stored_searches(self._record, self._family, self._settings.n_trials or self._usual_trials)
        is_replaced = self._search_key and self._origin.is_users(self._base, self._search_key)
        return {} if is_replaced and len(stored) == 1 and not self._swept else stored

    def _setting(self, name: str) -> Any:
        stored = self._origin.stored.get("sweeper", {}).get(name)
        is_trusted = not isinstance(stored, dict) or stored["_target_"].startswith(tuple(one[:-1] for one in _TRUSTED))
        if stored and is_trusted and not self._is_users(name):
            return stored
        value = self._settings[name]
        return OmegaConf.to_container(value, resolve=True, enum_to_str=True) if OmegaConf.is_config(value) else value

    def _is_users(self, name: str) -> bool:
        return not self._origin.stored or self._origin.is_users(self._base, f"hydra.sweeper.{name}")

    def _parse(self, declared: Mapping[str, Any]) -> dict[str, Parameter]:
        parameters = parse_all(declared)
        self.configs.note_spelling(declared, parameters)
        return parameters


def _select(config: DictConfig, key: str) -> Any:
    return OmegaConf.select(config, key, default=_ABSENT, throw_on_resolution_failure=False)


def _custom_space(path: str | None, config: DictConfig, declared: Mapping[str, Parameter]) -> Any:
    if not path:
        return None
    extend = instantiate({"_target_": path, "_partial_": True}, [path])

    def draw(trial: optuna.Trial) -> dict[str, Any]:
        extend(config, trial)
        return {name: value for name, value in trial.params.items() if name not in declared}

    return draw
