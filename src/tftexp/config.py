"""How a config group's values become a checked dataclass."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tftexp.errors import InputError

Group = TypeVar("Group")


def read_group(schema: type[Group], name: str, values: Mapping[Any, Any] | None) -> Group:
    if not isinstance(values, Mapping | None):
        raise InputError(f"{name} must be a group of settings, but it is {values!r}.")
    refuse_unknown_keys(name, values or {}, [field.name for field in fields(cast(Any, schema))])
    try:
        return cast(Group, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), dict(values or {}))))
    except OmegaConfBaseException as error:
        raise InputError(f"{name}.{error.key}: {str(error).splitlines()[0]}") from error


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
