"""Train a saved model on from a longer table, with no search. This part runs in the driver."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tftexp import run
from tftexp.config import read_group
from tftexp.errors import InputError
from tftexp.files import lock_file, make_folder, to_json
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.splits import Origins, origins_at, thinned
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.models.registry import needing_trust
from tftexp.forecast.models.trainer_config import TrainerConfig
from tftexp.forecast.serving.bundle import MANIFEST, PARTS, Bundle, SavedModel, bundle_parts, extent
from tftexp.forecast.serving.ranges import check_units
from tftexp.ownership import OwnedFolder
from tftexp.text import format_list, pluralize, printable

VERSION = 1
"""Of update.json."""
RECORD, _WORK, _LOCK = "update.json", ".update", ".update.lock"
_WINDOWS = 24
"""The comparison holds back horizons until it has about this many windows, but never over half of the new steps."""


@dataclass(frozen=True)
class Periods:
    """How an update uses the new steps."""

    cutoff: int
    """The first point of the timeline that is held back, until the two models have been compared."""
    compared: Origins
    earlier: Origins
    """New windows before the cutoff. The errors that the model in service made on them count in the calibration."""


@dataclass(frozen=True)
class Update:
    model: SavedModel
    output: Path
    settings: Mapping[str, Any]
    """`trainer`, `ddp` and `seed`."""
    panel: Panel
    periods: Periods
    notices: list[str]

    @classmethod
    def checked(
        cls, model: SavedModel, table: Path, output: Path, settings: Mapping[str, Any], trust_code: bool
    ) -> Update:
        """It writes nothing."""
        bundle = Bundle.read(model.folder)
        _check_output(output, model.folder)
        read_group(TrainerConfig, "trainer", settings.get("trainer"))
        if not trust_code and (code := needing_trust([manifest for _, manifest in bundle.families()])):
            names = printable(", ".join(code))
            raise InputError(f"{model.name} would import and run {names}. Add --trust-code if you trust it.")
        panel = load_like(bundle.schema, table, learn=True)
        periods, notices = _periods(panel, bundle)
        check_units(panel, bundle.manifest["ranges"])
        return cls(model, output, settings, panel, periods, [*panel.notices, *notices])

    @contextmanager
    def recording(self) -> Iterator[dict[str, Any]]:
        """Take the output for this update alone, and yield what becomes update.json if the block succeeds.

        Until that file is there, the same command clears the folder and starts again.
        """
        output, work = self.output, self.output / _WORK
        make_folder(output, "Choose another -o.")
        OwnedFolder(output).claim([_WORK])
        with lock_file(output / _LOCK, f"an update into {output}"):
            _check_output(output, self.model.folder)
            for name in (MANIFEST, *PARTS, _WORK):
                OwnedFolder(output).remove(name)
            record = {"updated_from": self.model.name, "notices": self.notices}
            try:
                yield record
            finally:  # The logs stay after a failure, whose message names them. The copy of the table does not.
                shutil.rmtree(work / "data", ignore_errors=True)
            shutil.rmtree(work)
            OwnedFolder(output).write_text(RECORD, to_json(record, version=VERSION))

    def train(self, say: Callable[[str], None]) -> dict[str, Any]:
        """Write the model, within `recording`, and return how it compared."""
        work, settings = self.output.absolute() / _WORK, self.settings
        for notice in self.notices:
            say(f"Note: {notice}")
        self.panel.save(panel_dir := work / "data" / "panel")
        cutoff, updated = self.panel.schema.timeline.label(self.periods.cutoff), work / "data" / "updated"
        say(f"Training on, and comparing both models from {cutoff}.")
        job = partial(
            _job, model=self.model.folder.absolute(), output=updated, panel_dir=panel_dir, periods=self.periods
        )
        options = {"dir": work / "run", "ddp": settings.get("ddp"), "seed": settings.get("seed", 0), "verbose": False}
        comparison = run(job, config={"trainer": settings.get("trainer") or {}}, mlflow=False, **options)

        owned = OwnedFolder(self.output)
        for part in sorted(bundle_parts(updated), key=Path.is_file):  # The manifest makes it a model.
            with owned.replacing(part.name) as scratch:
                part.replace(scratch)
        return {"compared_from": cutoff, **comparison}


def _job(*arguments: Any, **options: Any) -> dict[str, Any] | None:
    """Only the ranks import torch."""
    from tftexp.forecast.pipeline.update_job import train_on

    return train_on(*arguments, **options)


def _check_output(output: Path, model: Path) -> None:
    if output.resolve().is_relative_to(model.resolve()):
        raise InputError(f"-o {output} would change the model in service. Give a new folder outside {model}.")
    owned = OwnedFolder(output)
    is_unfinished = owned.is_claimed(_WORK) and not (output / RECORD).exists()
    if output.exists() and not (output.is_dir() and (is_unfinished or not any(output.iterdir()))):
        raise InputError(f"-o {output} exists, and an update overwrites nothing. Give a new folder.")
    owned.check(PARTS)


def _periods(panel: Panel, bundle: Bundle) -> tuple[Periods, list[str]]:
    horizon, label, now = panel.schema.horizon, panel.schema.timeline.label, extent(panel)
    before, notices = bundle.manifest["training"], []
    if "end" not in before:
        notices.append(
            "This model does not record where its training ended, so the last two horizons are taken as new. If it "
            "has trained on them, the comparison flatters it."
        )
    first = before.get("end", now["end"] - 2 * horizon)
    if first >= now["end"]:
        raise InputError(
            f"The table's last target is at {label(now['end'] - 1)}, and the model has trained up to "
            f"{label(first - 1)}. Give a table with newer rows."
        )
    if panel.starts.min() > first - horizon and "end" in before:
        raise InputError(
            f"The table begins at {label(int(panel.starts.min()))}, so it lacks the history that the model has "
            f"trained on, up to {label(first - 1)}. Give the earlier rows together with the new ones."
        )
    if 2 * now["steps"] < before.get("steps", 0):
        notices.append(
            f"The table has {pluralize(now['steps'], 'step')}, where the model trained on {before['steps']:,}. The "
            "update may forget what only the others showed."
        )
    half = math.ceil((now["end"] - first) / 2)
    held = min(half // horizon, max(1, _WINDOWS // len(panel))) * horizon or half
    cutoff = now["end"] - held
    compared = thinned(origins_at(panel, np.arange(cutoff, now["end"], horizon), 1))
    if not len(compared.series) or cutoff - panel.starts.min() < max(horizon, 2):
        raise InputError(f"Too few steps lie before {label(cutoff)} to train on. Give the table's whole history.")
    earlier = np.arange(cutoff - horizon, first - 1, -horizon)[: max(2, _WINDOWS // len(panel))][::-1]
    grown = {name: texts[len(bundle.schema.categories[name]) :] for name, texts in panel.schema.categories.items()}
    notices += [f"New in {name!r}, and learnt: {format_list(texts)}." for name, texts in grown.items() if texts]
    return Periods(cutoff, compared, thinned(origins_at(panel, earlier, horizon))), notices
