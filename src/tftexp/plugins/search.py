"""From the sweeper's config and the command line to a plan and a search."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from tftexp.errors import InputError
from tftexp.plugins.commands import as_override_value, single_run_command
from tftexp.plugins.hydra_app import HydraApp, explained
from tftexp.sweep.plan import Job, Plan, Search, check_seed
from tftexp.sweep.space import Parameter, Space, parse_parameter

_TRUSTED = ["optuna.samplers.*", "optuna.pruners.*", "optuna.storages.*", "hydra_plugins.hydra_optuna_sweeper.*"]
_AS_THEY_ARE = ("storage", "study_name", "timeout", "n_jobs", "retries", "keep_checkpoints")


def plan_search(app: HydraApp, arguments: Sequence[str]) -> tuple[Plan, Search]:
    settings = app.config.hydra.sweeper
    typed = {line.split("=")[0].lstrip("+") for line in app.config.hydra.overrides.hydra}
    overrides = OverridesParser.create().parse_overrides(list(arguments))
    fixed = [str(override.input_line) for override in overrides if not override.is_sweep_override()]
    swept = {o.get_key_element(): str(o.input_line).split("=", 1)[1] for o in overrides if o.is_sweep_override()}
    own = _entries(settings.params)
    declared = {**own, **swept} or ({} if settings.custom_search_space else _entries(settings.default_params))

    # Optuna knows `+lr` as `lr`. A value fixed on the command line takes its key out of the search.
    prefixed = {key.lstrip("+"): key for key in declared}
    everything = {name: parse_parameter(name, declared[key]) for name, key in prefixed.items()}
    pinned = {override.key_or_group for override in overrides if not override.is_sweep_override()}
    parameters = {name: parameter for name, parameter in everything.items() if name not in pinned}
    for name in parameters:
        if name.split(".")[0] in ("ddp", "mlflow", "hydra"):
            raise InputError(f"{name} holds for a whole sweep, so it cannot be searched. Use hydra/sweeper=basic.")

    def overrides_for(values: Mapping[str, Any]) -> list[str]:
        return [*fixed, *(f"{prefixed.get(name, name)}={as_override_value(value)}" for name, value in values.items())]

    def compose(number: int, values: Mapping[str, Any]) -> Job:
        return app.job(app.load(number, overrides_for(values)))

    def command(values: Mapping[str, Any]) -> str:
        return single_run_command(overrides_for(values))

    base = app.load(0, fixed)
    plan = app.plan(base, compose, command=command)
    with explained():
        space = Space(parameters, plan.cfg, _custom_space(settings.custom_search_space, base, parameters))
        # `-m a=1,2` reads as "these two", not as twenty draws from them.
        listed = (not parameters or (swept and not own)) and space.size() <= settings.n_trials
        as_grid = listed and not typed & {"hydra.sweeper.n_trials", "hydra/sweeper/sampler"}
        sampler = _sampler(settings.sampler, space, check_seed(base.hydra.launcher.seed or 0), bool(as_grid))
        is_grid = isinstance(sampler, optuna.samplers.GridSampler)
        directions = [settings.direction] if isinstance(settings.direction, str) else list(settings.direction)
        # The default pruner steps aside for several objectives; one that was asked for is refused.
        unpruned = len(directions) > 1 and not any("pruner" in key for key in typed)
        search = Search(
            space,
            n_trials=int(min(settings.n_trials, space.size())) if is_grid else settings.n_trials,
            directions=directions,
            sampler=sampler,
            pruner=None if unpruned else instantiate(settings.pruner, _execution_whitelist_=_TRUSTED),
            max_initial_failures=settings.max_initial_failures,
            max_failure_rate=settings.max_failure_rate,
            enqueue=[] if is_grid else _first_trials(settings, everything, parameters, typed),
            **{key: _built(settings[key]) for key in _AS_THEY_ARE},
        )
    return plan, search


def _entries(node: Any, prefix: str = "") -> dict[str, Any]:
    """By dotted key. `+hydra.sweeper.params.model.dropout=...` arrives nested."""
    tree = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node or {}
    if not isinstance(tree, dict):
        raise InputError(f"hydra.sweeper.params must map config keys to searches; it is {tree!r}.")
    entries: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and not {"space", "when"} & set(value):
            entries |= _entries(value, f"{prefix}{key!s}.")
        elif value is not None:
            entries[f"{prefix}{key!s}"] = value
    return entries


def _sampler(node: DictConfig, space: Space, seed: int, as_grid: bool) -> optuna.samplers.BaseSampler:
    if as_grid:
        return optuna.samplers.GridSampler(space.grid(), seed=seed)
    seeded: dict[str, Any] = {"seed": seed} if "seed" in node and node.seed is None else {}
    sampler = instantiate(node, _execution_whitelist_=_TRUSTED, _convert_="all", **seeded)
    return sampler(space.grid()) if isinstance(sampler, functools.partial) else sampler


def _custom_space(path: str | None, config: DictConfig, declared: Mapping[str, Parameter]) -> Any:
    if not path:
        return None
    extend = instantiate({"_target_": path, "_partial_": True})

    def draw(trial: optuna.Trial) -> dict[str, Any]:
        extend(config, trial)
        return {name: value for name, value in trial.params.items() if name not in declared}

    return draw


def _first_trials(
    settings: DictConfig, declared: Mapping[str, Parameter], searched: Mapping[str, Parameter], typed: set[str]
) -> list[dict[str, Any]]:
    """A first trial that belongs to a replaced space goes with it."""
    trials = []
    for entry in map(_entries, settings.enqueue):
        if all(name in declared and declared[name].holds(value) for name, value in entry.items()):
            trials.append({name: value for name, value in entry.items() if name in searched})
        elif "hydra.sweeper.enqueue" in typed:
            raise InputError(f"hydra.sweeper.enqueue holds {entry}, which lies outside the search space.")
    return [trial for trial in trials if trial]


def _built(value: Any) -> Any:
    return instantiate(value, _execution_whitelist_=_TRUSTED) if isinstance(value, DictConfig) else value
