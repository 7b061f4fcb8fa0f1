"""All that differs between Hydra 1.3 and 1.4. Only 1.4 has entry points, and lists of what a config may call."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from typing import Any

from omegaconf import OmegaConf

# Hydra is imported late, since a rank calls into this module while Hydra's own import is under way.
IS_1_3 = version("hydra-core").startswith("1.3.")


def plugin_target(module: str, name: str) -> str:
    """Hydra 1.3 builds only plugins that are defined under `hydra_plugins`."""
    return f"hydra_plugins.tftexp_plugins.{name}" if IS_1_3 else f"{module}.{name}"


def instantiate(node: Any, allowed: Sequence[str], **options: Any) -> Any:
    """`allowed` has patterns of the targets that may be called."""
    from hydra.utils import instantiate as build

    options |= {} if IS_1_3 else {"_execution_whitelist_": list(allowed)}
    return build(node, **options)


def main_options(allowed: Sequence[str]) -> dict[str, Any]:
    """For `hydra.main`."""
    return version_base() | allowing(allowed)


def version_base() -> dict[str, Any]:
    """For tftexp's own config. Without it, Hydra 1.3 behaves as 1.1 did, and changes the working folder."""
    # Hydra 1.3 also warns that conf/ has a sampler of the same name as the one that every app gets.
    warnings.filterwarnings("ignore", r"\s*'hydra/sweeper/sampler/tpe' is validated against")
    return {"version_base": "1.3"} if IS_1_3 else {}


def allowed_by(context: Any) -> Any:
    """What the app with this `HydraContext` may call."""
    return None if IS_1_3 else context.execution_whitelist


def allowing(allowed: Any) -> dict[str, Any]:
    """For `configure_log` and `HydraContext`."""
    return {} if IS_1_3 else {"execution_whitelist": allowed}


def only_allowing(allowed: Any) -> AbstractContextManager[Any]:
    import hydra.utils

    return nullcontext() if IS_1_3 else hydra.utils.execution_whitelist(allowed, reset=True)


def register_resolver(name: str, resolver: Callable[..., Any]) -> None:
    """In OmegaConf 2.3, `register_resolver` is an old form that does not pass `_root_`."""
    (OmegaConf.register_new_resolver if IS_1_3 else OmegaConf.register_resolver)(name, resolver)


def is_plain_range(sweep: Any) -> bool:
    """Whether a `RangeSweep` is neither shuffled nor converted."""
    return not (sweep.shuffle or getattr(sweep, "transformers", ()))
