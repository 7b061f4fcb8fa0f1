"""Whole sweeps through train.py: small tables, the default search, the basic sweeper and the templates."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import yaml
from panels import table, weekly
from support import ROOT, results, train

import tftexp
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.features.batches import Windows
from tftexp.forecast.models.registry import load_model
from tftexp.forecast.models.tft import TFTConfig
from tftexp.forecast.models.trainer_config import TrainerConfig

pytestmark = pytest.mark.slow
SEARCH_ONLY = [f"finish.{step}=false" for step in ("calibrate", "refit", "backtest", "forecast", "explain", "report")]
SMALL = ["-m", "data.path=../sales.csv", "data.target=sales", "data.horizon=6", "data.batch_size=10", *SEARCH_ONLY]
SMALL += ["finish.ensemble=1", "mlflow.enabled=false", "hydra.sweep.dir=sweep"]


@pytest.fixture(scope="module")
def new_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("tft_sweeps")
    weekly((100, 100, 70)).to_csv(root / "sales.csv", index=False)

    def make(name):
        (root / name).mkdir()
        return root / name

    return make


def sweep(folder, *overrides):
    result = train(*overrides, cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return results(folder / "sweep")


def test_a_small_table_of_random_walks_keeps_the_linear_median(tmp_path):
    walks = 100 + np.random.default_rng(0).normal(size=(4, 200)).cumsum(axis=1)
    table({f"s{i}": walk for i, walk in enumerate(walks)}).to_csv("walks.csv", index=False)
    overrides = ["data.path=walks.csv", "data.horizon=6", "trainer.max_epochs=2", "mlflow.enabled=false"]
    done = train(*overrides, "data.test_origins=8", "hydra.run.dir=run", cwd=tmp_path)
    assert "Its median is the linear forecast" in done.stdout, done.stdout + done.stderr
    mase = pd.read_csv("run/scores/overall.csv", index_col="model")["mase"]
    assert mase["chosen"] < 1.1 * mase["last_value"]

    panel, model = Panel.load(next(Path("run/data").iterdir())), load_model("run/best/members/0")
    linear = Windows(panel, model.preprocessor).make_batch(np.arange(4), panel.lengths).base
    forecast = pd.read_csv("run/forecast.csv")
    assert forecast["q0.5"].to_numpy() == pytest.approx(linear.flatten().numpy(), rel=1e-5)
    assert (forecast["q0.9"] > forecast["q0.1"] + 1).all()
    served = tftexp.Forecaster.load("run/best").predict("walks.csv")
    assert served["q0.5"].to_numpy() == pytest.approx(forecast["q0.5"].to_numpy(), rel=1e-9)


def test_the_default_search_leaves_out_idle_keys_and_ends_when_only_noise_differs(new_folder):
    folder = new_folder("adaptive")
    # With no learning, all trials forecast almost alike.
    command = [
        *SMALL,
        "trainer.max_epochs=1",
        "trainer.limit_train_batches=1",
        "model.learning_rate=1e-9",
        "data.split=series",
        "ddp.nproc=1",
    ]
    done = train(*command, "hydra/sweeper/pruner=none", cwd=folder)
    assert "The search ends after 5 of 8 trials, which differ by no more than noise" in done.stdout, done.stderr
    searched = {key for key in results(folder / "sweep")[0] if "." in key}
    assert searched == {"model.hidden_size", "model.dropout", "model.context_factor", "model.inputs"}
    assert len(sweep(folder, *command, "hydra/sweeper/pruner=none", "hydra.sweeper.n_trials=6")) == 6


def test_the_default_search_shortens_its_long_trials_on_a_costly_table(tmp_path):
    hours = pd.date_range("2024-01-01", periods=3000, freq="h")
    pd.DataFrame({"hour": hours, "load": hours.hour + np.random.default_rng(0).normal(size=3000)}).to_csv(
        "load.csv", index=False
    )
    command = ["-m", "data.path=load.csv", "data.target=load", "data.horizon=24", "data.batch_size=4", *SEARCH_ONLY]
    command += ["finish.ensemble=1", "mlflow.enabled=false", "hydra.sweep.dir=sweep", "trainer.max_epochs=1"]
    command += ["ddp.nproc=1", "hydra/sweeper/pruner=none"]
    rows = sweep(tmp_path, *command, "hydra.sweeper.n_trials=2")
    assert [float(row["trainer.length_factor"]) for row in rows] == [1.0, 1.5]
    trials = optuna.load_study(study_name=None, storage="sqlite:///sweep/study.db").trials[:2]
    assert trials[1].distributions["trainer.length_factor"].choices == (0.4, 1.0, 1.5)
    # Batches, times windows in a batch, times steps of context and horizon.
    assert [trial.user_attrs["time_steps_trained"] for trial in trials] == [19 * 4 * (48 + 24), 29 * 4 * (24 + 24)]


def test_the_basic_sweeper_runs_one_job_for_each_value_on_two_ranks(new_folder):
    folder = new_folder("basic")
    short = ["trainer.max_epochs=1", "trainer.limit_train_batches=2", "ddp.nproc=2"]
    done = train(*SMALL, *short, "hydra/sweeper=basic", "data.validation_origins=1,2", cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    jobs = sorted(path for path in (folder / "sweep").iterdir() if path.name.isdecimal())
    assert [yaml.safe_load((job / "config.yaml").read_text())["data"]["validation_origins"] for job in jobs] == [1, 2]
    assert all((job / name).exists() for job in jobs for name in ("checkpoints/best.ckpt", "logs/rank1.log", "best"))


@pytest.mark.parametrize(
    ("template", "mistake", "message"),
    [
        ("quick", "data.validation_origins=1,2", "data.validation_origins cannot be searched"),
        ("grid", "task.objective=wql,mase", "task.objective cannot be searched"),
        ("thorough", "hydra.sweeper.direction=maximize", "needs hydra.sweeper.direction=minimize"),
    ],
)
def test_a_valid_template_with_a_mistake_is_refused_before_any_trial(new_folder, template, mistake, message):
    """These refusals come after the template's own space has been checked."""
    folder = new_folder(template)
    result = train(*SMALL, f"template={template}", mistake, cwd=folder)
    assert result.returncode != 0
    assert message in result.stdout + result.stderr
    assert not (folder / "sweep" / "0").exists()


@pytest.mark.parametrize("path", ["multirun_templates/thorough", "multirun_templates/multi-objective"])
def test_a_first_trial_is_the_untuned_model(path):
    groups = {"model": TFTConfig(), "trainer": TrainerConfig()}
    defaults = {f"{name}.{key}": value for name, group in groups.items() for key, value in asdict(group).items()}
    (first,) = yaml.safe_load((ROOT / f"{path}.yaml").read_text())["hydra"]["sweeper"]["enqueue"]
    assert first.items() <= defaults.items()
