import os
import time
from pathlib import Path

import optuna
import psutil
import pytest
import torch

import tftexp
from tftexp.runner.ipc.messages import Gpus, Ready
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.launch.devices import count_cores, count_slots, plan_slots, visible_devices
from tftexp.runner.sweep.plan import Search

OFF = {"enabled": False}


def node(gpus, cores, gib=80, **more):
    return Ready(Gpus(gpus, gib << 30, **more), cores)


@pytest.mark.parametrize(
    ("ddp", "ready", "count", "expected"),
    [
        ({}, node(0, 2), 1, [(2, 1, (), False)]),
        ({}, node(0, 16), 1, [(4, 4, (), False)]),
        ({"nproc": 1}, node(0, 2), 1, [(1, 2, (), False)]),
        ({"shards": 4}, node(0, 3), 1, [(2, 1, (), False)]),
        ({"shards": 4, "nproc": 1}, node(0, 8), 1, [(1, 1, (), False)]),
        ({}, node(4, 16), 1, [(4, 4, (0, 1, 2, 3), True)]),
        ({"nproc": 2}, node(4, 16), 2, [(2, 4, (0, 1), True), (2, 4, (2, 3), True)]),
        ({"gpus": [3, 1]}, node(4, 2), 1, [(2, 1, (3, 1), True)]),
        ({"accelerator": "cpu"}, node(4, 2, error="too old"), 1, [(2, 1, (), False)]),
        ({}, node(2, 6), 3, [(1, 2, (0,), True), (1, 2, (1,), True), (1, 2, (0,), True)]),
        ({"gpus": [0, 0]}, node(1, 2), 1, [(2, 1, (0, 0), False)]),
        ({}, node(2, 2, mig=True), 1, [(2, 1, (0, 1), False)]),
    ],
)
def test_devices_are_divided(monkeypatch, ddp, ready, count, expected):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    slots = plan_slots(DDPConfig(**ddp), [ready], count, None)
    assert [(slot.nproc, slot.threads, slot.gpus, slot.nccl) for slot in slots] == expected


@pytest.mark.parametrize(
    ("ddp", "ready", "expected"),
    [
        ({}, node(0, 6), 6),
        ({"nproc": 2}, node(0, 6), 3),
        ({}, node(1, 16), 8),
        ({}, node(1, 16, gib=12), 3),
        ({}, node(4, 10), 8),
        ({}, node(4, 2), 4),
        ({"nproc": 2}, node(4, 16), 8),
    ],
)
def test_automatic_slots_follow_the_cores_and_the_memory(ddp, ready, expected):
    assert count_slots(DDPConfig(**ddp), [ready]) == expected


@pytest.mark.parametrize(
    ("ddp", "ready", "message"),
    [
        ({"nproc": 4}, node(2, 8), "needs 4 GPUs"),
        ({"accelerator": "cuda"}, node(0, 8), "finds no GPU"),
        ({}, node(0, 8, error="The driver is too old."), "too old. To .* ddp.accelerator=cpu"),
        ({"nproc": 3, "shards": 4}, node(0, 8), "cannot be divided among 3"),
    ],
)
def test_devices_that_are_not_there_are_refused(ddp, ready, message):
    with pytest.raises(tftexp.InputError, match=message):
        plan_slots(DDPConfig(**ddp), [ready], 1, None)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 7), ({"sampler": optuna.samplers.RandomSampler()}, 20), ({"listed": True}, 20), ({"n_jobs": 12}, 12)],
)
def test_automatic_slots_leave_a_sampler_results_to_learn_from(settings, expected):
    assert Search(None, **{"n_jobs": "auto", **settings}).trials_at_a_time(room=32, total=20) == expected


def test_a_slot_sees_only_its_own_of_the_devices_that_the_user_left_visible(monkeypatch):
    cuda, hip = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
    monkeypatch.delenv(cuda, raising=False)
    assert visible_devices((3, 1, 3)) == {cuda: "3,1"}
    monkeypatch.setenv(cuda, "4, 5,GPU-ab,7")
    assert [visible_devices(gpus)[cuda] for gpus in ((0, 1), (2, 3), ())] == ["4,5", "GPU-ab,7", ""]
    monkeypatch.setenv(hip, "2,6")
    assert visible_devices((1,)) == {hip: "6", cuda: "6"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert count_cores(tmp_path) == expected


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
@pytest.mark.cold
def test_many_trials_leave_memory_files_and_processes_level(tmp_path, new_store):
    def task(cfg, trial):
        ballast = torch.ones(5_000_000)
        for step in range(2):
            trial.report(cfg.x * ballast[0], step)

    def measure(study, trial):
        (server,) = [child for child in psutil.Process().children() if "tftexp.runner.launch.server" in child.cmdline()]
        levels.append((len(server.children(recursive=True)), server.num_fds(), psutil.Process().num_threads()))
        sizes.append((server.memory_info().rss, psutil.Process().memory_info().rss, psutil.Process().num_fds()))

    levels, sizes = [], []
    options = {"nproc": 2, "callbacks": [measure], "mlflow": {"tracking_uri": new_store(tmp_path)}}
    study = tftexp.tune(task, {"x": "interval(0, 1)"}, n_trials=30, **options)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert {level[0] for level in levels} == {0}
    assert all(late <= early + 2 for early, late in zip(levels[9], levels[-1], strict=True))
    assert all(late - early < most for early, late, most in zip(sizes[9], sizes[-1], (5e6, 40e6, 5), strict=True))
