"""Run commands as a user does, and read what they leave."""

import csv
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TRAIN = [sys.executable, str(ROOT / "train.py")]


def train(*overrides, cwd, timeout=300, env=None):
    return subprocess.run([*TRAIN, *overrides], cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout)


def read_trials(folder):
    with Path(folder, "trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def wait_for(condition, what, timeout=120):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return found
