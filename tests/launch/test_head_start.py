import os
from pathlib import Path

import psutil
import pytest

import tftexp
from tftexp.runner.launch import nodes

pytestmark = pytest.mark.slow
QUIET = {"nproc": 1, "ddp": {"accelerator": "cpu"}, "mlflow": {"enabled": False}, "verbose": False}


@pytest.mark.parametrize("late", [None, "1"])
def test_an_early_server_is_used_unless_the_environment_has_changed(tmp_path, monkeypatch, late):
    def task(cfg, trial):
        return [os.environ.get(name) for name in ("LATE", "CUDA_VISIBLE_DEVICES", "GLOO_SOCKET_IFNAME")]

    with nodes.head_start():
        early = nodes._early[0].server
        if late:
            monkeypatch.setenv("LATE", late)
        found = tftexp.run(task, dir=tmp_path / "run", **QUIET)
    assert found == [late, "", "lo"]
    assert (early.returncode == -9) == bool(late) and early.returncode is not None


def test_an_early_server_that_nobody_needs_is_ended():
    with pytest.raises(SystemExit), nodes.head_start():
        pid = nodes._early[0].server.pid
        raise SystemExit
    assert not psutil.pid_exists(pid)


def test_trials_share_a_cache_folder_that_goes_with_the_command(tmp_path):
    def task(cfg, trial):
        (trial.cache_dir / str(trial.number)).touch()
        trial.set_user_attr("cache", str(trial.cache_dir))
        return len(list(trial.cache_dir.iterdir()))

    trials = tftexp.tune(task, {"x": "interval(0,1)"}, n_trials=2, dir=tmp_path / "sweep", **QUIET).trials
    assert [trial.value for trial in trials] == [1, 2]
    assert not Path(trials[0].user_attrs["cache"]).exists()
