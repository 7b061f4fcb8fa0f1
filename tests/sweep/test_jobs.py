"""The jobs that a task starts outside its study. They meet through files, so each test hangs unless they overlap."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path

import cloudpickle
import psutil
import pytest

import tftexp
from tftexp.runner.launch.devices import count_cores

cloudpickle.register_pickle_by_value(sys.modules[__name__])
pytestmark = [pytest.mark.slow, pytest.mark.skipif(count_cores() < 2, reason="needs two cores")]


def tune(task, **options):
    options = {"mlflow": {"enabled": False}, "ddp": {"accelerator": "cpu"}, "dir": "sweep"} | options
    tftexp.tune(task, {"x": [1, 2]}, n_trials=2, **options)
    return json.loads(Path("sweep/summary.json").read_text())


def meet(own, other, cfg, trial):
    Path(own).write_text(str(os.getpid()))
    while not Path(other).exists():
        time.sleep(0.01)
    return [trial.world_size, int(os.environ["OMP_NUM_THREADS"])]


class Base(tftexp.Task):
    always_reports = False

    def __call__(self, cfg, trial):
        return cfg.x


class Chained(Base):
    def start_early(self, cfg, sweep):
        def follow():
            sweep.start(partial(meet, "second", "trial"), cfg, name="second")

        sweep.start(lambda cfg, trial: trial.report(1.0, 0), cfg, name="first", then=follow)
        sweep.start(lambda cfg, trial: 1 / 0, cfg, name="fails", then=Path("never").touch)

    def __call__(self, cfg, trial):
        meet("trial", "second", cfg, trial)
        return cfg.x


def test_a_chain_of_jobs_advances_during_a_trial_and_a_failed_one_harms_no_trial():
    assert tune(Chained())["trials"]["complete"] == 2
    assert not Path("never").exists() and "ZeroDivisionError" in Path("sweep/fails/logs/rank0.log").read_text()
    assert [log.name for log in Path("sweep/second/logs").glob("rank*")] == ["rank0.log"]


class Halves(Base):
    def finish(self, cfg, sweep):
        waits = [sweep.start(partial(meet, *names), cfg, name=names[0], half=True) for names in ("ab", "ba")]
        failing = sweep.start(lambda cfg, trial: 1 / 0, cfg, name="fails", half=True)
        with pytest.raises(tftexp.SweepError, match=r"fails failed.*ZeroDivisionError"):
            failing()
        return {"cores": [ranks * threads for ranks, threads in (wait() for wait in waits)]}


def test_two_jobs_share_the_cores_and_a_failure_is_raised_where_it_is_asked_for(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    first, second = tune(Halves())["cores"]
    assert first == second <= count_cores() // 2


class Unwanted(Base):
    def start_early(self, cfg, sweep):
        sweep.start(partial(meet, "endless", "never"), cfg, name="endless")

    def finish(self, cfg, sweep):
        return {"met": sweep.run(partial(meet, "last", "endless"), cfg, name="last")}


def test_a_job_that_nobody_waits_for_is_stopped():
    assert tune(Unwanted())["met"]
    assert not psutil.pid_exists(int(Path("endless").read_text()))


class Eager(Base):
    def start_early(self, cfg, sweep):
        Path("early").touch()


@pytest.mark.parametrize(("options", "is_early"), [({}, True), ({"timeout": 600}, False)])
def test_a_time_budget_goes_to_the_trials(options, is_early):
    tune(Eager(), **options)
    assert Path("early").exists() == is_early
