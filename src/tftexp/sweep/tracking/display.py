"""What MLflow's UI shows of a sweep with no setting changed: the runs' names, and each metric's last value."""

from collections.abc import Sequence
from pathlib import Path

from tftexp.sweep.tracking.metrics_file import Point
from tftexp.task import TrialRecord
from tftexp.text import format_value

_STATES = {"PRUNED": "pruned", "FAIL": "failed", "WAITING": "interrupted"}


def sweep_name(folder: Path, single: bool) -> str:
    """The folder's own name comes first, since the table cuts a long name at its end."""
    return f"{folder.name} ({'run' if single else 'sweep'} in {folder.parent.name})"


def trial_name(trial: TrialRecord, is_best: bool) -> str:
    """The table of runs hides every metric and tag, so the name has the state and the value."""
    state = "best" if is_best else _STATES.get(trial.state, "")
    values = ", ".join(f"{value:.4g}" if abs(value) < 1e4 else format_value(value) for value in trial.values)
    return " · ".join(filter(None, [f"trial {trial.number}", state, values]))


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
