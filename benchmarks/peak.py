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
    driver_mb: float
    """The peak resident size of the command's own process."""


def measure(command: Sequence[Any], folder: Path, every_s: float = 0.25) -> Cost:
    """The command's output goes to output.log in the folder."""
    log, peak, start = folder / "output.log", (0, 0.0), time.perf_counter()
    with log.open("w") as output:
        driver = psutil.Popen(command, cwd=folder, stdout=output, stderr=output)
    own = 0
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            own = max(own, driver.memory_info().rss)
            family = [driver, *driver.children(recursive=True)]
            peak = max(peak, (sum(one.memory_full_info().pss for one in family), time.perf_counter() - start))
        time.sleep(every_s)
    if driver.returncode:
        sys.exit(f"The command failed:\n{log.read_text()[-3000:]}")
    return Cost(time.perf_counter() - start, peak[0] / 2**20, peak[1], own / 2**20)
