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
from tftexp.forecast.ingest.formats.source import Source
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.models.registry import needing_trust
from tftexp.forecast.models.trainer_config import TrainerConfig
from tftexp.forecast.serving.bundle import MANIFEST, PARTS, Bundle, bundle_parts, extent
from tftexp.ownership import OwnedFolder
from tftexp.text import format_list, pluralize, printable

VERSION = 1
"""Of update.json."""
RECORD, _WORK, _LOCK = "update.json", ".update", ".update.lock"
_WINDOWS, _LEAST_HORIZONS = 24, 1
"""The comparison holds back horizons until it has about this many windows, but never over half of the new steps."""


@dataclass(frozen=True)
class Periods:
    """How an update uses the new steps."""

    cutoff: int
    """The first point of the timeline that is held back, until the two models have been compared."""
    compared: Origins
    earlier: Origins
    """New windows before the cutoff. The errors that the model in service made on them count in the calibration."""


def update(
    model: Path, table: Source, output: Path, settings: Mapping[str, Any], trust_code: bool, say: Callable[[str], None]
) -> dict[str, Any]:
    """Write the model to `output`, and return update.json's content. `settings` has `trainer`, `ddp` and `seed`."""
    bundle = Bundle.read(model)
    _check_output(output, model)
    read_group(TrainerConfig, "trainer", settings.get("trainer"))
    if not trust_code and (code := needing_trust([manifest for _, manifest in bundle.families()])):
        raise InputError(
            f"{model} would import and run {printable(', '.join(code))}. Add --trust-code if you trust it."
        )
    panel = load_like(bundle.schema, table, learn=True)
    periods, notices = _periods(panel, bundle)
    with _work_folder(output, model) as work:
        for notice in (*panel.notices, *notices):
            say(f"Note: {notice}")
        panel.save(work / "data" / "panel")
        cutoff = panel.schema.timeline.label(periods.cutoff)
        say(f"Training on, and comparing both models from {cutoff}.")
        places = {"model": model.absolute(), "output": work / "data" / "updated", "panel_dir": work / "data" / "panel"}
        options = {"dir": work / "run", "ddp": settings.get("ddp"), "seed": settings.get("seed", 0), "verbose": False}
        job, config = partial(_job, **places, periods=periods), {"trainer": settings.get("trainer") or {}}
        record = {"compared_from": cutoff, **run(job, config=config, mlflow=False, **options)}
        record["notices"] = [*panel.notices, *notices]

        owned = OwnedFolder(output)
        for part in sorted(bundle_parts(places["output"]), key=Path.is_file):  # The manifest makes it a model.
            with owned.replacing(part.name) as scratch:
                part.replace(scratch)
        shutil.rmtree(work)
        owned.write_text(RECORD, to_json(record, version=VERSION))
    return record


@contextmanager
def _work_folder(output: Path, model: Path) -> Iterator[Path]:
    """Take `output` for this update alone, and clear what a killed one left there."""
    make_folder(output, "Choose another -o.")
    OwnedFolder(output).claim([_WORK])
    with lock_file(output / _LOCK, f"an update into {output}"):
        _check_output(output, model)
        owned, work = OwnedFolder(output), output.absolute() / _WORK
        for name in (MANIFEST, *PARTS, _WORK):
            owned.remove(name)
        try:
            yield work
        finally:  # The logs stay after a failure, whose message names them. The copy of the table does not.
            shutil.rmtree(work / "data", ignore_errors=True)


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
    held = min(half // horizon, max(_LEAST_HORIZONS, _WINDOWS // len(panel))) * horizon or half
    cutoff = now["end"] - held
    compared = thinned(origins_at(panel, np.arange(cutoff, now["end"], horizon), 1))
    if not len(compared.series) or cutoff - panel.starts.min() < max(horizon, 2):
        raise InputError(f"Too few steps lie before {label(cutoff)} to train on. Give the table's whole history.")
    earlier = np.arange(cutoff - horizon, first - 1, -horizon)[: max(2, _WINDOWS // len(panel))][::-1]
    grown = {name: texts[len(bundle.schema.categories[name]) :] for name, texts in panel.schema.categories.items()}
    notices += [f"New in {name!r}, and learnt: {format_list(texts)}." for name, texts in grown.items() if texts]
    return Periods(cutoff, compared, thinned(origins_at(panel, earlier, horizon))), notices
