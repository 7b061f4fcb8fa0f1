"""Secrets and other people's files are planted, every command runs, and then every byte is looked at."""

import contextlib
import json
import os
import signal
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import yaml
from released.make import table
from support import command, files_in, free_port, mlflow_runs, started, wait_for

import tftexp

pytestmark = pytest.mark.slow
SECRETS = ["+api_key=${oc.env:PLANTED_KEY}", "+source='https://me:SECRET/slash@host.invalid/x?token=SECRET-query'"]
DATA = ["data.target=sales", "data.known=[discount]", "data.horizon=7"]
SMALL = ["model.hidden_size=4", "trainer.max_epochs=1", "finish.challengers=[]", "finish.untuned=false", "ddp.nproc=1"]
SWEEP = ["train", "-m", "data.path=sweep/earlier.csv", *DATA, *SMALL, *SECRETS, "hydra.sweep.dir=sweep"]
SWEEP += ["hydra.sweeper.n_trials=1", "finish.register=sales"]
FOREIGN = ["notes.txt", "best/notes.txt", "scores/mine.csv", "logs/mine.log", "data/raw.csv", "config.yml"]
UPDATE = [
    "update",
    "sweep/best",
    "sales.csv",
    "ddp.nproc=1",
    "mlflow.experiment=updates",
    "finish.register=sales",
    "-o",
]


@pytest.fixture(scope="module")
def home(tmp_path_factory, new_store):
    folder, scratch = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("t")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANTED_KEY", "SECRET-environment")
        patch.setenv("TMPDIR", str(scratch))
        for name in [Path(place, name) for place in ("sweep", "fit", "tune") for name in FOREIGN]:
            name.parent.mkdir(parents=True, exist_ok=True)
            name.write_text(f"the user's {name}")
        rows = table()
        rows.to_csv("sales.csv", index=False)
        earlier = rows[rows["day"] < "2023-04-08"]
        earlier = earlier.assign(sales=earlier["sales"].mask(earlier["day"] >= "2023-04-01"))
        earlier.to_csv("sweep/earlier.csv", index=False)
        state = SimpleNamespace(dir=folder, scratch=scratch, planted=files_in("."), uri=new_store(folder), said="")
        state.said += run(*SWEEP)
        yield state


@pytest.fixture(autouse=True)
def _work_at_home(home, _work_in_a_scratch_folder, monkeypatch):
    monkeypatch.chdir(home.dir)


def run(*words):
    done = command(*words)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def results():
    return {name: data for name, data in files_in("sweep").items() if name.startswith(("best", "back", "fore", "sco"))}


def test_the_record_has_the_values_with_which_the_table_was_read(home):
    data = yaml.safe_load(Path("sweep/0/config.yaml").read_text())["data"]
    client, [sweep], [trial] = mlflow_runs(home.uri)
    read = {"name": None, "time": "day", "ids": ["shop"], "freq": "D", "season": 7}
    assert read.items() <= data.items()
    for run in (sweep, trial):
        assert {f"data.{key}": str(value) for key, value in read.items()}.items() <= run.data.params.items()
    version = client.get_model_version("sales", "1")
    model = client.get_logged_model(version.source.removeprefix("models:/"))
    assert json.loads(model.tags["mlflow.modelVersions"]) == [{"name": "sales", "version": 1}]


@pytest.mark.parametrize("change", [["time_limit=1"], ["finish.backtest=false", "finish.forecast=false"]])
def test_a_rerun_never_leaves_less_than_it_found(home, change):
    before, summary = results(), json.loads(Path("sweep/summary.json").read_text())
    home.said += run(*SWEEP, *change)
    assert results() == before and "backtest.csv" in before
    after = json.loads(Path("sweep/summary.json").read_text())
    assert (after["test"], after["model"]) == (summary["test"], summary["model"])


def test_one_update_has_a_folder_and_a_rerun_completes_a_killed_one(home):
    with started([sys.executable, "-m", "tftexp", *UPDATE, "updated"], ".") as first:
        wait_for(Path("updated/.update/run/sweep.log").exists, "the update")
        pid = max(process.pid for process in processes_in(Path("updated/.update.lock")))
        os.kill(pid, signal.SIGSTOP)
        Path("updated/notes.txt").write_text("saved meanwhile")
        second = command(*UPDATE, "updated")
        assert second.returncode == 2 and "Another" in second.stderr
        os.kill(pid, signal.SIGKILL)
        first.wait(30)
    home.said += run(*UPDATE, "updated")
    assert Path("updated/notes.txt").read_text() == "saved meanwhile" and Path("updated/update.json").exists()
    assert not Path("updated/.update").exists() and not list(home.scratch.rglob("*.npy"))
    assert command(*UPDATE, "updated").returncode == 2
    assert "models:/sales/2 " in home.said and "has not been compared" not in home.said


def processes_in(file):
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            yield from (process for one in process.open_files() if one.path == str(file.resolve()))


@pytest.mark.parametrize("output", ["sweep/best/forecaster.json", "sweep/forecast.csv", "sweep/notes.txt", "sales.csv"])
def test_no_output_goes_over_a_model_a_result_or_a_file_of_the_users(output):
    before = Path(output).read_bytes()
    assert command("forecast", "sweep/best", "sweep/earlier.csv", "-o", output).returncode == 2
    assert command("score", "sweep/forecast.csv", "sales.csv", "-o", output).returncode == 2
    assert Path(output).read_bytes() == before


def test_no_secret_is_written_and_no_foreign_file_changes(home, capfd):
    frame = pd.read_csv("sweep/earlier.csv")
    overrides = [*SMALL, *SECRETS, "finish.refit=false", "finish.log_model=false"]
    tftexp.fit(frame, target="sales", horizon=7, known=["discount"], n_trials=1, dir="fit", overrides=overrides)
    config = {"token": "${oc.env:PLANTED_KEY}", "password": "SECRET-typed"}
    tftexp.tune(lambda cfg, trial: print(cfg) or len(cfg.token), config=config, n_trials=1, nproc=1, dir="tune")
    for words in (
        ["check", "sales.csv", *DATA],
        ["forecast", "sweep/best", "sweep/earlier.csv", "-o", "next.csv"],
        ["score", "next.csv", "sales.csv", "--model", "sweep/best", "-o", "scored.csv"],
        ["status", "sweep", "fit", "tune"],
    ):
        home.said += run(*words)
    port = free_port()

    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True

    with started([sys.executable, "-m", "tftexp", "ui", "--port", str(port)], ".") as ui:
        wait_for(answers, "the UI")
        home.said += ui.output()

    written = (
        files_in(".") | files_in(home.scratch) | {"the screen": (home.said + "".join(capfd.readouterr())).encode()}
    )
    planted = (b"SECRET-", b"SECRET/")
    assert [name for name, content in written.items() if any(secret in content for secret in planted)] == []
    assert {name: written.get(name) for name in home.planted} == home.planted
    assert not any(name.endswith("notes.txt") for name in files_in("mlartifacts"))
