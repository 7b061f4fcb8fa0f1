"""Default searches. An option of a config group, such as a model, is a family: it brings a search of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from omegaconf import DictConfig, OmegaConf

from tftexp.config import refuse_unknown_keys
from tftexp.errors import InputError
from tftexp.runner.sweep.grammar import Parameter, parse_parameter


@dataclass(frozen=True)
class DefaultSearch:
    """What runs where the user gives no space: a family's own search, or the one that a sweep has stored."""

    n_trials: int
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    """By config key."""
    first: Sequence[Mapping[str, Any]] = ()
    """The first trials. Unless they are stored, each is given as its changes to the configured values."""
    is_stored: bool = False


def entries(node: Any, prefix: str = "") -> dict[str, Any]:
    """By dotted key, without nulls. `+hydra.sweeper.params.model.dropout=...` arrives nested."""
    tree = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node or {}
    if not isinstance(tree, dict):
        raise InputError(f"A search's params must map config keys to searches; found {tree!r}.")
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_nested = isinstance(value, dict) and not {"space", "when"} & set(value)
        flat |= entries(value, f"{prefix}{key!s}.") if is_nested else {f"{prefix}{key!s}": value}
    return flat


def parse_all(declared: Mapping[str, Any]) -> dict[str, Parameter]:
    """Optuna knows `+lr` as `lr`. A key that is set to null is not searched."""
    searched = {key.lstrip("+"): spec for key, spec in declared.items() if spec is not None}
    return {key: parse_parameter(key, spec) for key, spec in searched.items()}


def family_search(
    config: DictConfig, key: str, usual_trials: int, load_option: Callable[[str], DictConfig]
) -> tuple[DefaultSearch, list[str]]:
    """The search under `key`, and its keys as they are written, perhaps with a `+`."""
    node = OmegaConf.select(config, key)
    if isinstance(node, str):  # The name of the option whose search it shares.
        node = OmegaConf.select(load_option(node), key)
    if not isinstance(node, DictConfig | None):
        raise InputError(f"{key}={node} is not possible. Use {{n_trials: 8, params: {{KEY: SEARCH}}}}.")
    node = node or {}
    refuse_unknown_keys(key, node, ["n_trials", "params", "enqueue"])
    n_trials, declared = node.get("n_trials", usual_trials), entries(node.get("params"))
    if type(n_trials) is not int or n_trials < 1:
        raise InputError(f"{key}.n_trials={n_trials} is not possible. Use a whole number of 1 or more.")
    first = [{}, *map(entries, node.get("enqueue") or ())]
    return DefaultSearch(n_trials, parse_all(declared), first), list(declared)


def stored_searches(record: Mapping[str, Any], group: str, usual_trials: int) -> dict[str | None, DefaultSearch]:
    """The search of each family that has a share of the sweep, and under None the rest."""
    schedule = record["schedule"]
    parameters = {name: Parameter.from_plain(plain) for name, plain in record["space"].items()}
    searches: dict[str | None, DefaultSearch] = {}
    for share in schedule["shares"]:
        if (family := share["fixed"].get(group)) is not None:
            names = [name for name, p in parameters.items() if "/" in name and p.when.get(group) == [family]]
            own = {name: parameters.pop(name) for name in names}
            searches[family] = DefaultSearch(share["n_trials"], _as_declared(own), share["first"], is_stored=True)
    rest = DefaultSearch(schedule["n_trials"] or usual_trials, _as_declared(parameters), schedule["enqueue"], True)
    return {**searches, None: rest}


def _as_declared(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    return {p.key: replace(p, when=p.conditions_besides(name)) for name, p in parameters.items()}
