"""What MLflow's UI shows of a sweep with no setting changed: the runs' names, and each metric's last value."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from tftexp.runner.sweep.tracking.metrics_file import OBJECTIVE, REPORTED, Point
from tftexp.runner.task import TrialRecord

_WIDTH = 48
"""The letters that fit between the UI's panels on a screen of 1280 px."""
_STATES = {"PRUNED": "pruned", "FAIL": "failed", "WAITING": "interrupted"}
_TRIAL_NAME = r"#\d+( (best|pruned|failed|interrupted))?( [-+\d.,einfa]+)*"


def sweep_name(folder: Path, best: TrialRecord | None = None, score: tuple[str, float] | None = None) -> str:
    """The table of runs hides every metric and tag, and the trials until a click. It shows 17 letters of a name.

    A `score` on test data is what sweeps are compared by, so it goes first, and replaces the best trial's value.
    """
    if score is not None:
        return f"{score[1]:#.4g} {folder.name} ({score[0]}, in {folder.parent.name})"
    return f"{folder.name}{'' if best is None else f': {trial_name(best, True)}'} (in {folder.parent.name})"


def trial_name(trial: TrialRecord, is_best: bool = False) -> str:
    state = "best" if is_best else _STATES.get(trial.state, "")
    values = ", ".join(f"{value:.{3 if trial.state == 'PRUNED' else 4}g}" for value in trial.values)
    return " ".join(filter(None, [f"#{trial.number}", state, values]))


def looks_generated(text: str, folder: Path) -> bool:
    """Whether a name or a description has the form that tftexp gives it."""
    sweep = rf"{re.escape(folder.name)}(: {_TRIAL_NAME})? \(in {re.escape(folder.parent.name)}\)"
    return bool(re.fullmatch(rf"{_TRIAL_NAME}|{sweep}|(    .*\n?)*", text))


def shown_points(points: Sequence[Point], direction: str) -> list[Point]:
    """Tables and bar charts show a metric's last value, but a trial is worth its best report."""
    better, best, shown = min if direction == "minimize" else max, None, []
    for key, step, value, time_ms in points:
        if key == OBJECTIVE:
            best = value if best is None else better(best, value)
            shown += [(OBJECTIVE, step, best, time_ms), (REPORTED, step, value, time_ms)]
        else:
            shown.append((key, step, value, time_ms))
    return shown


def description(lines: Sequence[str]) -> str:
    """Markdown in which every line is code, and so stays text. The UI does not wrap code, but grows with it."""
    parts = [
        part for line in "\n".join(lines).splitlines() for part in textwrap.wrap(line, _WIDTH, subsequent_indent="  ")
    ]
    return "\n".join(f"    {part}" for part in parts)
