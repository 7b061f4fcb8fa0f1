"""The files that a sweep leaves for people and programs."""

import csv
import io
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
import yaml

from tftexp import files
from tftexp.errors import InputError
from tftexp.sweep.snapshot import plain
from tftexp.task import TrialRecord
from tftexp.text import as_text

SUMMARY_VERSION = 1


def write_trials(folder: Path, trials: Sequence[TrialRecord], objectives: int, searched: Sequence[str]) -> Path:
    """`value` is the first objective. Further ones come last, so that the leading columns never move."""
    # A fixed order: a storage returns a trial's parameters in an order of its own.
    names = [*searched, *sorted({name for trial in trials for name in trial.params} - set(searched))]
    text = io.StringIO()
    writer = csv.writer(text)
    further = [f"value_{index}" for index in range(1, objectives)]
    writer.writerow(["number", "state", "value", "last_step", "seconds", *map(as_text, names), *further])
    for trial in trials:
        first, *rest = trial.values or [None] * objectives
        params = [as_text(plain(trial.params.get(name))) for name in names]
        writer.writerow(
            [trial.number, trial.state, first, max(trial.curve, default=None), trial.seconds, *params, *rest]
        )
    files.write_text(folder / "trials.csv", text.getvalue())
    return folder / "trials.csv"


def write_optimization_results(folder: Path, study: optuna.Study) -> Path:
    """In hydra-optuna-sweeper's format."""
    results: dict[str, Any] = {"name": "optuna"}
    if len(study.directions) == 1:
        results |= {"best_params": study.best_params, "best_value": study.best_value}
    else:
        results["solutions"] = [{"params": trial.params, "values": trial.values} for trial in study.best_trials]
    files.write_text(folder / "optimization_results.yaml", yaml.safe_dump(plain(results), sort_keys=False))
    return folder / "optimization_results.yaml"


def write_summary(folder: Path, trials: Sequence[TrialRecord], best: TrialRecord, extra: Mapping[str, Any]) -> Path:
    states = [trial.state for trial in trials]
    summary = {
        "best_trial": best.number,
        "best_value": best.values[0],
        "best_params": plain(best.params),
        "best_checkpoint": best.attrs.get("checkpoint"),
        "trials": {state.lower(): states.count(state) for state in ("COMPLETE", "PRUNED", "FAIL")},
        "world_size": best.attrs.get("world_size"),
    }
    if taken := sorted(extra.keys() & {*summary, "format_version"}):
        raise InputError(f"The task's finish returned {taken}, which summary.json has already. Rename it, and resume.")
    files.write_json(folder / "summary.json", summary | dict(extra), version=SUMMARY_VERSION)
    return folder / "summary.json"


def remove_checkpoints(trials: Sequence[TrialRecord], *, spared: set[int]) -> None:
    """Of finished trials, and only once there is one to keep."""
    # By folder, since a single run's failed go shares its folder with the next.
    kept = {trial.dir for trial in trials if trial.number in spared}
    for trial in trials if kept else ():
        if trial.state in ("COMPLETE", "PRUNED", "FAIL") and "dir" in trial.attrs and trial.dir not in kept:
            shutil.rmtree(trial.dir / "checkpoints", ignore_errors=True)
