"""Find a model family by name, without importing torch.

The family NAME is the module NAME beside this one, whose `FAMILY` describes it, and the file conf/model/NAME.yaml.
The short names of pytorch-forecasting's classes share one module.
"""

from __future__ import annotations

import functools
import re
from importlib import import_module, resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp.errors import InputError
from tftexp.forecast.models.base import ForecastModel, LoadOptions, read_manifest
from tftexp.forecast.targets import targets
from tftexp.text import printable

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tftexp.forecast.models.config import ModelConfig
    from tftexp.forecast.models.family import Family


_ONLY_FOR_TRAINING = ("optimizer", "scheduler", "loss")
_LIBRARY = re.compile(
    r"pytorch_forecasting(\.data|\.metrics|\.models)?\.[A-Z]\w*|sklearn\.preprocessing\.[A-Z]\w*Scaler|"
    r"torch\.(log1p|clone)"
)
"""Names that need no trust. A longer path could reach any module that these packages import."""


@functools.cache
def family_names() -> list[str]:
    files = (resources.files("tftexp.conf") / "model").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def get_family(name: str) -> Family:
    # This does not go through `family_names`, because an MLflow model carries the code but not conf/.
    short_names: dict[str, Family] = import_module("tftexp.forecast.models.pytorch_forecasting").SHORT_NAMES
    if name in short_names:
        return short_names[name]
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
    manifest = read_manifest(Path(folder))
    try:
        if not options.trust_code and (code := user_code(manifest)):
            raise InputError(
                f"{folder} would import and run {printable(', '.join(code))}. If you trust this model, pass "
                "--trust-code, or trust_code=True in Python."
            )
        return get_family(manifest["family"]).load(Path(folder), manifest, options)
    except (InputError, ImportError):
        raise
    # Each library has its own error for a damaged file.
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{folder} is not a whole tftexp model ({cause}). Restore it from a copy.") from error


def user_code(manifest: Mapping[str, Any]) -> list[str]:
    """The user's own classes that a saved model needs in order to forecast."""
    config = {key: value for key, value in manifest["config"].items() if key not in _ONLY_FOR_TRAINING}
    return needing_trust([config, manifest.get("encoding")])


def needing_trust(node: Any) -> list[str]:
    return [name for name in dict.fromkeys(targets(node)) if not _LIBRARY.fullmatch(name)]
