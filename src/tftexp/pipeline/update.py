"""Train a saved model on from a longer table, with no search. This part runs in the driver."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tftexp.api import run
from tftexp.config import read_group
from tftexp.data.panel import Panel
from tftexp.data.splits import Origins, origins_at, thinned
from tftexp.errors import InputError
from tftexp.files import write_json
from tftexp.ingest.formats.source import Source
from tftexp.ingest.load import load_like
from tftexp.models.trainer_config import TrainerConfig
from tftexp.serving.bundle import Bundle, extent
from tftexp.text import format_list, pluralize

VERSION = 1
"""Of update.json."""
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
    if not trust_code and any(family.user_modules(manifest) for family, manifest in bundle.families()):
        raise InputError(f"{model} has a custom network, which runs its own code. Add --trust-code if you trust it.")
    panel = load_like(bundle.schema, table, learn=True)
    periods, notices = _periods(panel, bundle)
    for notice in (*panel.notices, *notices):
        say(f"Note: {notice}")

    # The folder stays after a failure, whose message names the logs in it.
    scratch = Path(tempfile.mkdtemp(prefix="tftexp-update-"))
    panel.save(scratch / "panel")
    say(f"Training on, and comparing both models from {panel.schema.timeline.label(periods.cutoff)}.")
    job = partial(_job, model=model.absolute(), output=output.absolute(), panel_dir=scratch / "panel", periods=periods)
    options = {"dir": scratch / "run", "ddp": settings.get("ddp"), "seed": settings.get("seed", 0)}
    found = run(job, config={"trainer": settings.get("trainer") or {}}, mlflow=False, verbose=False, **options)
    shutil.rmtree(scratch)
    found = {
        "compared_from": panel.schema.timeline.label(periods.cutoff),
        **found,
        "notices": [*panel.notices, *notices],
    }
    write_json(output / "update.json", found, version=VERSION)
    return found


def _job(*arguments: Any, **options: Any) -> dict[str, Any] | None:
    """Only the ranks import torch."""
    from tftexp.pipeline.update_job import train_on

    return train_on(*arguments, **options)


def _check_output(output: Path, model: Path) -> None:
    if output.resolve().is_relative_to(model.resolve()):
        raise InputError(f"-o {output} would change the model in service. Give a new folder outside {model}.")
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise InputError(f"-o {output} exists, and an update overwrites nothing. Give a new folder.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror or error}. Choose another -o.") from error


def _periods(panel: Panel, bundle: Bundle) -> tuple[Periods, list[str]]:
    horizon, label, now = panel.schema.horizon, panel.schema.timeline.label, extent(panel)
    before, notices = bundle.manifest.get("training", {}), []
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
