"""`start_from`: an earlier sweep's best settings, read from the files that every release leaves in its folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna

from tftexp.errors import InputError
from tftexp.runner.sweep.marker import read_marker
from tftexp.runner.sweep.plan import SEED, Search
from tftexp.runner.sweep.snapshot import flatten, read_config
from tftexp.runner.sweep.status import TrialRow, read_status

_MOST_SETTINGS = 3


def starting_from(search: Search, earlier: str | Path | None) -> Search:
    """The settings take at most half the trials. The sampler draws a value that today's space does not hold."""
    if earlier is None:
        return search
    folder = Path(earlier).expanduser()
    if not (folder / "trials.csv").is_file():
        raise InputError(f"start_from={earlier} holds no trials.csv. Give the folder of an earlier sweep.")
    if isinstance(search.sampler, optuna.samplers.GridSampler):
        raise InputError("The grid sampler has an order of its own. Leave out start_from, or choose another sampler.")
    ranked = _best_first(folder, read_marker(folder).get("direction", search.directions[0]))
    if not ranked:
        raise InputError(f"No trial of start_from={earlier} is complete. Resume that sweep, or give another.")
    wanted = min(_MOST_SETTINGS, max(1, search.n_trials // (2 * max(1, len(search.seeds)))))
    settings: list[Mapping[str, Any]] = []
    for trial in ranked:
        values = search.space.by_key(search.space.by_name(_values(folder, trial, search)))
        if values and values not in settings:
            settings.append(values)
        if len(settings) == wanted:
            break
    if not settings:
        raise InputError(f"No value of the trials in start_from={earlier} lies in this search space. Widen it.")
    return replace(search, enqueue=[*settings, *(values for values in search.enqueue if values not in settings)])


def _best_first(folder: Path, direction: str) -> list[TrialRow]:
    status = read_status(folder)
    complete = {trial.number: trial for trial in status.trials if trial.state == "COMPLETE"}
    if status.settings:
        numbers = [int(number) for setting in status.settings for number in setting["trials"].split()]
        return [complete[number] for number in numbers if number in complete]
    return sorted(complete.values(), key=lambda trial: trial.value or 0.0, reverse=direction == "maximize")


def _values(folder: Path, trial: TrialRow, search: Search) -> dict[str, Any]:
    """A trial's config has its values with their types, and also those that were not searched then."""
    config = flatten(read_config(folder / str(trial.number)) or read_config(folder))
    values = trial.params | {key: config[key] for key in (*trial.params, *search.space.keys) if key in config}
    return {key: value for key, value in values.items() if key != SEED}
