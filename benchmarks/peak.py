"""The time and peak memory of a command and all that it starts. Needs Linux."""

import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    """The proportional set size, summed over the processes, so that shared pages count once."""
    peak_at_s: float


def measure(command: Sequence[Any], folder: Path, every_s: float = 0.25) -> Cost:
    """The command's output goes to output.log in the folder."""
    log, peak, start = folder / "output.log", (0, 0.0), time.perf_counter()
    with log.open("w") as output:
        driver = psutil.Popen(command, cwd=folder, stdout=output, stderr=output)
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [driver, *driver.children(recursive=True)]
            peak = max(peak, (sum(one.memory_full_info().pss for one in family), time.perf_counter() - start))
        time.sleep(every_s)
    if driver.returncode:
        sys.exit(f"The command failed:\n{log.read_text()[-3000:]}")
    return Cost(time.perf_counter() - start, peak[0] / 2**20, peak[1])
