"""`python train.py` with a small task, so that the plugins are the subject."""

import json
import shlex
import subprocess

import pytest
import yaml
from support import mlflow_runs, read_trials, results, toy, train

pytestmark = pytest.mark.slow

QUIET = ["mlflow.enabled=false", "hydra.sweep.dir=s"]


def attrs(folder):
    import optuna

    return optuna.load_study(study_name="tftexp", storage=f"sqlite:///{folder}/study.db").trials[0].user_attrs


@pytest.mark.cold
def test_warm_and_exec_starts_agree_on_loopback_with_what_the_study_records(tmp_path):
    sweep = ["-m", toy("listeners"), "+lr=interval(0.01,0.4)", "+name='1',x", "hydra.sweeper.n_trials=2", *QUIET]
    for start in ("warm", "exec"):
        ended = train(*sweep, "ddp.nproc=2", f"ddp.start={start}", f"hydra.sweep.dir={start}", cwd=tmp_path)
        assert ended.returncode == 0, ended.stderr
        assert ended.stderr == ""
        found = attrs(tmp_path / start)
        assert set(found["listeners"]) == {"127.0.0.1"}
        assert not found["driver_has_torch"]
    assert results(tmp_path / "warm") == results(tmp_path / "exec")
    rows = read_trials(tmp_path / "warm")
    for row in rows:
        saved = yaml.safe_load((tmp_path / "warm" / row["number"] / "config.yaml").read_text())
        assert (saved["lr"], saved["name"]) == (float(row["lr"]), row["name"])
        for rank in (0, 1):
            seen = json.loads((tmp_path / "warm" / row["number"] / f"rank{rank}.json").read_text())
            assert (seen["lr"], seen["world_size"]) == (float(row["lr"]), 2)
    best = min(rows, key=lambda row: float(row["value"]))
    assert yaml.safe_load((tmp_path / "warm" / "optimization_results.yaml").read_text()) == {
        "name": "optuna",
        "best_params": {"lr": float(best["lr"]), "name": best["name"]},
        "best_value": float(best["value"]),
    }


def test_the_basic_sweeper_runs_each_job_on_all_ranks(tmp_path, new_store):
    uri = new_store(tmp_path)
    sweep = ["-m", toy("descend"), "+lr=0.1,0.2", "hydra/sweeper=basic", "ddp.nproc=2", "hydra.sweep.dir=s"]
    ended = train(*sweep, cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert sorted(path.parent.name for path in tmp_path.glob("s/*/config.yaml")) == ["0", "1"]
    for job, lr in enumerate((0.1, 0.2)):
        assert (tmp_path / f"s/{job}/checkpoints/last.pt").exists()
        assert json.loads((tmp_path / f"s/{job}/rank1.json").read_text())["lr"] == lr
    _, runs, children = mlflow_runs(uri)
    assert sorted((run.data.params["lr"], run.info.status) for run in runs) == [
        ("0.1", "FINISHED"),
        ("0.2", "FINISHED"),
    ]
    assert not children


def test_without_m_it_is_one_run_on_all_ranks_and_hydras_files_hold_no_password(tmp_path):
    overrides = [toy("descend"), "+lr=0.1", "ddp.nproc=2", "hydra.run.dir=r", "mlflow.enabled=false"]
    ended = train(*overrides, "mlflow.tracking_uri='http://me:hunter2@127.0.0.1:1'", cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    assert json.loads((tmp_path / "r/rank1.json").read_text())["world_size"] == 2
    assert [row["state"] for row in read_trials(tmp_path / "r")] == ["COMPLETE"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    again = train(*overrides, "lr=0.2", cwd=tmp_path)
    assert (again.returncode, "lr was 0.1 and is now 0.2" in again.stderr) == (2, True)


def test_when_the_first_trials_all_fail_it_stops_with_the_first_cause(tmp_path):
    ended = train("-m", toy("always_fails"), "+lr=interval(0,1)", "ddp.nproc=2", *QUIET, cwd=tmp_path)
    assert ended.returncode == 1
    assert "The first 3 trials all failed" in ended.stderr and "no such column in trial 0" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert [row["state"] for row in read_trials(tmp_path / "s")] == ["FAIL"] * 3


def test_a_bad_setting_is_refused_without_a_traceback_before_anything_starts(tmp_path):
    ended = train("-m", "model.dropout=interval(0,2)", *QUIET, cwd=tmp_path)
    assert ended.returncode == 2
    assert "dropout" in ended.stderr and "Traceback" not in ended.stderr
    assert not (tmp_path / "s").exists()


def test_the_last_screen_gives_the_command_that_widens_a_range_and_a_new_sweep_starts_from_the_best(tmp_path):
    sweep = ["-m", toy("descend"), "ddp.nproc=1", "hydra/sweeper/pruner=none", *QUIET]
    first = train(*sweep, "+lr=0.01,0.02,0.04", cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    widen = first.stdout.partition("The best lr lies on the edge of its range. To search further:\n")[2].splitlines()[0]
    wider = subprocess.run(shlex.split(widen), capture_output=True, text=True, timeout=200)
    assert "Best: trial 3" in wider.stdout, wider.stdout + wider.stderr
    assert [row["lr"] for row in read_trials(tmp_path / "s")] == ["0.01", "0.02", "0.04", "0.08"]

    later = ["+lr=interval(0.03,0.4)", "hydra.sweeper.start_from=s", "hydra.sweeper.n_trials=4", "hydra.sweep.dir=new"]
    assert train(*sweep, *later, cwd=tmp_path).returncode == 0
    assert [row["lr"] for row in read_trials(tmp_path / "new")][:2] == ["0.08", "0.04"]
