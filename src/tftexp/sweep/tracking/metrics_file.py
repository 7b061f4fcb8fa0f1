"""A trial's curves on disk, from which MLflow is filled whenever it can be reached.

metrics.jsonl has a line `[key, step, value, time in ms]` for each point. Its version is the sweep folder's.
"""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path

Point = tuple[str, int, float, int]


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


class MetricsFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "metrics.jsonl"
        self._seen = {point[:2] for point in read_points(folder)}
        self._lead = "\n" if self._path.exists() else ""  # Ends a line that was cut short.

    def add(self, values: Mapping[str, float], step: int) -> None:
        """Keep the first finite value of each key and step; a resumed trial repeats some."""
        new = {key: value for key, value in values.items() if (key, step) not in self._seen and math.isfinite(value)}
        self._seen.update((key, step) for key in new)
        now_ms = int(time.time() * 1000)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write(
                self._lead + "".join(json.dumps([key, step, value, now_ms]) + "\n" for key, value in new.items())
            )
        self._lead = ""
