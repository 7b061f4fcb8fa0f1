"""Default searches. An option of a config group, such as a model, is a family: it brings a search of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from omegaconf import DictConfig, OmegaConf

from tftexp.config import refuse_unknown_keys
from tftexp.errors import InputError
from tftexp.runner.sweep.grammar import Parameter, parse_parameter
from tftexp.runner.sweep.schedule import Share
from tftexp.runner.sweep.space import Space


@dataclass(frozen=True)
class DefaultSearch:
    params: dict[str, Any]
    """By config key as it is written, perhaps with a `+`."""
    n_trials: int
    enqueue: Sequence[Mapping[str, Any]] = ()
    """The trials after the first one, each as its changes to the configured values."""


def entries(node: Any, prefix: str = "") -> dict[str, Any]:
    """By dotted key, nulls included. `+hydra.sweeper.params.model.dropout=...` arrives nested."""
    tree = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node or {}
    if not isinstance(tree, dict):
        raise InputError(f"A search's params must map config keys to searches; found {tree!r}.")
    found: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and not {"space", "when"} & set(value):
            found |= entries(value, f"{prefix}{key!s}.")
        else:
            found[f"{prefix}{key!s}"] = value
    return found


def without_nulls(found: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in found.items() if value is not None}


def parse_all(declared: Mapping[str, Any]) -> dict[str, Parameter]:
    """Optuna knows `+lr` as `lr`."""
    return {key.lstrip("+"): parse_parameter(key.lstrip("+"), spec) for key, spec in declared.items()}


def default_search(config: DictConfig, load_option: Callable[[str], DictConfig]) -> DefaultSearch:
    """The search of the family that `config` has chosen."""
    settings = config.hydra.sweeper
    key = settings.default_search
    node = OmegaConf.select(config, key) if key else None
    if isinstance(node, str):  # The name of the option whose search it shares.
        node = OmegaConf.select(load_option(node), key)
    if not isinstance(node, DictConfig | None):
        raise InputError(f"{key}={node} is not possible. Use {{n_trials: 8, params: {{KEY: SEARCH}}}}.")
    node = node or {}
    refuse_unknown_keys(key, node, ["n_trials", "params", "enqueue"])
    n_trials = node.get("n_trials", settings.default_n_trials)
    if type(n_trials) is not int or n_trials < 1:
        raise InputError(f"{key}.n_trials={n_trials} is not possible. Use a whole number of 1 or more.")
    return DefaultSearch(
        without_nulls(entries(node.get("params"))), n_trials, [entries(one) for one in node.get("enqueue") or ()]
    )


def share_of(space: Space, n_trials: int, firsts: Sequence[Mapping[str, Any]]) -> Share:
    """A space that fits into its trials runs each setting once."""
    if space.size() > n_trials:
        return Share(n_trials, firsts)
    first = firsts[0] if firsts else {}
    cells = sorted(space.cells(), key=lambda cell: any(first.get(name, v) != v for name, v in cell.items()))
    return Share(len(cells), cells, exhaustive=True)


def of_family(share: Share, group: str, option: str) -> Share:
    first = [{f"{option}/{name}": value for name, value in params.items()} for params in share.first]
    return replace(share, first=first, fixed={group: option})


def total_trials(shares: Sequence[Share], asked: int | None) -> int:
    planned = sum(share.n_trials for share in shares)
    if asked is None:
        return planned
    return min(asked, planned) if all(share.exhaustive for share in shares) else asked
