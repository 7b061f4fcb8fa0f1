"""How a config group's values become a checked dataclass."""

import copy
import difflib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, asdict, fields, is_dataclass, make_dataclass
from typing import Any, TypeVar, get_type_hints

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tftexp.errors import InputError
from tftexp.redaction import remember_secrets
from tftexp.text import without_interpolation

Group = TypeVar("Group")
_STAND_IN = "\0{"
_field_types = functools.cache(get_type_hints)


def read_group(schema: type[Group], name: str, values: Mapping[Any, Any] | None) -> Group:
    if not isinstance(values, Mapping | None):
        raise InputError(f"{name} must be a group of settings, but it is {values!r}.")
    refuse_unknown_keys(name, values or {}, setting_names(schema))
    try:
        given = dict(values or {})
        if OmegaConf.is_config(values):  # Reading it has resolved its text once already.
            given = {key: without_interpolation(one) if isinstance(one, str) else one for key, one in given.items()}
        return schema(**_converted(schema, given))
    except OmegaConfBaseException as error:
        raise InputError(f"{name}.{error.full_key or error.key}: {str(error).splitlines()[0]}") from error


def _converted(schema: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that differ from their defaults, as their fields' types. OmegaConf is slow, so it sees no others."""
    names, types = setting_names(schema), _field_types(schema)
    changed = [field for field in fields(schema) if field.name in names and not _keeps_default(field, given)]
    part = make_dataclass(schema.__name__, [(field.name, types[field.name], copy.copy(field)) for field in changed])
    values = {field.name: given[field.name] for field in changed if field.name in given}
    return vars(OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(part), values)))


def _keeps_default(field: Field[Any], given: Mapping[str, Any]) -> bool:
    default: Any = field.default if field.default_factory is MISSING else field.default_factory()
    plain = asdict(default) if is_dataclass(type(default)) else default
    # Unlike the values, their texts tell 1 from 1.0 and from True.
    return default not in (MISSING, "???") and repr(given.get(field.name, plain)) == repr(plain)


def setting_names(schema: Any) -> list[str]:
    return [field.name for field in fields(schema) if not field.metadata.get("omegaconf_ignore")]


def resolve(cfg: DictConfig) -> None:
    """`OmegaConf.resolve`, which alone would turn an escaped `${` into an interpolation for the next reader."""
    raw = OmegaConf.to_container(cfg)
    remember_secrets(raw)
    for node, key in _leaves_with(cfg, raw, "\\${"):
        node[key] = str(node[key]).replace("${", _STAND_IN)
    try:
        OmegaConf.resolve(cfg)
    finally:
        for node, key in _leaves_with(cfg, OmegaConf.to_container(cfg), _STAND_IN):
            node[key] = without_interpolation(node[key].replace(_STAND_IN, "${"))


def _leaves_with(node: Any, raw: Any, text: str) -> Iterator[tuple[Any, Any]]:
    """`raw` is the node as plain data, which is much quicker to search."""
    for key, value in raw.items() if isinstance(raw, dict) else enumerate(raw):
        if isinstance(value, str) and text in value:
            yield node, key
        elif isinstance(value, dict | list) and OmegaConf.is_config(node[key]):
            yield from _leaves_with(node[key], value, text)


def refuse_unknown_keys(name: str, keys: Iterable[Any], known: Sequence[str], *, only_near: bool = False) -> None:
    """`only_near` is for a group to which users may add keys of their own: it refuses only what looks like a slip."""
    for key in keys:
        if key in known:
            continue
        if near := nearest(str(key), known, cutoff=0.8 if only_near else 0.6):
            raise InputError(f"There is no setting {name}.{key}. Did you mean {name}.{near}?")
        if not only_near:
            raise InputError(f"There is no setting {name}.{key}. The {name} group has {', '.join(known)}.")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(known), n=1, cutoff=cutoff)), None)


def require(name: str, group: object, key: str, holds: bool, allowed: str) -> None:
    if not holds:
        raise InputError(f"{name}.{key}={getattr(group, key)} is not possible. Use {allowed}.")
