"""Run commands as a user does, and read what they leave."""

import contextlib
import csv
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

QUANTILE_COLUMNS = [f"q0.{digit}" for digit in range(1, 10)]
PASSWORD = "s3cret-Pa55"
ROOT = Path(__file__).parents[1]
TRAIN = [sys.executable, str(ROOT / "train.py")]


def train(*overrides, cwd, timeout=300, env=None):
    return subprocess.run([*TRAIN, *overrides], cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout)


def command(*words, env=None, timeout=300):
    """`tftexp WORDS`, also where the package was installed without its script."""
    program = [sys.executable, "-c", "import sys, tftexp.cli; sys.exit(tftexp.cli.main())"]
    return subprocess.run([*program, *words], env=env, capture_output=True, text=True, timeout=timeout)


def blocks(page, language):
    """The code blocks of a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def files_in(folder):
    """The content of each file, by its path within the folder."""
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def read_trials(folder):
    with Path(folder, "trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def wait_for(condition, what, timeout=120):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return found


def toy(function):
    return f"task={ROOT / 'tests' / 'toy_tasks.py'}:{function}"


def results(folder):
    """trials.csv without the one column that may differ between equal sweeps."""
    return [{key: value for key, value in row.items() if key != "seconds"} for row in read_trials(folder)]


def mlflow_runs(uri, experiment="tftexp"):
    """The client, the sweeps' runs, and the trials' runs in order."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    children = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return client, parents, sorted(children, key=lambda run: int(run.data.tags["tftexp.trial"]))


def curve(client, run, key="reported"):
    """A run's points by step."""
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))


def steps(client, run, key="reported"):
    return [step for step, _ in curve(client, run, key)]


def alive(pids):
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [pid] if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE else []
    return found


def free_port():
    """One below those that the kernel hands out, which the other worker's ranks could take before it is used."""
    for port in random.SystemRandom().sample(range(20_000, 29_000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port")


@contextlib.contextmanager
def started(command, cwd, **options):
    """A running command, with its output in `.output`; it and all below it are gone after the block."""
    with tempfile.NamedTemporaryFile("w") as log:
        process = subprocess.Popen(command, cwd=cwd, stdout=log, stderr=log, start_new_session=True, **options)
        process.output = Path(log.name).read_text
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
