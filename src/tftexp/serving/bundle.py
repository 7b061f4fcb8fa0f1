"""The best/ folder: everything that a forecast needs, as JSON and safetensors. Reading it imports no torch.

forecaster.json     how tables are read, the calibration, and the trials that the members came from
members/0, 1, ...   the networks whose quantiles are averaged
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tftexp import __version__
from tftexp.data.schema import Schema
from tftexp.errors import InputError
from tftexp.evaluate.metrics import INTERVALS
from tftexp.files import atomic, read_json, write_json

VERSION = 1
MANIFEST = "forecaster.json"


@dataclass(frozen=True)
class Bundle:
    schema: Schema
    factors: tuple[float, ...]
    """The calibration: how far each of `INTERVALS` is stretched."""
    linear_median: bool
    """As in `Model.predict`."""
    trials: Sequence[int]
    members: Sequence[Path]
    """The folder of each trial's network."""

    def write(self, folder: Path) -> None:
        with atomic(folder) as scratch:
            for index, member in enumerate(self.members):
                shutil.copytree(member, scratch / "members" / str(index))
            content = {
                "tftexp": __version__,
                "trials": list(self.trials),
                "calibration": dict(zip(map(str, INTERVALS), self.factors, strict=True)),
                "linear_median": self.linear_median,
                "schema": self.schema.to_json(),
            }
            write_json(scratch / MANIFEST, content, version=VERSION)

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        if not (folder / MANIFEST).is_file():
            hint = folder / "best" if (folder / "best" / MANIFEST).is_file() else "the best/ folder of a sweep"
            raise InputError(f"{folder} is not a saved model: it has no {MANIFEST}. Give {hint}.")
        content = read_json(folder / MANIFEST, version=VERSION)
        try:
            factors = tuple(float(content["calibration"][str(interval)]) for interval in INTERVALS)
            members = [folder / "members" / str(index) for index in range(len(content["trials"]))]
            bundle = cls(
                Schema.from_json(content["schema"]), factors, content["linear_median"], content["trials"], members
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{folder / MANIFEST} is damaged ({error!r}). Restore it from a copy.") from error
        for member in members:
            if not member.is_dir():
                raise InputError(f"{member} is missing. Copy the whole of {folder}, with its subfolders.")
        return bundle
