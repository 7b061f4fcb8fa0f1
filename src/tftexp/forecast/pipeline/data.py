"""A sweep's data: read and split once by the driver, and stored for the ranks and for every resume."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tftexp.errors import InputError
from tftexp.files import Format, atomic
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.splits import Splits, split_panel
from tftexp.forecast.ingest.load import load_again, load_panel
from tftexp.forecast.pipeline.limits import check_covariates
from tftexp.migrations import data as migrations

if TYPE_CHECKING:
    from tftexp import Sweep

_MANY_STEPS = 5_000_000
_SPLITS, _SETTINGS, _SETTINGS_FORMAT = "splits.npz", "settings.json", Format("The data settings")
_FREE_SETTINGS = ("name", "path", "dataset", "future", "batch_size", "bounds", "max_covariates")
"""These say where the table is, or change neither the panel nor its splits."""


@dataclass(frozen=True)
class PreparedData:
    folder: Path
    facts: dict[str, Any]
    """What a resume must find again."""
    dataset: dict[str, Any]
    """The table, as MLflow describes it."""
    reading: dict[str, Any]
    """The `data` settings with which the table was really read."""


class _Stored(NamedTuple):
    folder: Path
    panel: Panel
    splits: Splits


def prepare_data(data: DataConfig, sweep: Sweep, own_dataset: dict[str, Any] | None = None) -> PreparedData:
    """A resume keeps the panel and the splits that its trials had, whatever today's defaults are."""
    sweep.status("reading the table")
    stored = _find_stored(sweep.dir.absolute(), sweep.fingerprint, data)
    panel, splits = (stored and _still_current(stored, data)) or _read(data)
    sweep.say(panel.describe())
    if not stored:
        check_covariates(panel.schema, data.max_covariates)
    sweep.status("preparing the data", slow=len(panel.target) > _MANY_STEPS)
    facts = _facts(panel, splits)
    if own_dataset:
        panel = replace(panel, facts=panel.facts | {"dataset": own_dataset})
        facts |= {f"data.dataset's {key}": value for key, value in own_dataset["arguments"].items()}
    if stored and not _agree(facts, sweep.fingerprint):
        stored = None
    if stored and stored.panel.newcomers == panel.newcomers:
        folder = stored.folder
    else:
        # Named by its content, so that a resume with other data, which is refused later, overwrites nothing.
        digest = hashlib.sha256(json.dumps([facts, panel.schema.to_json(), *panel.newcomers]).encode()).hexdigest()
        folder = sweep.dir.absolute() / "data" / digest[:12]
        if not folder.exists():
            store_data(folder, panel, stored.splits if stored else splits, data)
    source = str(Path(data.path).expanduser().absolute() if data.path else data.name)
    return PreparedData(folder, facts, describe_table(panel, source, folder.name), _reading(panel, data))


def describe_table(panel: Panel, source: str, digest: str) -> dict[str, Any]:
    """As `Task.describe_dataset`."""
    profile = {"num_rows": panel.facts["rows"], "series": len(panel), "target": panel.schema.target}
    return {"name": Path(source).name, "digest": digest[:8], "source": source, "profile": profile}


def store_data(folder: Path, panel: Panel, splits: Splits, data: DataConfig) -> None:
    with atomic(folder) as scratch:
        panel.save(scratch)
        _store_splits(scratch, splits.to_arrays(), _settings(data))


def open_data(folder: Path) -> tuple[Panel, Splits]:
    """The arrays are mapped, so that the ranks share one copy."""
    return Panel.load(folder), _load_splits(folder)


def _load_splits(folder: Path) -> Splits:
    with np.load(folder / _SPLITS) as arrays:
        return Splits.from_arrays(arrays)


def _read(data: DataConfig) -> tuple[Panel, Splits]:
    panel = load_panel(data)
    return panel, split_panel(panel, data)


def _find_stored(sweep: Path, begun: Mapping[str, Any], data: DataConfig) -> _Stored | None:
    """The one with the facts that the study has. Any other is from a command that was refused."""
    for folder in sorted(file.parent for file in sweep.glob("data/[!.]*/panel.json")) if begun else ():
        panel = Panel.load(folder)
        if _agree(panel.fingerprint(), begun):
            if not (folder / _SPLITS).exists():
                _add_splits(folder, panel, migrations.data_settings(sweep) or asdict(data))
            splits = _load_splits(folder)
            if _agree(_split_facts(panel, splits), begun):
                return _Stored(folder, panel, splits)
    return None


def _still_current(stored: _Stored, data: DataConfig) -> tuple[Panel, Splits] | None:
    """What is stored, unless a setting or the table has changed. The plan may have other new series."""
    folder, panel, splits = stored
    given = _SETTINGS_FORMAT.read(folder / _SETTINGS)
    pinned = _reading(panel, data)
    for key, value in _settings(data).items():
        if value != given.get(key, getattr(DataConfig, key)) and (key not in pinned or value != pinned[key]):
            return None
    try:
        again = load_again(panel.schema, data)
    except InputError:
        return None
    if again.fingerprint() != panel.fingerprint():
        return None
    return replace(panel, newcomers=again.newcomers, facts=panel.facts | {"source": again.facts["source"]}), splits


def _add_splits(folder: Path, panel: Panel, settings: dict[str, Any]) -> None:
    timeline, start = panel.schema.timeline, settings.get("test_start")
    arrays = {name: getattr(panel, name) for name in ("starts", "lengths", "offsets")}
    arrays["scored"] = ~np.isnan(panel.actual(np.arange(len(panel.target))))
    cutoff = None if start is None else timeline.point(start, "data.test_start")
    splits = migrations.split_arrays(folder, arrays, settings, timeline.days, cutoff)
    given = DataConfig(**{field.name: settings[field.name] for field in fields(DataConfig) if field.name in settings})
    _store_splits(folder, splits, _settings(given))


def _store_splits(folder: Path, arrays: Mapping[str, Any], settings: dict[str, Any]) -> None:
    _SETTINGS_FORMAT.write(folder / _SETTINGS, settings)
    with atomic(folder / _SPLITS) as scratch, scratch.open("wb") as stream:
        np.savez(stream, **arrays)


def _settings(data: DataConfig) -> dict[str, Any]:
    values = json.loads(json.dumps(asdict(data), default=str))
    return {key: value for key, value in values.items() if key not in _FREE_SETTINGS}


def _facts(panel: Panel, splits: Splits) -> dict[str, Any]:
    return {**panel.fingerprint(), **_split_facts(panel, splits), "data.week_label": panel.schema.week_label}


def _split_facts(panel: Panel, splits: Splits) -> dict[str, int]:
    return {
        "validation steps": int((splits.test_start - splits.train_end).sum()),
        "test steps": int((panel.lengths - splits.test_start).sum()),
        "validation windows": len(splits.validation.series),
        "test windows": len(splits.test.series),
    }


def _agree(facts: Mapping[str, Any], begun: Mapping[str, Any]) -> bool:
    return all(begun.get(key, value) == value for key, value in facts.items())


def _reading(panel: Panel, data: DataConfig) -> dict[str, Any]:
    schema, keys = panel.schema, {field.name for field in fields(DataConfig)}
    values = {"target": schema.target, "time": schema.time, "ids": schema.ids, "freq": schema.freq}
    values |= {key: value for key, value in schema.reading.items() if key in keys and value is not None}
    return {**values, "season": schema.season, "horizon": schema.horizon, "name": None if data.path else data.name}
