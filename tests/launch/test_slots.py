import os
import time
from pathlib import Path

import psutil
import pytest
import torch

import tftexp
from tftexp.ipc.messages import Ready
from tftexp.launch.config import DDPConfig
from tftexp.launch.devices import plan_slots, visible_devices

OFF = {"enabled": False}


@pytest.mark.parametrize(
    ("ddp", "node", "count", "expected"),
    [
        ({}, Ready(0, 2), 1, [(2, 1, ())]),
        ({}, Ready(0, 16), 1, [(4, 4, ())]),
        ({"nproc": 1}, Ready(0, 2), 1, [(1, 2, ())]),
        ({"shards": 4}, Ready(0, 3), 1, [(2, 1, ())]),
        ({"shards": 4, "nproc": 1}, Ready(0, 8), 1, [(1, 1, ())]),
        ({}, Ready(4, 16), 1, [(4, 4, (0, 1, 2, 3))]),
        ({"nproc": 2}, Ready(4, 16), 2, [(2, 4, (0, 1)), (2, 4, (2, 3))]),
        ({"gpus": [3, 1]}, Ready(4, 2), 1, [(2, 1, (3, 1))]),
        ({"accelerator": "cpu"}, Ready(4, 2), 1, [(2, 1, ())]),
    ],
)
def test_devices_are_divided(monkeypatch, ddp, node, count, expected):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [(s.nproc, s.threads, s.gpus) for s in plan_slots(DDPConfig(**ddp), [node], count, None)] == expected


@pytest.mark.parametrize(
    ("ddp", "node", "message"),
    [
        ({"nproc": 4}, Ready(2, 8), "need 4 GPUs"),
        ({"accelerator": "cuda"}, Ready(0, 8), "finds no GPU"),
        ({"nproc": 3, "shards": 4}, Ready(0, 8), "cannot be divided among 3"),
    ],
)
def test_devices_that_are_not_there_are_refused(ddp, node, message):
    with pytest.raises(tftexp.InputError, match=message):
        plan_slots(DDPConfig(**ddp), [node], 1, None)


def test_a_slot_sees_only_its_own_of_the_devices_that_the_user_left_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert visible_devices((3, 1)) == "3,1"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, 5,GPU-ab,7")
    assert [visible_devices(gpus) for gpus in ((0, 1), (2, 3), ())] == ["4,5", "GPU-ab,7", ""]


@pytest.mark.slow
def test_a_free_slot_never_waits_for_the_other():
    def task(cfg, trial):
        while trial.number == 0 and not Path("3 is done").exists():
            time.sleep(0.05)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
        total = torch.tensor([float(trial.number)])
        torch.distributed.all_reduce(total)
        trial.report(total, step=0)
        Path(f"{trial.number} is done").touch()

    study = tftexp.tune(task, n_trials=4, n_jobs=2, nproc=2, mlflow=OFF, ddp={"timeout": 100, "accelerator": "cpu"})
    assert [trial.value for trial in study.trials] == [0, 2, 4, 6]


@pytest.mark.slow
def test_the_time_budget_lets_a_running_trial_end_and_starts_no_other():
    study = tftexp.tune(lambda cfg, trial: time.sleep(1) or 1.0, n_trials=50, timeout=0.5, nproc=1, mlflow=OFF)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"]


@pytest.mark.slow
def test_many_trials_leave_memory_files_and_processes_level(tmp_path, new_store):
    def task(cfg, trial):
        ballast = torch.ones(5_000_000)
        for step in range(2):
            trial.report(cfg.x * ballast[0], step)

    def measure(study, trial):
        (server,) = [child for child in psutil.Process().children() if "tftexp.launch.server" in child.cmdline()]
        levels.append((len(server.children(recursive=True)), server.num_fds(), psutil.Process().num_threads()))
        sizes.append((server.memory_info().rss, psutil.Process().memory_info().rss, psutil.Process().num_fds()))

    levels, sizes = [], []
    options = {"nproc": 2, "callbacks": [measure], "mlflow": {"tracking_uri": new_store(tmp_path)}}
    study = tftexp.tune(task, {"x": "interval(0, 1)"}, n_trials=30, **options)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert {level[0] for level in levels} == {0}
    assert all(late <= early + 2 for early, late in zip(levels[9], levels[-1], strict=True))
    assert all(late - early < most for early, late, most in zip(sizes[9], sizes[-1], (5e6, 40e6, 5), strict=True))
