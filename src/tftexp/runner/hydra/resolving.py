"""Resolve a job's config in the driver, so that all ranks get the same values and the record has them."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import MISSING, DictConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException

from tftexp.config import resolve
from tftexp.redaction import remember_secrets
from tftexp.runner.sweep.snapshot import flatten, to_plain


def resolved(config: DictConfig, *, partly: bool = False) -> DictConfig:
    """The app's part of a config. With `partly`, an interpolation that cannot be resolved yet stays as it is.

    It may refer to a value that the search gives, or to a resolver or a value that only the app's function provides.
    """
    cfg = copy.deepcopy(config)
    with flag_override(cfg, ["readonly", "struct"], False), _active(config):
        del cfg["hydra"]
        raw = OmegaConf.to_container(cfg)
        remember_secrets(raw)
        late = list(_unresolvable(cfg, raw)) if partly else []
        for node, key, _ in late:
            node[key] = MISSING
        resolve(cfg)
        for node, key, text in late:
            node[key] = text
    return cfg


def references(config: DictConfig) -> dict[str, str]:
    """By key, the interpolations that only refer to other keys of the app."""
    app = {name: node for name, node in to_plain(config).items() if name != "hydra"}
    texts = {key: text for key, text in flatten(app).items() if isinstance(text, str) and "${" in text}
    return {
        key: text
        for key, text in texts.items()
        if not any(":" in part.partition("}")[0] or part.startswith("hydra") for part in text.split("${")[1:])
    }


def _unresolvable(node: Any, raw: Any) -> Iterator[tuple[Any, Any, str]]:
    for key, value in raw.items() if isinstance(raw, dict) else enumerate(raw):
        if isinstance(value, dict | list) and OmegaConf.is_config(node[key]):
            yield from _unresolvable(node[key], value)
        elif isinstance(value, str) and OmegaConf.is_interpolation(node, key):
            try:
                node[key]
            except OmegaConfBaseException:
                yield node, key, value


@contextmanager
def _active(config: DictConfig) -> Iterator[None]:
    earlier = HydraConfig.instance().cfg
    with flag_override(config.hydra, "readonly", True):  # Hydra would leave it so.
        HydraConfig.instance().set_config(config)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = earlier
