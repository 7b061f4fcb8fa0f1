"""What MLflow's UI shows of a sweep with no setting changed: the runs' names, and each metric's last value."""

import re
from collections.abc import Sequence
from pathlib import Path

from tftexp.sweep.tracking.metrics_file import Point
from tftexp.task import TrialRecord

_STATES = {"PRUNED": "pruned", "FAIL": "failed", "WAITING": "interrupted"}
_TRIAL_NAME = r"#\d+( (best|pruned|failed|interrupted))?( [-+\d.,einfa]+)*"


def sweep_name(folder: Path, best: TrialRecord | None = None) -> str:
    """The table of runs hides every metric and tag, and the trials until a click. It shows 17 letters of a name."""
    return f"{folder.name}{'' if best is None else f': {trial_name(best, True)}'} (in {folder.parent.name})"


def trial_name(trial: TrialRecord, is_best: bool = False) -> str:
    state = "best" if is_best else _STATES.get(trial.state, "")
    values = ", ".join(f"{value:.{3 if trial.state == 'PRUNED' else 4}g}" for value in trial.values)
    return " ".join(filter(None, [f"#{trial.number}", state, values]))


def is_generated(name: str, folder: Path) -> bool:
    """Whether tftexp gave a run this name, and not the user."""
    sweep = rf"{re.escape(folder.name)}(: {_TRIAL_NAME})? \(in {re.escape(folder.parent.name)}\)"
    return bool(re.fullmatch(f"{_TRIAL_NAME}|{sweep}", name))


def closing_points(trial: TrialRecord, points: Sequence[Point]) -> list[Point]:
    """One more step for `objective` and the curves that go with it, with the values of the step that counted.

    Tables and bar charts show a metric's last value, but a trial is worth its best one.
    """
    curves: dict[str, dict[int, float]] = {}
    for key, step, value, _ in points:
        curves.setdefault(key, {})[step] = value
    objective = curves.get("objective")
    if trial.state != "COMPLETE" or not objective or objective[last := max(objective)] == trial.values[0]:
        return []
    kept = next((step for step, value in objective.items() if value == trial.values[0]), None)
    alike = {key: curve[kept] for key, curve in curves.items() if kept is not None and curve.keys() == objective.keys()}
    time_ms = max(point[3] for point in points)
    return [(key, last + 1, value, time_ms) for key, value in (alike | {"objective": trial.values[0]}).items()]


def description(lines: Sequence[str]) -> str:
    """Markdown in which every line is code, and so stays text."""
    return "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())
