"""Objects that a config names by `_target_`. They are checked in the driver, and built in the ranks."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tftexp.errors import InputError


def is_target(node: Any) -> bool:
    return isinstance(node, Mapping) and "_target_" in node


def targets(node: Any) -> Iterator[str]:
    """Each `_target_` in a node, nested ones included."""
    if is_target(node):
        yield str(node["_target_"])
    if isinstance(node, Mapping | list):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from targets(child)


def packages(node: Any) -> list[str]:
    return [target.partition(".")[0] for target in targets(node)]


def find_package(name: str) -> ModuleSpec | None:
    """Where a top-level package or module is, without importing it. As in a script, the working folder counts."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return find_spec(name) if name.isidentifier() else None


def check_target(key: str, node: Any) -> None:
    for name in packages(node):
        if find_package(name) is None:
            raise InputError(
                f"{key} names the module {name!r}, which cannot be found. Write _target_ as module.Class, with the "
                "module installed, in the working folder or on PYTHONPATH."
            )


def instantiate(key: str, node: Any) -> Any:
    """Build what a node describes. The user wrote it, so Hydra may call into the packages that it names."""
    from hydra.errors import HydraException

    from tftexp.hydra_versions import instantiate as hydra_instantiate

    check_target(key, node)
    # Hydra also checks where an object is defined, and Lightning's classes are spread over these packages.
    allowed = [
        f"{name}.*" for name in (*packages(node), "torch", "lightning", "lightning_fabric", "lightning_utilities")
    ]
    try:
        return hydra_instantiate(node, allowed, _convert_="all")
    except HydraException as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"{key} cannot be built: {cause}") from error


def built(key: str, value: Any) -> Any:
    """A setting's value, with the object in place of each `_target_`."""
    if isinstance(value, list):
        return [built(key, item) for item in value]
    return instantiate(key, value) if is_target(value) else value


def factory(key: str, node: Mapping[str, Any]) -> Any:
    """A `functools.partial` of the node's target, to which tftexp adds the remaining arguments."""
    return instantiate(key, {**node, "_partial_": True})
