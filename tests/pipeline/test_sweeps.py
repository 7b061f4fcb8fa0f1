"""Whole sweeps through train.py: small tables, the default search, the basic sweeper and the templates."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import yaml
from panels import table, weekly
from support import ROOT, train

import tftexp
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


def test_a_small_table_of_random_walks_is_forecast_about_as_well_as_by_the_last_value(tmp_path):
    walks = 100 + np.random.default_rng(0).normal(size=(4, 200)).cumsum(axis=1)
    table({f"s{i}": walk for i, walk in enumerate(walks)}).to_csv("walks.csv", index=False)
    overrides = ["data.path=walks.csv", "data.horizon=6", "trainer.max_epochs=2", "mlflow.enabled=false"]
    overrides += ["finish.challengers=[{family:lightgbm,num_iterations:32}]", "finish.explain=false"]
    done = train(*overrides, "finish.report=false", "data.test_origins=8", "hydra.run.dir=run", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    mase = pd.read_csv("run/scores/overall.csv", index_col="model")["mase"]
    assert mase["chosen"] < 1.1 * mase["last_value"]

    forecast = pd.read_csv("run/forecast.csv")
    assert (forecast["q0.9"] > forecast["q0.1"] + 1).all()
    served = tftexp.Forecaster.load("run/best").predict("walks.csv")
    assert served["q0.5"].to_numpy() == pytest.approx(forecast["q0.5"].to_numpy(), rel=1e-9)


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
    assert first.items() <= (defaults | {"base": "linear", "scaler": "error"}).items()
