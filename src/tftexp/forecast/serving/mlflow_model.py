"""best/ as an MLflow model: its files, its signature, and the loader that MLflow calls."""

import shutil
import sysconfig
import tempfile
from collections.abc import Mapping
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

import tftexp
from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.evaluate.forecast import Levels
from tftexp.forecast.evaluate.tables import unused_name
from tftexp.forecast.models.base import read_manifest
from tftexp.forecast.models.registry import user_code
from tftexp.forecast.serving.bundle import PARTS, Bundle
from tftexp.forecast.serving.forecaster import Forecaster
from tftexp.forecast.targets import find_package

LOADER, DATA = "tftexp.tft.serving", "best"
"""The module that loads a model, and its folder under data/. Stored models have these, so they cannot change."""
_UNSET: dict[str, Any] = {"origin": "", "by": [""], "over": 0}
"""MLflow's parameters cannot be None."""
REQUIREMENTS = (
    *("chardet", "clevercsv", "holidays", "numpy", "omegaconf", "pandas", "pyarrow", "python-calamine"),
    *("cattrs", "pyyaml", "scipy", "xopen"),
)
"""What every model imports; each family adds its own. tftexp travels with the model, so pip never looks for it."""


class _Served:
    def __init__(self, folder: str, device: str = "cpu") -> None:
        # Whoever loads an MLflow model already runs the code in it, a custom network's included.
        self.forecaster = Forecaster.load(folder, trust_code=True, device=device)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        origin, by, over = ((params or {}).get(name, unset) for name, unset in _UNSET.items())
        try:
            by = None if list(by) == _UNSET["by"] else list(by)
            return self.forecaster._reply(model_input, origin or None, by, over or None)
        except InputError as error:
            # The server passes this kind on as a 400 with its message, and hides any other in a stack trace.
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _load_pyfunc(data_path: str, model_config: Mapping[str, str] | None = None) -> _Served:
    """MLflow calls this by name, through `tftexp.tft.serving`."""
    return _Served(data_path, **(model_config or {}))


def signature(panel: Panel, bundle: Bundle) -> ModelSignature:
    schema = panel.schema
    keys = panel.keys(*[panel.offsets[:1]] * 2)
    kinds = {"i": "long", "f": "double", "b": "boolean", "M": "datetime"}
    outputs = [ColSpec(kinds.get(dtype.kind, "string"), str(name)) for name, dtype in keys.dtypes.items()]
    manifests = [read_manifest(member) for member in bundle.members]
    columns = list(Levels.including(manifests[0]["config"].get("quantiles", ())).columns)
    if all(manifest.get("mean") for manifest in manifests):
        columns.append("mean")
    outputs += [ColSpec("double", unused_name(name, keys)) for name in columns]
    outputs.append(ColSpec(kinds.get(keys[schema.time].dtype.kind, "string"), unused_name("origin", keys)))
    # Inputs are raw cells. With fixed types MLflow would refuse whole numbers for a target, or dates given as text.
    inputs = [ColSpec(AnyType(), name) for name in schema.source_columns]
    if inputs and (censored := schema.reading.get("censored")):  # MLflow drops a column that is not named here.
        inputs.append(ColSpec(AnyType(), censored, required=False))
    params = [
        ParamSpec("origin", "string", _UNSET["origin"]),
        ParamSpec("by", "string", _UNSET["by"], (-1,)),
        ParamSpec("over", "long", _UNSET["over"]),
    ]
    return ModelSignature(Schema([*inputs]) if inputs else None, Schema([*outputs]), ParamSchema(params))


def save_model(best: Path, model: Model, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as data:
        # The user's own files in the folder stay out of the store.
        shutil.copytree(
            best, Path(data, DATA), ignore=lambda at, names: set(names) - {*PARTS} if Path(at) == best else ()
        )
        code = Path(scratch) / "tftexp"
        shutil.copytree(Path(tftexp.__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
        requirements = set(REQUIREMENTS)
        for family, manifest in Bundle.read(best).families():
            requirements.update(family.requirements)
            for package in dict.fromkeys(target.partition(".")[0] for target in user_code(manifest)):
                requirements.update(_add_user_code(package, Path(scratch)))
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=LOADER,
            data_path=str(Path(data, DATA)),
            model_config={"device": "cpu"},
            code_paths=[str(path) for path in sorted(Path(scratch).iterdir())],
            mlflow_model=model,
            # A local label such as +cpu names a build that PyPI does not have.
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in sorted(requirements)],
            # Left unset, MLflow attaches the lock file of whatever uv project the sweep was started in.
            uv_project_path=scratch,
        )


def _add_user_code(package: str, code: Path) -> list[str]:
    """Copy a package's Python files into `code`. If pip installed it, return its distributions instead."""
    found = find_package(package)
    if found is None:
        raise InputError(f"the module {package!r}, which the model names, cannot be found")
    for source in map(Path, found.submodule_search_locations or [str(found.origin)]):
        if source.is_relative_to(sysconfig.get_path("purelib")):
            return list(packages_distributions().get(package, []))
        for file in source.rglob("*.py") if source.is_dir() else [source]:
            copy = code / file.relative_to(source.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    return []
