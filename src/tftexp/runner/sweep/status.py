"""A sweep's state as its folder shows it. Nothing is written, and no database server is asked."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tftexp import files
from tftexp.errors import InputError
from tftexp.ownership import OwnedFolder
from tftexp.runner.sweep.attempts import in_progress, plain_name
from tftexp.runner.sweep.marker import DRIVER_LOCK, read_marker
from tftexp.runner.sweep.results import SETTINGS_COLUMNS, SUMMARY_VERSION, TRIALS_COLUMNS
from tftexp.runner.sweep.snapshot import flatten, read_config
from tftexp.runner.sweep.tracking.metrics_file import read_reports

_ENDED = ("COMPLETE", "PRUNED", "FAIL")


@dataclass(frozen=True)
class TrialRow:
    number: int
    state: str
    """Optuna's name for an ended trial; or else RUNNING or INTERRUPTED."""
    value: float | None
    """For a trial that has not ended, its latest report."""
    last_step: int | None
    seconds: float | None
    params: dict[str, Any]


@dataclass(frozen=True)
class Status:
    dir: Path
    state: str
    """running, finished, interrupted or failed."""
    trials: list[TrialRow]
    n_trials: int | None = None
    """Version 0.1.0 did not record it."""
    best_value: float | None = None
    best_trial: int | None = None
    """None with replicates, where the best is a setting."""
    best_params: dict[str, Any] = field(default_factory=dict)
    settings: list[dict[str, str]] = field(default_factory=list)
    """The rows of settings.csv."""
    summary: dict[str, Any] = field(default_factory=dict)
    """summary.json, if the sweep has finished."""


def find_sweeps(folder: Path) -> list[Path]:
    """The folder itself, or the sweeps and runs below it, such as the jobs of Hydra's basic sweeper."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Give a sweep's folder, such as multirun/DATE/TIME.")
    if (folder / "sweep.json").exists():
        return [folder]
    if (folder.resolve().parent / "sweep.json").exists():
        raise InputError(f"{folder} is a part of a sweep. Give the sweep's folder, {folder.resolve().parent}.")
    below = sorted(path.parent for pattern in ("*/sweep.json", "*/*/sweep.json") for path in folder.glob(pattern))
    if not below and not (folder / "sweep.log").exists() and not _is_locked(folder):
        raise InputError(f"{folder} holds no sweep or run. Give the folder that a sweep names after `Files:`.")
    return below or [folder]


def read_status(folder: Path) -> Status:
    marker, rows = read_marker(folder), _read_csv(folder / "trials.csv")
    owned = OwnedFolder(folder)
    single = owned.holds("config.yaml") if owned.has_ledger else (folder / "config.yaml").exists()
    running = _is_locked(folder)
    if not marker:  # `tftexp.run`, which has no study, or a sweep that has not opened its study yet.
        finished = single and not (folder / "unfinished.json").exists()
        return Status(folder, "running" if running else "finished" if finished else "interrupted", [])

    names = [name for name in (rows[0] if rows else ()) if name not in TRIALS_COLUMNS and not name.startswith("value_")]
    ended = [_ended_trial(row, names) for row in rows if row["state"] in _ENDED]
    if single:
        folders = {len(ended): folder} if len(rows) > len(ended) or not rows else {}
    else:
        latest_last = [*folder.iterdir(), *in_progress(folder)]
        folders = {int(plain_name(path)): path for path in latest_last if plain_name(path).isdecimal()}
    for trial in ended:
        folders.pop(trial.number, None)
    # The jobs of the basic sweeper share the lock of the folder above them.
    running |= single and bool(folders) and folder.name.isdecimal() and _is_locked(folder.resolve().parent)
    others = [_open_trial(number, path, names, running) for number, path in folders.items()]
    trials = sorted([*ended, *others], key=lambda trial: trial.number)

    path, states = folder / "summary.json", [trial.state for trial in ended]
    summary = files.read_json(path, version=SUMMARY_VERSION) if path.exists() else {}
    # After a resume with more trials, the summary is that of the earlier ones.
    current = summary.get("trials") == {state.lower(): states.count(state) for state in _ENDED} and not others
    failed = bool(ended) and not others and "COMPLETE" not in states
    state = "running" if running else "finished" if current else "failed" if failed else "interrupted"
    settings = _read_csv(folder / "settings.csv")
    summary = summary if state == "finished" else {}
    best = _best(folder, marker, ended, settings, summary)
    return Status(folder, state, trials, marker.get("n_trials"), *best, settings, summary)


def _best(
    folder: Path, marker: dict[str, Any], ended: list[TrialRow], settings: list[dict[str, str]], summary: dict[str, Any]
) -> tuple[float | None, int | None, dict[str, Any]]:
    complete = [trial for trial in ended if trial.state == "COMPLETE"]
    if not complete:
        return None, None, {}
    if settings:
        params = {key: _number(text) for key, text in list(settings[0].items())[len(SETTINGS_COLUMNS) :] if text}
        return float(settings[0]["mean"]), None, params
    if "best_trial" in summary:
        return summary["best_value"], summary["best_trial"], summary["best_params"]
    if not (direction := marker.get("direction")):
        return None, None, {}
    sign = -1 if direction.startswith("maximize") else 1
    best = min(complete, key=lambda trial: sign * (trial.value or 0.0))
    return best.value, best.number, best.params


def _ended_trial(row: dict[str, str], names: list[str]) -> TrialRow:
    value, step, seconds = (_number(row[name]) if row[name] else None for name in TRIALS_COLUMNS[2:])
    params = {name: _number(row[name]) for name in names if row[name]}
    return TrialRow(int(row["number"]), row["state"], value, step, seconds, params)


def _open_trial(number: int, folder: Path, names: list[str], running: bool) -> TrialRow:
    config, reports = flatten(read_config(folder)), read_reports(folder)
    step, value = max(reports) if reports else (None, None)
    params = {name: config[name] for name in names if name in config}
    return TrialRow(number, "RUNNING" if running else "INTERRUPTED", value, step, None, params)


def _is_locked(folder: Path) -> bool:
    return files.is_locked(folder / DRIVER_LOCK)


def _read_csv(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _number(text: str) -> Any:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return text
