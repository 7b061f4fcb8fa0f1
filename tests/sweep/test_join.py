"""Several drivers on one study."""

import contextlib
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import optuna
import psutil
import pytest
import warm
from omegaconf import OmegaConf
from optuna.trial import TrialState
from support import TRAIN, files_in, mlflow_runs, read_trials, started, steps, toy, wait_for

import tftexp
from tftexp.ownership import OwnedFolder
from tftexp.runner.sweep.crew import Displaced
from tftexp.runner.sweep.grammar import parse_parameter
from tftexp.runner.sweep.opening import open_study_store
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.space import Space
from tftexp.runner.sweep.status import read_status

pytestmark = pytest.mark.slow


def test_a_third_driver_takes_over_from_a_dead_one_and_a_suspended_one(tmp_path, postgres, new_store):
    uri, sweep = new_store(tmp_path), tmp_path / "s"
    command = [*TRAIN, "-m", toy("Held"), "+lr=interval(0.01,0.4)", "ddp.nproc=2", "hydra/sweeper/pruner=none"]
    command += [f"hydra.sweeper.storage='{postgres}'", f"mlflow.tracking_uri={uri}", f"hydra.sweep.dir={sweep}"]
    command += ["hydra.sweeper.join=true", "hydra.sweeper.lease=8", "hydra.sweeper.n_trials=4"]
    homes = [tmp_path / name for name in ("dead", "suspended", "third")]
    for home in homes:
        home.mkdir()
    with contextlib.ExitStack() as stack:
        with warm.cold():
            dead, suspended = (stack.enter_context(started(command, home)) for home in homes[:2])
        wait_for(lambda: all((home / "waiting").exists() for home in homes[:2]) or dead.poll(), "both gates")
        status = read_status(sweep)
        assert (status.state, [trial.last_step for trial in status.trials]) == ("running", [1, 1]), dead.output()
        asleep = [process := psutil.Process(suspended.pid), *process.children(recursive=True)]
        for process in asleep:
            process.send_signal(signal.SIGSTOP)
        dead.kill()
        (homes[2] / "open").touch()
        third = stack.enter_context(started(command, homes[2]))
        assert third.wait(200) == 0, third.output()
        name = json.loads((sweep / "sweep.json").read_text())["study_name"]
        study = optuna.load_study(study_name=name, storage=postgres)
        trials, folders = study.trials, [files_in(sweep / str(number)) for number in range(4)]

        (homes[1] / "open").touch()
        for process in reversed(asleep):  # The ranks first, so that they train and save before their driver knows.
            process.send_signal(signal.SIGCONT)
            time.sleep(0.3)
        assert suspended.wait(100) == 0 and "It joins again" in suspended.output(), suspended.output()
    assert study.trials == trials and [files_in(sweep / str(number)) for number in range(4)] == folders
    assert [(row["number"], row["state"]) for row in read_trials(sweep)] == [(n, "COMPLETE") for n in "0123"]
    assert [json.loads(folder["rank1.json"])["start"] for folder in folders] == [2, 2, 0, 0]
    assert sorted(path.name for path in sweep.glob("[0-9]*")) == list("0123")
    assert (sweep / "finished").read_text() == "third\n" and read_status(sweep).state == "finished"
    client, (parent,), runs = mlflow_runs(uri)
    assert [run.info.status for run in (parent, *runs)] == ["FINISHED"] * 5
    assert [steps(client, run) for run in runs] == [[0, 1, 2, 3]] * 4


def joined(folder, specs, n_trials, **options):
    space = Space({name: parse_parameter(name, spec) for name, spec in specs.items()}, OmegaConf.create())
    return open_study_store(Search(space, n_trials, **{"join": True, **options}), folder, seed=0, single=False)


def test_drivers_on_sqlite_share_the_total_repeat_no_setting_and_one_finishes(tmp_path):
    starting, all_in = threading.Lock(), threading.Barrier(3, timeout=100)

    def drive(_):
        with contextlib.ExitStack() as stack:
            with starting:
                store = stack.enter_context(joined(tmp_path, {"x": "range(0, 14)"}, 12))
                store.check_resume({}, {})
            all_in.wait()
            while asked := store.ask():
                store.end(asked[0], TrialState.COMPLETE, [asked[1]["x"]])
            while (step := store.next_step(lambda: False, is_out_of_time=False)) == "wait":
                time.sleep(0.05)
            if step == "finish":
                store.mark_finished()
            return step, [trial.params["x"] for trial in store.records()]

    with ThreadPoolExecutor(3) as threads:
        endings = sorted(threads.map(drive, range(3)))
    assert [step for step, _ in endings] == ["finish", "leave", "leave"]
    assert len(endings[0][1]) == len(set(endings[0][1])) == 12
    with joined(tmp_path, {}, 1), pytest.raises(tftexp.InputError, match="Another driver"):
        joined(tmp_path, {}, 1, join=False).__enter__()


def test_a_driver_that_stalls_inside_a_write_neither_blocks_the_others_nor_completes_it(tmp_path, postgres):
    options = {"storage": postgres, "study_name": "team", "lease": 2}
    with joined(tmp_path, {}, 2, **options) as slow, joined(tmp_path, {}, 2, **options) as other:
        slow.check_resume({}, {})
        trial, _, _ = slow.ask()
        with pytest.raises(Displaced), slow.crew.transaction(), ThreadPoolExecutor(1) as thread:
            slow.note(trial, {"by": "the slow one"})
            assert thread.submit(other.ask).result(30)[0].number == 1
        assert [trial.user_attrs for trial in other.study.trials] == [{}, {}]


def test_a_file_that_another_driver_has_just_listed_and_written_is_no_strangers(tmp_path):
    first, second = OwnedFolder(tmp_path), OwnedFolder(tmp_path)
    first.claim(["*.log"])
    (tmp_path / "node0.log").touch()
    first.write_text("trials.csv", "number")
    second.claim(["*.log"])
    second.check(["trials.csv"])
    assert second.holds("trials.csv")


def test_joining_needs_a_sweep_that_the_others_can_name(planned, capsys):
    with pytest.raises(tftexp.InputError, match="same `dir`"):
        tftexp.tune(print, join=True)
    with pytest.raises(tftexp.InputError, match="PostgreSQL"):
        joined(Path("s"), {}, 1, storage=optuna.storages.InMemoryStorage()).__enter__()
    with pytest.raises(SystemExit):
        planned("hydra.sweeper.join=true")
    assert "Add hydra.sweep.dir" in capsys.readouterr().err
