"""A stage of the forecaster: an option of a config group, saved as its settings plus what it has learnt."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import cattrs

from tftexp.config import read_group
from tftexp.errors import InputError
from tftexp.forecast.targets import check_target
from tftexp.redaction import redact_data

T = TypeVar("T")
CUSTOM = "custom"
STATE = {"omegaconf_ignore": True}
"""The metadata of a field that is saved with its stage, but is no config key."""
_CODEC = cattrs.Converter(forbid_extra_keys=True, detailed_validation=False)


def to_data(value: object) -> Any:
    """A dataclass as JSON values."""
    return _CODEC.unstructure(value)


def from_data(kind: type[T], data: Any) -> T:
    return _CODEC.structure(data, kind)


@dataclass
class Stage:
    group: ClassVar[str]
    name: ClassVar[str] = CUSTOM
    """The option that chooses it. A class that keeps this default is the user's, and is named by its `_target_`."""
    built_in: ClassVar[dict[tuple[str, str], type[Stage]]] = {}

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("tftexp."):
            cls.name = CUSTOM
        elif cls.name != CUSTOM:
            cls.built_in[cls.group, cls.name] = cls

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        """From its config group."""
        kind, settings = cls._class_of(values)
        if redact_data(settings) != settings:
            raise InputError(
                f"A saved model keeps every key of the {cls.group} group, so none may hold a secret or come from the "
                "environment. Let your class read os.environ instead."
            )
        return read_group(kind, cls.group, settings)

    def to_json(self) -> dict[str, Any]:
        own = {"_target_": f"{type(self).__module__}.{type(self).__qualname__}"} if self.name == CUSTOM else {}
        return {"name": self.name, **own, **to_data(self)}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return from_data(*cls._class_of(content))

    @classmethod
    def _class_of(cls, values: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The class that the values name, and the other values."""
        settings, group = dict(values), cls.group
        name, target = settings.pop("name", CUSTOM), settings.pop("_target_", None)
        if target is None and (group, name) in cls.built_in:
            return cls.built_in[group, name], settings
        if target is None:
            raise InputError(
                f"{group}={name} needs your class: give {group}=custom {group}._target_=module.Class, a subclass of "
                f"tftexp.{cls.__name__}."
            )
        check_target(f"{group}._target_", values)
        try:
            kind = pkgutil.resolve_name(target)
        except (AttributeError, ImportError, ValueError) as error:
            raise InputError(f"{group}._target_={target} cannot be imported: {error}") from error
        if not (isinstance(kind, type) and issubclass(kind, cls)):
            raise InputError(f"{group}._target_={target} must be a subclass of tftexp.{cls.__name__}.")
        return kind, settings
