"""Sweeps on a team's servers: real PostgreSQL, a real MLflow server, and one store shared by rivals."""

import contextlib
import os
import sys
import urllib.request

import optuna
import pytest
from support import PASSWORD, TRAIN, curve, free_port, mlflow_runs, read_trials, started, toy, train, wait_for

pytestmark = pytest.mark.slow

SWEEP = ["-m", toy("descend"), "+lr=interval(0.01,0.4)", "ddp.nproc=2", "hydra/sweeper/pruner=none"]


@contextlib.contextmanager
def mlflow_server(folder, store, port):
    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True

    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store, "--workers", "1"]
    env = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with started([*command, "--host", "127.0.0.1", "--port", str(port)], folder, env=env):
        wait_for(answers, "the MLflow server")
        yield


def test_a_sweep_on_postgres_outlives_its_mlflow_server_and_its_driver(tmp_path, postgres, new_store):
    (tmp_path / "server").mkdir()
    store, port = new_store(tmp_path / "server"), free_port()
    command = [
        *SWEEP,
        f"hydra.sweeper.storage='{postgres}'",
        "hydra.sweeper.study_name=team",
        f"mlflow.tracking_uri='http://team:{PASSWORD}@127.0.0.1:{port}'",
        "hydra.sweeper.n_trials=3",
    ]
    with contextlib.ExitStack() as stack:
        with mlflow_server(tmp_path / "server", store, port):
            driver = stack.enter_context(started([*TRAIN, *command, "hydra.sweep.dir=s", "+gate=[1,2]"], tmp_path))
            wait_for(lambda: (tmp_path / "waiting").exists() or driver.poll() is not None, "the gate")
            rival = train(*command, "hydra.sweep.dir=other", cwd=tmp_path)
            assert "Another driver is running the study 'team'" in rival.stderr, driver.output()
        (tmp_path / "open").touch()
        assert driver.wait(120) == 0
        output = driver.output()
    assert "MLflow cannot be written" in output and "resume to complete the runs" in output
    assert [row["state"] for row in read_trials(tmp_path / "s")] == ["COMPLETE"] * 3

    # The resume starts while the server is still away, and catches up by itself when it is back.
    for name in ("open", "waiting"):
        (tmp_path / name).unlink()
    more = [*TRAIN, *command, "hydra.sweep.dir=s", "+gate=[3,1]", "hydra.sweeper.n_trials=4"]
    with started(more, tmp_path) as driver:
        wait_for((tmp_path / "waiting").exists, "the gate")
        with mlflow_server(tmp_path / "server", store, port):
            wait_for(lambda: "MLflow is back" in driver.output(), "the tracker to catch up")
            (tmp_path / "open").touch()
            assert driver.wait(120) == 0
        output += driver.output() + rival.stderr

    study = optuna.load_study(study_name="team", storage=postgres)
    client, (parent,), runs = mlflow_runs(store)
    assert [run.data.metrics["value"] for run in runs] == [trial.value for trial in study.trials]
    assert [run.info.status for run in (parent, *runs)] == ["FINISHED"] * 5
    assert [len(curve(client, run)) for run in runs] == [4] * 4
    assert PASSWORD not in output + repr(study.user_attrs) + repr(study.trials)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()] == []


def test_two_sweeps_start_together_on_one_new_store(tmp_path):
    command = [*TRAIN, *SWEEP, "ddp.nproc=1", "hydra.sweeper.n_trials=2", "hydra.sweeper.storage=sqlite:///studies.db"]
    with (
        started([*command, "hydra.sweep.dir=a"], tmp_path) as a,
        started([*command, "hydra.sweep.dir=b"], tmp_path) as b,
    ):
        assert (a.wait(200), b.wait(200)) == (0, 0), a.output() + b.output()
    client, parents, runs = mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db")
    assert (len(parents), len(runs)) == (2, 4)
    assert sorted(experiment.name for experiment in client.search_experiments()) == ["Default", "tftexp"]
    assert len(optuna.get_all_study_names(f"sqlite:///{tmp_path}/studies.db")) == 2

    client.delete_experiment(parents[0].info.experiment_id)
    assert "'tftexp' was deleted" in train(*SWEEP, cwd=tmp_path).stderr
