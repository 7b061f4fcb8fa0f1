"""What sweeps of earlier versions implied but could not record. conf/history.yaml holds it."""

import functools
from importlib import resources
from typing import Any, NamedTuple

import yaml


class History(NamedTuple):
    added_keys: dict[str, Any]
    """Config keys that some stored sweeps lack, each with the value that gives those sweeps' behaviour."""
    added_facts: dict[str, Any]
    """Likewise, the facts that `Task.prepare` returns."""
    unrecorded_defaults: dict[str, Any]
    """The built-in configs of the sweeps that did not record their own, by Hydra's path."""


@functools.cache
def read_history() -> History:
    return History(**yaml.safe_load((resources.files("tftexp.conf") / "history.yaml").read_text("utf-8")))
