"""A 2-rank sweep is stopped in the middle of a trial in each possible way, and resumed."""

import contextlib
import json
import os
import shlex
import signal
import subprocess

import psutil
import pytest
import warm
from support import TRAIN, alive, mlflow_runs, read_trials, results, started, steps, toy, train, wait_for

from tftexp.runner.sweep.status import read_status

pytestmark = pytest.mark.slow

SWEEP = ["-m", toy("descend"), "+lr=tag(log,interval(0.001,0.4))", "ddp.nproc=2", "hydra.sweeper.n_trials=6"]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    assert train(*SWEEP, "hydra.sweep.dir=s", "mlflow.enabled=false", cwd=folder).returncode == 0
    rows = results(folder / "s")
    assert {row["state"] for row in rows} == {"COMPLETE", "PRUNED"}
    assert len({row["lr"] for row in rows}) == 6
    return rows


def stop_at_gate(command, folder, signum, meanwhile=lambda: None):
    (folder / "waiting").unlink(missing_ok=True)
    with contextlib.ExitStack() as stack:
        with warm.cold():
            driver = stack.enter_context(started(command, folder))
        wait_for(lambda: (folder / "waiting").exists() or driver.poll() is not None, "the gate")
        family = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
        assert len(family) == 4, driver.output()  # The fork server, the agent and two ranks.
        meanwhile()
        os.killpg(driver.pid, signum)
        code = driver.wait(30)
        wait_for(lambda: not alive(family), "all processes to end", timeout=10)
        return code, driver.output()


def test_stopped_three_ways_and_extended_it_ends_as_if_never_stopped(tmp_path, new_store, uninterrupted):
    uri = new_store(tmp_path)

    def a_second_driver_is_refused():
        (folder,) = tmp_path.glob("multirun/*/*")
        second = train(*SWEEP, f"hydra.sweep.dir={folder}", cwd=tmp_path)
        assert (second.returncode, "Another driver is running" in second.stderr) == (2, True)
        status = read_status(folder)
        assert (status.state, status.n_trials, status.best_trial) == ("running", 6, 0)
        assert [(trial.state, trial.last_step) for trial in status.trials] == [("COMPLETE", 3), ("RUNNING", 1)]

    code, output = stop_at_gate([*TRAIN, *SWEEP, "+gate=[1,2]"], tmp_path, signal.SIGINT, a_second_driver_is_refused)
    (folder,) = tmp_path.glob("multirun/*/*")
    assert (code, "Traceback" in output) == (130, False)
    assert [row["state"] for row in read_trials(folder)] == ["COMPLETE", "WAITING"]
    _, (parent,), runs = mlflow_runs(uri)
    assert [run.info.status for run in (parent, *runs)] == ["KILLED", "FINISHED", "KILLED"]
    assert runs[1].data.tags["optuna.state"] == "WAITING"
    first = {path: path.stat().st_mtime_ns for path in (folder / "0").rglob("*")}

    resume = shlex.split(output.split("To resume:")[1].splitlines()[1])
    code, output = stop_at_gate(resume, tmp_path, signal.SIGTERM)
    assert (code, "To resume:" in output) == (143, True)
    _, (parent,), runs = mlflow_runs(uri)
    assert [run.info.status for run in (parent, *runs)] == ["KILLED", "FINISHED", "KILLED"]
    stop_at_gate(resume, tmp_path, signal.SIGKILL)
    assert read_status(folder).state == "interrupted"

    (tmp_path / "open").touch()
    for total in (3, 6):
        ended = subprocess.run([*resume, f"hydra.sweeper.n_trials={total}"], capture_output=True, timeout=200)
        assert ended.returncode == 0, ended.stderr
        assert results(folder) == uninterrupted[:total]
        assert read_status(folder).state == "finished"
    assert json.loads((folder / "1" / "rank1.json").read_text())["start"] == 2
    assert first == {path: path.stat().st_mtime_ns for path in (folder / "0").rglob("*")}
    client, (parent,), resumed_runs = mlflow_runs(uri)
    assert resumed_runs[1].info.run_id == runs[1].info.run_id
    assert [run.data.tags["optuna.state"] for run in resumed_runs] == [row["state"] for row in uninterrupted]
    assert {run.info.status for run in (parent, *resumed_runs)} == {"FINISHED"}
    assert steps(client, runs[1]) == [0, 1, 2, 3]


def test_a_full_disk_stops_the_sweep_resumably(tmp_path, uninterrupted):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted")
    try:
        command = [*SWEEP, "+gate=[1,2]", "hydra.sweep.dir=disk/s", "mlflow.enabled=false"]
        with started([*TRAIN, *command], tmp_path) as driver:
            wait_for((tmp_path / "waiting").exists, "the gate")
            subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4096"], capture_output=True)
            (tmp_path / "open").touch()
            assert driver.wait(60) == 1
            assert "Results cannot be stored" in driver.output() and "Traceback" not in driver.output()
        (disk / "filler").unlink()
        assert train(*command, cwd=tmp_path).returncode == 0
        assert results(disk / "s") == uninterrupted
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
