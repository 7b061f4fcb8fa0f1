"""The best/ folder: an ensemble, and how its tables are read. Reading the manifest imports no torch.

forecaster.json     the table's schema, the weights, the calibration, and the trials that members came from
members/0, 1, ...   the models whose forecasts are averaged
median/             if there is one, the model that supplies the median
errors/             the errors on validation, for totals
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tftexp import __version__
from tftexp.errors import InputError
from tftexp.files import read_json, write_json
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.schema import Schema
from tftexp.forecast.ensemble import model as ensemble
from tftexp.forecast.ensemble.calibration import Calibration
from tftexp.forecast.features.preprocessor import read_baseline
from tftexp.forecast.models.base import LoadOptions, read_manifest
from tftexp.forecast.models.family import Family
from tftexp.forecast.models.linear import LinearModel
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.serving.ranges import covariate_ranges

VERSION = 2
"""Version 1 has only TFTs, one for each of `trials`. Its `linear_median` stands for the first one's linear forecast."""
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
    write_json(folder / MANIFEST, content, version=VERSION)


def bundle_parts(folder: Path) -> list[Path]:
    return [folder / name for name in PARTS if (folder / name).exists()]


def extent(panel: Panel) -> dict[str, int]:
    """Of a training table: the first point of the timeline after it, its series, and their steps."""
    return {"end": int((panel.starts + panel.lengths).max()), "series": len(panel), "steps": int(panel.lengths.sum())}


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
        content = read_json(folder / MANIFEST, version=VERSION)
        try:
            if "linear_median" in content:
                content |= {"members": len(content["trials"]), "median": False}
            Calibration.from_json(content["calibration"])
            bundle = cls(folder, Schema.from_json(content["schema"]), content)
            parts = [*bundle.members, *(folder / name for name in ("median", "errors") if content.get(name))]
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
        """Each member's family and manifest. The linear forecast has no family, and is left out."""
        manifests = map(read_manifest, self.members)
        return [(get_family(one["family"]), one) for one in manifests if one["family"] != "linear"]

    def load(self, options: LoadOptions) -> ensemble.Ensemble:
        model = ensemble.load(self.folder, self.manifest, options)
        if self.manifest.get("linear_median"):
            return replace(model, median=LinearModel(read_baseline(read_manifest(self.members[0])["encoding"])))
        return model
