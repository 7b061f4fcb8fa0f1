"""A trial's curves on disk, from which MLflow is filled whenever it can be reached.

metrics.jsonl has a line `[key, step, value, time in ms]` for each point. Its version is the sweep folder's.
"""

import json
import math
import re
import time
from collections.abc import Mapping
from pathlib import Path

Point = tuple[str, int, float, int]
OBJECTIVE, REPORTED = "objective", "reported"
"""In this file, the first is each report. In MLflow it is the best so far, and the second is each report."""
_RESERVED = re.compile(rf"{OBJECTIVE}|{REPORTED}|value(_\d+)?")


def read_points(folder: Path) -> list[Point]:
    path = folder / "metrics.jsonl"
    points = []
    for line in path.read_text(errors="replace").splitlines() if path.exists() else ():
        try:
            key, step, value, time_ms = json.loads(line)
        except ValueError:
            continue  # Cut short by a kill or a full disk.
        points.append((key, step, value, time_ms))
    return points


def read_reports(folder: Path) -> list[tuple[int, float]]:
    return [(step, value) for key, step, value, _ in read_points(folder) if key == OBJECTIVE]


class MetricsFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "metrics.jsonl"
        self._seen = {point[:3] for point in read_points(folder)}
        self._lead = "\n" if self._path.exists() else ""  # Ends a line that was cut short.

    def add_report(self, value: float, step: int) -> None:
        self._append({OBJECTIVE: value}, step)

    def add(self, values: Mapping[str, float], step: int) -> None:
        """A task's own values. One that has the name of a curve of tftexp's gets `task.` in front."""
        self._append({f"task.{key}" if _RESERVED.fullmatch(key) else key: values[key] for key in values}, step)

    def _append(self, values: Mapping[str, float], step: int) -> None:
        """Keep each finite point once; a resumed trial repeats some."""
        points = [(key, step, value) for key, value in values.items() if math.isfinite(value)]
        new = [point for point in points if point not in self._seen]
        self._seen.update(new)
        now_ms = int(time.time() * 1000)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write(self._lead + "".join(json.dumps([*point, now_ms]) + "\n" for point in new))
        self._lead = ""
