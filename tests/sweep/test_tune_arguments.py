"""What `tune` and `run` make of their arguments, across a resume too."""

import os
import signal
import sys
import time

import cloudpickle
import optuna
import pytest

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
    assert "tftexp.tune resumes from dir=" in capsys.readouterr().out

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
