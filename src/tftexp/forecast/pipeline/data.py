"""A sweep's data: read and split once by the driver, and stored for the ranks."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.splits import Splits, split_panel
from tftexp.forecast.ingest.load import load_panel
from tftexp.forecast.pipeline.limits import check_covariates

if TYPE_CHECKING:
    from tftexp import Sweep

_MANY_STEPS = 5_000_000


@dataclass(frozen=True)
class PreparedData:
    folder: Path
    facts: dict[str, Any]
    """What a resume must find again."""
    dataset: dict[str, Any]
    """The table, as MLflow describes it."""
    reading: dict[str, Any]
    """The `data` settings with which the table was really read."""


def prepare_data(data: DataConfig, sweep: Sweep) -> PreparedData:
    sweep.status("reading the table")
    panel = load_panel(data)
    sweep.say(panel.describe())
    check_covariates(panel.schema)
    sweep.status("preparing the data", slow=len(panel.target) > _MANY_STEPS)
    splits = split_panel(panel, data)
    facts = {
        **panel.fingerprint(),
        "validation steps": int((splits.test_start - splits.train_end).sum()),
        "test steps": int((panel.lengths - splits.test_start).sum()),
    }
    # Named by its content, so that a resume with other data, which is refused later, overwrites nothing.
    digest = hashlib.sha256(json.dumps([facts, panel.schema.to_json(), *panel.newcomers]).encode()).hexdigest()
    folder = sweep.dir.absolute() / "data" / digest[:12]
    if not folder.exists():
        panel.save(folder)
    source = str(Path(data.path).expanduser().absolute() if data.path else data.name)
    profile = {"num_rows": panel.facts["rows"], "series": len(panel), "target": panel.schema.target}
    dataset = {"name": Path(source).name, "digest": digest[:8], "source": source, "profile": profile}
    facts |= {"data.recipe": panel.schema.recipe, "data.week_label": panel.schema.week_label}
    return PreparedData(folder, facts, dataset, _reading(panel, data))


def open_data(folder: Path, data: DataConfig) -> tuple[Panel, Splits]:
    """The arrays are mapped, so that the ranks share one copy."""
    panel = Panel.load(folder)
    return panel, split_panel(panel, data)


def _reading(panel: Panel, data: DataConfig) -> dict[str, Any]:
    schema, keys = panel.schema, {field.name for field in fields(DataConfig)}
    values = {"target": schema.target, "time": schema.time, "ids": schema.ids, "freq": schema.freq}
    values |= {key: value for key, value in schema.reading.items() if key in keys and value is not None}
    sizes = {"season": schema.season, "horizon": schema.horizon}
    return {**values, **sizes, "name": None} if data.path else sizes
