"""The files that a sweep leaves for people and programs."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import yaml

from tftexp import files
from tftexp.errors import InputError
from tftexp.ownership import OwnedFolder
from tftexp.redaction import redact_data
from tftexp.runner.sweep.snapshot import to_builtin
from tftexp.runner.task import TrialRecord
from tftexp.text import as_text

if TYPE_CHECKING:
    from tftexp.runner.sweep.replicates import Setting

SUMMARY_VERSION = 1
TRIALS_COLUMNS = ("number", "state", "value", "last_step", "seconds")
SETTINGS_COLUMNS = ("mean", "std", "seeds", "failed", "trials")


class Best(NamedTuple):
    """A sweep's result: the best trial's value and parameters, or with replicates the best setting's."""

    trial: TrialRecord
    value: float
    params: dict[str, Any]
    setting: Setting | None


def write_trials(folder: OwnedFolder, trials: Sequence[TrialRecord], objectives: int, searched: Sequence[str]) -> Path:
    """`value` is the first objective. Further ones come last, so that the leading columns never move."""
    # A fixed order: a storage returns a trial's parameters in an order of its own.
    names = [*searched, *sorted({name for trial in trials for name in trial.params} - set(searched))]
    text = io.StringIO()
    writer = csv.writer(text)
    further = [f"value_{index}" for index in range(1, objectives)]
    writer.writerow([*TRIALS_COLUMNS, *map(as_text, names), *further])
    for trial in trials:
        first, *rest = trial.values or [None] * objectives
        params = [as_text(to_builtin(trial.params.get(name))) for name in names]
        writer.writerow(
            [trial.number, trial.state, first, max(trial.curve, default=None), trial.seconds, *params, *rest]
        )
    return folder.write_text("trials.csv", text.getvalue())


def write_settings(folder: OwnedFolder, settings: Sequence[Setting]) -> Path:
    names = list(dict.fromkeys(name for setting in settings for name in setting.params))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*SETTINGS_COLUMNS, *map(as_text, names)])
    for each in settings:
        numbers = " ".join(str(trial.number) for trial in each.trials)
        params = [as_text(to_builtin(each.params.get(name))) for name in names]
        writer.writerow([each.mean, each.std, each.seeds, each.failed, numbers, *params])
    return folder.write_text("settings.csv", text.getvalue())


def write_optimization_results(folder: OwnedFolder, best: Best, front: Sequence[TrialRecord]) -> Path:
    """In hydra-optuna-sweeper's format."""
    results: dict[str, Any] = {"name": "optuna"}
    if len(best.trial.values) == 1:
        results |= {"best_params": best.params, "best_value": best.value}
    else:
        results["solutions"] = [{"params": trial.params, "values": trial.values} for trial in front]
    return folder.write_text("optimization_results.yaml", yaml.safe_dump(to_builtin(results), sort_keys=False))


def write_summary(folder: OwnedFolder, trials: Sequence[TrialRecord], best: Best, extra: Mapping[str, Any]) -> Path:
    states = [trial.state for trial in trials]
    summary: dict[str, Any] = {
        "best_trial": best.trial.number,
        "best_value": best.value,
        "best_params": to_builtin(best.params),
        "best_checkpoint": best.trial.attrs.get("checkpoint"),
        "trials": {state.lower(): states.count(state) for state in ("COMPLETE", "PRUNED", "FAIL")},
        "world_size": best.trial.attrs.get("world_size"),
    }
    if best.setting is not None:
        numbers = [trial.number for trial in best.setting.complete]
        summary["best_setting"] = {"std": best.setting.std, "seeds": best.setting.seeds, "trials": numbers}
    if taken := sorted(extra.keys() & {*summary, "format_version"}):
        raise InputError(f"The task's finish returned {taken}, which summary.json has already. Rename it, and resume.")
    return folder.write_text("summary.json", files.to_json(summary | redact_data(extra), version=SUMMARY_VERSION))


def remove_checkpoints(trials: Sequence[TrialRecord], *, spared: set[int]) -> None:
    """Of finished trials, and only once there is one to keep. A file that was added after a trial's end stays."""
    # By folder, since the attempts of a single run share one folder.
    kept = {trial.dir for trial in trials if trial.number in spared}
    for trial in trials:
        if trial.state in ("COMPLETE", "PRUNED", "FAIL") and "dir" in trial.attrs and trial.dir.is_dir():
            owned = OwnedFolder(trial.dir)
            if not owned.has_ledger:
                owned.adopt(["config.yaml", *owned.files_in("checkpoints")], by_content=False)
            if kept and trial.dir not in kept:
                owned.remove("checkpoints")
