"""What `tune` and `run` make of their arguments, across a resume too."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import cloudpickle
import optuna
import pytest
from support import mlflow_runs

import tftexp

cloudpickle.register_pickle_by_value(sys.modules[__name__])

QUIET = {"nproc": 1, "mlflow": {"enabled": False}, "dir": "sweep"}


class Finishing(tftexp.Task):
    free_on_resume = ("paths",)

    def __init__(self):
        self.driver = os.getpid()

    def __call__(self, cfg, trial):
        if not (trial.dir.parent / "stopped").exists():
            (trial.dir.parent / "stopped").touch()
            os.kill(self.driver, signal.SIGINT)
            time.sleep(60)
        trial.set_user_attr("saw", [cfg.width, cfg.paths.data])
        with pytest.raises(tftexp.InputError, match="'dir' is tftexp's own"):
            trial.set_user_attr("dir", "elsewhere")
        return cfg.x

    def finish(self, cfg, sweep):
        return {"lines": [f"Widths: {[sweep.config(trial).width for trial in sweep.trials[1:]]}"]}


def space(trial):
    x = trial.suggest_float("x", 0, 1)
    if trial.number == 0:
        raise optuna.TrialPruned
    return {"x": x}


@pytest.mark.slow
def test_an_interrupted_trial_keeps_its_settings_and_a_space_may_reject_a_trial(capsys):
    with pytest.raises(KeyboardInterrupt):
        tftexp.tune(Finishing(), space, config={"width": 8, "paths": {"data": "old"}}, n_trials=3, **QUIET)
    assert "To resume:\n  tftexp.tune(..., dir=" in capsys.readouterr().out

    config = {"width": 16, "paths": {"data": "moved"}}
    study = tftexp.tune(Finishing(), space, config=config, n_trials=3, seed=1, **QUIET)
    assert [trial.state.name for trial in study.trials] == ["PRUNED", "COMPLETE", "COMPLETE"]
    assert [trial.user_attrs["saw"] for trial in study.trials[1:]] == [[8, "moved"], [16, "moved"]]
    output = capsys.readouterr().out
    assert "width was 8 and is now 16" in output and "seed was 0 and is now 1" in output and "paths" not in output
    assert "Widths: [8, 16]" in output


@pytest.mark.slow
def test_a_setting_may_follow_one_that_only_the_search_gives():
    study = tftexp.tune(lambda cfg, trial: cfg.least, {"lr": [0.5]}, config={"least": "${lr}"}, n_trials=1, **QUIET)
    assert study.best_value == 0.5


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (tftexp.run, {}, r"Use tune\(task, n_trials=1\)"),
        (tftexp.tune, {"config": {"least": "${lr}"}}, "Give that key a value"),
        (tftexp.tune, {"ddp": {"nproc": 2}}, "number of ranks once"),
        (tftexp.tune, {"study": optuna.create_study(), "direction": "maximize"}, "create_study"),
    ],
)
def test_arguments_that_would_be_ignored_are_refused(function, arguments, message):
    with pytest.raises(tftexp.InputError, match=message):
        function(Finishing(), **arguments, **QUIET)


class Adapting(tftexp.Task):
    always_reports = False

    def prepare(self, cfg, sweep):
        self.ranks = sweep.run(lambda cfg, trial: trial.world_size, cfg, name="probe")
        sweep.log({"ranks": self.ranks})
        sweep.warn(f"GPUs: {sweep.uses_gpus}, run: {sweep.mlflow_run}")
        return {}

    def describe_dataset(self):
        return {"name": "numbers", "digest": "abc", "source": "numbers.csv", "profile": {"rows": 3}}

    def __call__(self, cfg, trial):
        return cfg.x * self.ranks

    def finish(self, cfg, sweep):
        sweep.warn("at the end")
        return {}


@pytest.mark.slow
def test_prepare_can_run_log_and_warn(new_store, tmp_path, capsys):
    uri = new_store(tmp_path)
    study = tftexp.tune(Adapting(), {"x": [3, 4]}, n_trials=2, nproc=2, ddp={"accelerator": "cpu"}, dir="sweep")
    assert study.best_value == 2 * study.best_params["x"]
    warnings = ["GPUs: False, run: None", "at the end"]
    assert json.loads(Path("sweep/summary.json").read_text())["warnings"] == warnings
    before, _, last_screen = capsys.readouterr().out.partition("Trials: ")
    assert [text in before for text in warnings] == [True, False] and all(text in last_screen for text in warnings)
    _, [parent], _ = mlflow_runs(uri)
    assert parent.data.metrics["ranks"] == 2 and parent.inputs.dataset_inputs[0].dataset.name == "numbers"
