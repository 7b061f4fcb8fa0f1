"""Listed seeds are replicates of a setting."""

import json
import shutil
import statistics
import sys
from pathlib import Path

import cloudpickle
import optuna
import pandas as pd
import pytest
import yaml
from omegaconf import OmegaConf
from optuna.trial import TrialState
from support import mlflow_runs

import tftexp
from tftexp.cli import status
from tftexp.runner.sweep.entry import with_replicates
from tftexp.runner.sweep.grammar import parse_parameter
from tftexp.runner.sweep.opening import open_study_store
from tftexp.runner.sweep.plan import Search
from tftexp.runner.sweep.space import Space

cloudpickle.register_pickle_by_value(sys.modules[__name__])

# `lucky` has the best single trial, `steady` the best mean, and `fragile` the best mean of the seeds that it survives.
VALUES = {"lucky": (1.0, 9.0), "fragile": (2.0, None), "steady": (4.0, 3.0)}


class Replicated(tftexp.Task):
    def __call__(self, cfg, trial):
        assert trial.seed == cfg.seed
        (trial.checkpoint_dir / "weights").touch()
        trial.report(VALUES[cfg.name][cfg.seed], step=0)

    def finish(self, cfg, sweep):
        return {"order": [trial.number for trial in sweep.best]}


@pytest.mark.slow
def test_settings_are_ranked_by_their_mean_and_no_lucky_seed_is_announced(tmp_path, new_store, capsys):
    uri, space = new_store(tmp_path), {"name": list(VALUES), "seed": [0, 1]}
    pruner = optuna.pruners.ThresholdPruner(upper=0)
    tftexp.tune(Replicated(), space, pruner=pruner, keep_checkpoints=2, nproc=1, dir="s", mlflow={"tracking_uri": uri})
    assert pd.read_csv("s/trials.csv")["state"].tolist() == ["COMPLETE"] * 3 + ["FAIL"] + ["COMPLETE"] * 2
    table, spread = pd.read_csv("s/settings.csv"), statistics.stdev(VALUES["steady"])
    assert table[["name", "mean", "seeds", "failed", "trials"]].to_numpy().tolist() == [
        ["steady", 3.5, 2, 0, "4 5"],
        ["lucky", 5.0, 2, 0, "0 1"],
        ["fragile", 2.0, 1, 1, "2 3"],
    ]
    summary = json.loads(Path("s/summary.json").read_text())
    assert (summary["best_value"], summary["best_params"]) == (3.5, {"name": "steady"})
    assert summary["best_setting"] == {"std": spread, "seeds": 2, "trials": [5, 4]}
    assert summary["order"] == [5, 4, 0, 1, 2]
    assert all(Path(f"s/{number}/checkpoints/weights").exists() for number in (4, 5))
    assert yaml.safe_load(Path("s/optimization_results.yaml").read_text())["best_value"] == 3.5
    _, (parent,), _ = mlflow_runs(uri)
    assert parent.data.metrics == {"best_value": 3.5, "best_value_std": spread}
    assert parent.data.tags["best.name"] == "steady" and "best.seed" not in parent.data.tags
    screen = capsys.readouterr().out.partition("Trials:")[2]
    assert "3.5     0.70711    2/2  name=steady" in screen and "name=fragile (1 failed)" in screen
    assert "seed=" not in screen
    status.main(["s"])
    assert "Best setting: mean 3.5, std 0.70711, of trials 4 5  name=steady" in capsys.readouterr().out


def run(folder, specs, n_trials, stop=None, replicates=True):
    """The parameters of a sweep that runs in the study alone, and is killed in the trial `stop`."""
    space = Space({name: parse_parameter(name, spec) for name, spec in specs.items()}, OmegaConf.create())
    search = Search(space, n_trials, sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=3))
    search = with_replicates(search, folder) if replicates else search
    with open_study_store(search, folder, seed=0, single=False) as store:
        store.check_resume({}, {})
        while store.has_work:
            trial, values, _ = store.ask()
            if trial.number == stop:
                break
            store.end(trial, TrialState.COMPLETE, [sum(values.values())])
        return [trial.params for trial in store.records()]


SAMPLED = {"x": "interval(0, 1)", "seed": "range(0, 3)"}


def test_each_sampled_setting_runs_on_every_seed_across_a_resume(tmp_path):
    whole = run(tmp_path / "whole", SAMPLED, 8)
    assert [params["seed"] for params in whole] == [0, 1, 2] * 3
    assert [len({params["x"] for params in whole[start : start + 3]}) for start in (0, 3, 6)] == [1, 1, 1]
    assert len({params["x"] for params in whole}) == 3
    run(tmp_path / "killed", SAMPLED, 6, stop=4)
    assert run(tmp_path / "killed", SAMPLED, 8) == whole


def test_a_sweep_that_began_by_searching_the_seed_goes_on_so(tmp_path):
    run(tmp_path / "old", SAMPLED, 2, replicates=False)
    study = optuna.load_study(study_name="tftexp", storage=f"sqlite:///{tmp_path}/old/study.db")
    study.set_user_attr("tftexp", {k: v for k, v in study.user_attrs["tftexp"].items() if k != "replicates"})
    shutil.copytree(tmp_path / "old", tmp_path / "same")
    run(tmp_path / "old", SAMPLED, 3)
    assert run(tmp_path / "old", SAMPLED, 4) == run(tmp_path / "same", SAMPLED, 4, replicates=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "n_trials", "seeds"),
    [
        ("model.hidden_size=8,16,32 seed=0,1,2", 9, [0, 1, 2]),
        ("template=grid seed=0,1", 12, [0, 1]),
        ("seed=0,1 hydra.sweeper.n_trials=1", 1, [0, 1]),
        ("seed=int(interval(0,99))", 8, []),
    ],
)
def test_a_command_line_with_seeds_plans_whole_settings(planned, command, n_trials, seeds):
    search = planned(*command.split(), check=False)
    assert (search.n_trials, list(search.seeds)) == (n_trials, seeds)
    assert isinstance(search.pruner, optuna.pruners.NopPruner) == bool(seeds)
    assert search.max_initial_failures == 3 * max(1, len(seeds))
