"""Find a model family by name, without importing torch.

The family NAME is the module NAME beside this one, whose `FAMILY` describes it, and the file conf/model/NAME.yaml.
"""

from __future__ import annotations

import functools
from importlib import import_module, resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp.errors import InputError
from tftexp.forecast.models.base import ForecastModel, LoadOptions, read_manifest

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tftexp.forecast.models.config import ModelConfig
    from tftexp.forecast.models.family import Family

_NOT_SEARCHED = ("ensemble", "linear", "naive")
"""Models that can be saved but not chosen with `model=`. Their modules have a `load` function in place of a family."""


@functools.cache
def family_names() -> list[str]:
    files = (resources.files("tftexp.conf") / "model").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def get_family(name: str) -> Family:
    # This does not go through `family_names`, because an MLflow model carries the code but not conf/.
    module = f"tftexp.forecast.models.{name}"
    try:
        family: Family = import_module(module).FAMILY
    except (AttributeError, ModuleNotFoundError) as error:
        if isinstance(error, ModuleNotFoundError) and not module.startswith(str(error.name)):
            raise
        raise InputError(f"There is no model family {name!r}. Check the name, or upgrade tftexp.") from error
    return family


def read_model_config(values: Mapping[str, Any]) -> ModelConfig:
    """The `model` config group, checked against its family's schema."""
    return get_family(values.get("family", "tft")).read_config(values)


def load_model(folder: Path, options: LoadOptions = LoadOptions()) -> ForecastModel:  # noqa: B008
    """Load any model that `ForecastModel.save` wrote."""
    folder = Path(folder)
    manifest = read_manifest(folder)
    name = manifest["family"]
    loader = import_module(f"tftexp.forecast.models.{name}") if name in _NOT_SEARCHED else get_family(name)
    try:
        model: ForecastModel = loader.load(folder, manifest, options)
    except (InputError, ImportError):
        raise
    # Each library has its own error for a damaged file.
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{folder} is not a whole tftexp model ({cause}). Restore it from a copy.") from error
    return model
