"""The best/ folder: an ensemble, and how its tables are read. Reading the manifest imports no torch.

forecaster.json     the table's schema, the weights, the calibration, and the trials that members came from
members/0, 1, ...   the models whose forecasts are averaged
median/             if there is one, the model whose base supplies the median
errors/             the errors on validation, for totals
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tftexp import __version__
from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.ensemble import model as ensemble
from tftexp.forecast.ensemble.calibration import Calibration
from tftexp.forecast.models.base import LoadOptions, read_manifest
from tftexp.forecast.models.family import Family
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.serving.ranges import covariate_ranges
from tftexp.migrations.models import FORECASTER

MANIFEST = "forecaster.json"
PARTS = ("errors", MANIFEST, "median", "members")
"""Anything else in a model's folder is the user's."""


def write_bundle(
    folder: Path, panel: Panel, model: ensemble.Ensemble, trials: Sequence[int], training: Mapping[str, Any]
) -> None:
    """Fill a new folder. `training` is what an update must know of how the members were trained."""
    content = {
        "tftexp": __version__,
        "trials": list(trials),
        **model.save_parts(folder),
        "training": dict(training),
        "ranges": covariate_ranges(panel),
        "schema": panel.schema.to_json(),
    }
    FORECASTER.write(folder / MANIFEST, content)


def bundle_parts(folder: Path) -> list[Path]:
    return [folder / name for name in PARTS if (folder / name).exists()]


def extent(panel: Panel) -> dict[str, int]:
    """Of a training table: the first point of the timeline after it, its series, and their steps."""
    return {"end": int((panel.starts + panel.lengths).max()), "series": len(panel), "steps": int(panel.lengths.sum())}


@dataclass(frozen=True)
class SavedModel:
    """Where a command's model is, and where it came from."""

    folder: Path
    name: str
    """Its path, or its URI with a version in place of any alias."""
    model_id: str | None = None
    """Its id in MLflow, if it was fetched from there."""


@dataclass(frozen=True)
class Bundle:
    """A best/ folder whose models have not been loaded yet."""

    folder: Path
    schema: Schema
    manifest: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        if not (folder / MANIFEST).is_file():
            hint = folder / "best" if (folder / "best" / MANIFEST).is_file() else "the best/ folder of a sweep"
            raise InputError(f"{folder} is not a saved model: it has no {MANIFEST}. Give {hint}.")
        content = FORECASTER.read(folder / MANIFEST)
        try:
            Calibration.from_json(content["calibration"])
            bundle = cls(folder, Schema.from_json(content["schema"]), content)
            parts = [
                *bundle.members,
                *(folder / name for name in (content["median"], content["errors"] and "errors") if name),
            ]
        except (KeyError, TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{folder / MANIFEST} is damaged ({error!r}). Restore it from a copy.") from error
        for part in parts:
            if not part.is_dir():
                raise InputError(f"{part} is missing. Copy the whole of {folder}, with its subfolders.")
        return bundle

    @property
    def members(self) -> list[Path]:
        return ensemble.member_folders(self.folder, self.manifest)

    def families(self) -> list[tuple[Family, dict[str, Any]]]:
        """The family and the manifest of each model in it."""
        median = [self.folder / self.manifest["median"]] if self.manifest["median"] else []
        return [(get_family(one["family"]), one) for one in map(read_manifest, [*self.members, *median])]

    def load(self, options: LoadOptions) -> ensemble.Ensemble:
        return ensemble.load(self.folder, self.manifest, options)
