"""One 2-rank sweep in which each trial ends in another way."""

import contextlib
import io
import json
from pathlib import Path

import optuna
import psutil
import pytest
import toy_tasks
from support import alive, curve, mlflow_runs, read_trials

import tftexp

pytestmark = pytest.mark.slow

SCRIPT = [
    *("good", "bad", "memory", "kill", "exit", "nan", "inf", "text"),
    *("own group", "daemon", "kill agent", "kill server", "lone barrier", "slow rank 0"),
]
MOMENTUM = {"space": "interval(0, 0.5)", "when": {"optimizer": "sgd"}}


def line_of(comment):
    lines = Path(toy_tasks.__file__).read_text().splitlines()
    return f"toy_tasks.py:{next(number for number, line in enumerate(lines, 1) if line.endswith(comment))}"


class Sweep:
    def __init__(self, folder, uri):
        self.folder, self.uri, self.leftovers = folder, uri, {}
        children = psutil.Process().children()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            self.study = tftexp.tune(
                toy_tasks.scripted,
                {"x": "interval(0, 1)", "name": ["=1+1"], "optimizer": ["adam", "sgd"], "momentum": MOMENTUM},
                config={"script": SCRIPT, "momentum": 0.9},
                n_trials=len(SCRIPT),
                pruner=optuna.pruners.ThresholdPruner(upper=50),
                callbacks=[self.look_for_leftovers],
                nproc=2,
                dir=folder,
                mlflow={"tracking_uri": uri},
            )
        self.output = output.getvalue()
        self.new_children = set(psutil.Process().children()) - set(children)

    def look_for_leftovers(self, study, trial):
        pids = [int(pid) for file in self.folder.glob(f"{trial.number}/pid*") for pid in file.read_text().split()]
        self.leftovers[SCRIPT[trial.number]] = (len(pids), alive(pids))

    def __getitem__(self, act):
        return self.study.trials[SCRIPT.index(act)]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, new_store):
    folder = tmp_path_factory.mktemp("endings")
    return Sweep(folder / "sweep", new_store(folder))


def test_a_trial_is_worth_its_best_report_which_is_the_mean_over_ranks(sweep):
    assert sweep["good"].intermediate_values == {0: 5, 1: 2, 2: 4}
    assert sweep["good"].value == 2
    assert json.loads((sweep.folder / "summary.json").read_text())["best_trial"] == 0


def test_pruning_stops_all_ranks_at_one_step(sweep):
    assert sweep["bad"].state.name == "PRUNED"
    assert [(sweep.folder / "1" / f"step{rank}").read_text() for rank in (0, 1)] == ["1", "1"]
    assert "Traceback" not in "".join(log.read_text() for log in sweep.folder.glob("1/logs/*"))


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("memory", "rank 1: MemoryError: CUDA out of memory. Tried to allocate 2 GiB"),
        ("kill", "rank 1: killed by SIGKILL"),
        ("exit", "rank 1: SystemExit"),
        ("nan", "training diverged: the value at step 1 is nan"),
        ("inf", "training diverged: the task returned inf"),
        ("text", "rank 0: InputError: the task must return a number"),
    ],
)
def test_a_fault_costs_one_trial_and_is_named_in_one_line(sweep, act, cause):
    assert sweep[act].state.name == "FAIL"
    assert f"Trial {sweep[act].number} failed: {cause}" in sweep.output


@pytest.mark.parametrize("act", ["own group", "daemon", "kill agent", "kill server", "slow rank 0"])
def test_what_is_no_fault_of_the_task_costs_no_trial(sweep, act):
    assert (sweep[act].state.name, sweep[act].value) == ("COMPLETE", 2)


def test_a_collective_on_one_rank_is_named_with_its_line(sweep):
    failure = sweep["lone barrier"].user_attrs["failure"]
    assert failure.startswith("mismatched collectives: rank 0 called barrier at ")
    assert line_of("# the lone barrier") in failure
    assert "rank 1 called allreduce at " in failure


def test_no_process_outlives_its_trial(sweep):
    assert all(count >= 4 and not left for count, left in sweep.leftovers.values()), sweep.leftovers
    assert len(sweep.leftovers) == len(SCRIPT)
    assert not sweep.new_children


def test_noise_goes_to_the_ranks_logs(sweep):
    assert "noise" not in sweep.output
    assert all("noise" in (sweep.folder / "0" / "logs" / f"rank{rank}.log").read_text() for rank in (0, 1))


def test_trials_csv_agrees_with_the_study_and_keeps_text_as_text(sweep):
    rows = read_trials(sweep.folder)
    assert list(rows[0]) == ["number", "state", "value", "last_step", "seconds", "x", "name", "optimizer", "momentum"]
    assert [(row["state"], float(row["x"])) for row in rows] == [
        (trial.state.name, trial.params["x"]) for trial in sweep.study.trials
    ]
    assert rows[0]["name"] == "'=1+1"


def test_mlflow_has_one_closed_run_a_trial_that_agrees_with_optuna(sweep):
    client, (parent,), runs = mlflow_runs(sweep.uri)
    assert parent.info.status == "FINISHED"
    assert len(runs) == len(SCRIPT)
    for run, trial in zip(runs, sweep.study.trials, strict=True):
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.data.tags["optuna.state"] == trial.state.name
        assert run.info.status == ("FAILED" if trial.state.name == "FAIL" else "FINISHED")
        assert (float(run.data.params["x"]), run.data.tags["world_size"]) == (trial.params["x"], "2")
        assert run.data.tags["version.torch"]
        assert ("momentum" in run.data.params) == (trial.params["optimizer"] == "sgd")
        assert curve(client, run) == sorted(trial.intermediate_values.items())
        assert "never" not in run.data.metrics
        artifacts = ["config.yaml", "logs"] if trial.state.name == "FAIL" else ["config.yaml"]
        assert [file.path for file in client.list_artifacts(run.info.run_id)] == artifacts
    assert {run.data.params["optimizer"] for run in runs} == {"adam", "sgd"}
    (loss,) = (key for key in runs[0].data.metrics if key.startswith("loss _a_b_"))
    assert curve(client, runs[0], loss) == [(0, 5), (1, 2), (2, 4)]


def test_hangs_and_retries_and_the_removal_of_checkpoints(tmp_path):
    def task(cfg, trial):
        (trial.checkpoint_dir / "weights").touch()
        toy_tasks.scripted(cfg, trial)
        return -trial.number

    script = ["good", "flaky", "hang"]
    options = {"ddp": {"timeout": 5}, "mlflow": {"enabled": False}, "nproc": 2, "dir": tmp_path}
    study = tftexp.tune(task, config={"script": script}, n_trials=3, retries=1, keep_checkpoints=1, **options)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "FAIL"]
    failure = study.trials[2].user_attrs["failure"]
    assert failure.startswith("hung: no progress for 5 s")
    assert line_of("# the hang") in failure
    assert all("in scripted" in (tmp_path / "2" / "logs" / f"rank{rank}.log").read_text() for rank in (0, 1))
    assert [path.parts[-3] for path in tmp_path.glob("*/checkpoints/weights")] == ["1"]
