"""How a config group's values become a checked dataclass."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tftexp.errors import InputError

Group = TypeVar("Group")


def read_group(schema: type[Group], name: str, values: Mapping[Any, Any] | None) -> Group:
    known = [field.name for field in fields(cast(Any, schema))]
    if unknown := [key for key in values or {} if key not in known]:
        raise InputError(f"There is no setting {name}.{unknown[0]}. The {name} group has {', '.join(known)}.")
    try:
        return cast(Group, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), dict(values or {}))))
    except OmegaConfBaseException as error:
        raise InputError(f"{name}.{error.key}: {str(error).splitlines()[0]}") from error


def require(name: str, group: object, key: str, holds: bool, allowed: str) -> None:
    if not holds:
        raise InputError(f"{name}.{key}={getattr(group, key)} is not possible. Use {allowed}.")
