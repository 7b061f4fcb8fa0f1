"""What each released version stored still opens, whole. make.py made the archives."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf
from released.make import STORE_HOME, drop_in_loaders, move_models, move_store
from support import QUANTILE_COLUMNS, ROOT, curve, mlflow_runs, results, train

import tftexp
from tftexp.forecast.pipeline.settings import training_key
from tftexp.forecast.pipeline.stored import digest

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"), key=lambda archive: archive.stem)
each_release = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
pytestmark = pytest.mark.slow


def read(forecast):
    table = pd.read_csv(forecast)
    return table.assign(**{name: pd.to_datetime(table[name]) for name in ("day", "origin") if name in table})


def test_a_released_version_has_an_archive():
    assert ".dev" in tftexp.__version__ or tftexp.__version__ in [archive.stem for archive in ARCHIVES]


@each_release
def test_a_saved_model_gives_the_forecast_that_it_gave_then(archive):
    shutil.unpack_archive(archive)
    forecast = tftexp.Forecaster.load("sweep/best").predict("sales.csv")
    stored = read("sweep/forecast.csv")
    pd.testing.assert_frame_equal(forecast[list(stored)], stored, check_dtype=False, rtol=1e-4)


@each_release
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_saved_model_of_each_kind_of_table_gives_the_forecast_that_it_gave_then(archive):
    shutil.unpack_archive(archive)
    folders = sorted(Path("models").iterdir())
    assert len(folders) >= 4
    for folder in folders:
        forecast = tftexp.Forecaster.load(folder / "best").predict(folder / "table.csv")
        stored = pd.read_csv(folder / "forecast.csv")
        assert list(forecast) == list(dict.fromkeys([*stored, "origin"]))
        numbers = list(stored.select_dtypes(float))
        assert set(QUANTILE_COLUMNS) <= set(numbers)
        np.testing.assert_allclose(forecast[numbers], stored[numbers], 1e-4, 1e-4, err_msg=folder.name)


@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda archive: archive.stem)
def test_an_updated_model_gives_the_totals_that_it_gave_then(archive):
    shutil.unpack_archive(archive)
    totals, stored = (
        tftexp.Forecaster.load("update/model").predict("sales.csv", by=[], over=7),
        read("update/totals.csv"),
    )
    pd.testing.assert_frame_equal(totals[list(stored)], stored, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("archive", ARCHIVES[-1:], ids=lambda archive: archive.stem)
@pytest.mark.parametrize("family", ["chronos2", "custom"])
def test_a_model_with_code_or_weights_of_its_own_gives_the_forecast_that_it_gave_then(archive, family, monkeypatch):
    shutil.unpack_archive(archive)
    move_models(Path("families"), STORE_HOME, str(Path("families").absolute()))
    monkeypatch.syspath_prepend(Path("families").absolute())
    forecast = tftexp.Forecaster.load(f"families/{family}/best", trust_code=True).predict("sales.csv")
    pd.testing.assert_frame_equal(forecast, read(f"families/{family}/forecast.csv"), check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("archive", ARCHIVES[-1:], ids=lambda archive: archive.stem)
def test_a_finished_sweep_runs_again_and_keeps_its_results_and_its_runs(archive, tmp_path):
    shutil.unpack_archive(archive)
    home = tmp_path / "mlflow"
    move_store(home, STORE_HOME, str(home))
    (home / "sweep/best/notes.txt").write_text("mine")
    done = train(*json.loads((home / "arguments.json").read_text()), cwd=home)
    assert done.returncode == 0, done.stdout + done.stderr
    assert results(home / "sweep") == results(home) and (home / "sweep/best/notes.txt").read_text() == "mine"
    pd.testing.assert_frame_equal(read(home / "sweep/forecast.csv"), read(home / "forecast.csv"), rtol=1e-4)
    _, parents, runs = mlflow_runs(f"sqlite:///{home / 'mlflow.db'}")
    assert (len(parents), len(runs)) == (1, 2)


@pytest.mark.parametrize("archive", ARCHIVES[-1:], ids=lambda archive: archive.stem)
def test_a_sweep_whose_space_was_narrowed_resumes_in_that_space(archive, tmp_path):
    shutil.unpack_archive(archive)
    home = tmp_path / "narrowed_sweep"
    done = train(*json.loads((home / "arguments.json").read_text()), "finish.refit=false", cwd=home)
    assert done.returncode == 0, done.stdout + done.stderr
    found, expected = (pd.read_csv(home / folder / "trials.csv") for folder in ("out", "expected"))
    assert found["trainer.length_factor"].max() == 1.5 and "model.effects" not in found
    pd.testing.assert_frame_equal(*(one.drop(columns=["value", "seconds"]) for one in (found, expected)))


@each_release
def test_a_killed_sweep_resumes_from_its_checkpoint_and_keeps_its_trials(archive, new_store, tmp_path):
    shutil.unpack_archive(archive)
    uri, before, points = new_store(tmp_path), results("sweep"), Path("sweep/2/metrics.jsonl").read_text()
    done = train(*json.loads(Path("arguments.json").read_text()), "hydra.sweeper.n_trials=4", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning" not in done.stdout

    after = results("sweep")
    assert [row["state"] for row in after] == ["COMPLETE"] * 4
    assert after[:2] == before[:2] and len({row["model.learning_rate"] for row in after}) == 4
    assert "'optimizer_steps': 40" in Path("sweep/2/logs/rank0.log").read_text()
    assert Path("sweep/2/metrics.jsonl").read_text().startswith(points)
    client, _, runs = mlflow_runs(uri)
    assert [len(curve(client, run)) for run in runs] == [3] * 4
    assert len(tftexp.Forecaster.load("sweep/best").predict("sales.csv")) == 21


@pytest.fixture(scope="module")
def later_version(tmp_path_factory):
    """The environment of a copy of tftexp that has other defaults, another search and another sampler."""
    package = tmp_path_factory.mktemp("later") / "tftexp"
    shutil.copytree(ROOT / "src" / "tftexp", package)
    for folder in ("conf", "multirun_templates"):
        shutil.copytree(ROOT / folder, package / folder)
    search = {"n_trials": 2, "params": {"model.lstm_layers": "choice(1, 2)", "model.hidden_size": "choice(4, 8)"}}
    for name, changes in {
        "config": {"seed": 7},
        "model/tft": {"hidden_size": 8, "hidden_continuous_size": 2, "learning_rate": 0.1, "search": search},
        "trainer/default": {"max_epochs": 2},
        "finish/default": {"calibrate": False, "ensemble": 1},
        "data/table": {"batch_size": 8, "fill": "zero"},
        "hydra/sweeper/sampler/tpe": {"n_startup_trials": 1},
    }.items():
        file = package / "conf" / f"{name}.yaml"
        OmegaConf.save(OmegaConf.to_container(OmegaConf.load(file)) | changes, file)
    pruners = package / "plugins" / "config.py"
    assert '"n_startup_trials": 2' in pruners.read_text()
    pruners.write_text(pruners.read_text().replace('"n_startup_trials": 2', '"n_startup_trials": 0'))
    return os.environ | {"PYTHONPATH": str(package.parent)}


@each_release
@pytest.mark.parametrize("part", ["default_sweep", "default_run"])
def test_an_old_command_resumes_with_the_defaults_that_it_began_with(archive, part, tmp_path, later_version):
    shutil.unpack_archive(archive)
    home = tmp_path / part
    done = train(*json.loads((home / "arguments.json").read_text()), cwd=home, env=later_version)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Continuing trial" in done.stdout and "Warning" not in done.stdout
    assert "trainer.max_epochs=6 (now 2)" in done.stdout
    # Another CPU rounds differently, and training carries the difference on. That way the released version misses its
    # own archive by 6% in a trial's value and 7% in a small quantile, but by only 1.5% over a column of quantiles.
    for name in ("trials.csv", "backtest.csv", "forecast.csv"):
        found, expected = (pd.read_csv(home / folder / name) for folder in ("out", "expected"))
        exact = expected.columns.difference(["value", "seconds", "mean", *QUANTILE_COLUMNS])
        pd.testing.assert_frame_equal(found[exact], expected[exact])
        if name == "trials.csv":
            pd.testing.assert_series_equal(found["value"], expected["value"], rtol=0.1)
        else:
            errors = (found[QUANTILE_COLUMNS] - expected[QUANTILE_COLUMNS]).abs().sum(skipna=False)
            assert (errors < 0.03 * expected[QUANTILE_COLUMNS].abs().sum()).all(), errors


LOAD_FROM_REGISTRY = """
import mlflow, pandas
mlflow.set_tracking_uri("sqlite:///mlflow/mlflow.db")
mlflow.pyfunc.load_model("models:/sales/1").predict(pandas.read_csv("sales.csv")).to_csv("served.csv", index=False)
import tftexp
print(tftexp.__file__)
"""


@each_release
@pytest.mark.parametrize("preamble", ["", "import tftexp"], ids=["its own code", "the installed code"])
def test_a_registered_mlflow_model_gives_the_forecast_that_it_gave_then(archive, preamble, tmp_path):
    shutil.unpack_archive(archive)
    move_store(tmp_path / "mlflow", STORE_HOME, str(tmp_path / "mlflow"))
    command = [sys.executable, "-c", preamble + LOAD_FROM_REGISTRY]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.strip() == tftexp.__file__) == bool(preamble)
    stored = pd.read_csv("mlflow/forecast.csv")
    pd.testing.assert_frame_equal(pd.read_csv("served.csv")[list(stored)], stored, rtol=1e-4)


@each_release
def test_a_stored_mlflow_store_keeps_its_runs(archive, tmp_path):
    shutil.unpack_archive(archive)
    move_store(tmp_path / "mlflow", STORE_HOME, str(tmp_path / "mlflow"))
    client, [parent], runs = mlflow_runs(f"sqlite:///{tmp_path / 'mlflow' / 'mlflow.db'}")
    best = [min(point.value for point in client.get_metric_history(run.info.run_id, "objective")) for run in runs]
    assert best == pytest.approx([float(row["value"]) for row in results("mlflow")])
    assert "<html" in Path(client.download_artifacts(parent.info.run_id, "report.html", ".")).read_text()


@each_release
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_checkpoint_of_the_drop_in_gives_the_forecast_that_it_gave_then(archive):
    from pytorch_forecasting import TemporalFusionTransformer

    shutil.unpack_archive(archive)
    model = TemporalFusionTransformer.load_from_checkpoint("drop_in/best.ckpt").eval()
    inputs, _ = next(iter(drop_in_loaders("sales.csv")[1]))
    np.testing.assert_allclose(model(inputs).prediction.detach(), np.load("drop_in/forecast.npy"), rtol=1e-4)


@each_release
def test_a_pickled_wrapped_model_loads_as_the_plain_model(archive):
    import torch

    shutil.unpack_archive(archive)
    model = torch.load("wrapped/model.pt", weights_only=False)
    assert type(model) is torch.nn.Linear
    np.testing.assert_allclose(model(torch.eye(3)).detach(), np.load("wrapped/output.npy"), rtol=1e-6)


@each_release
def test_a_stored_sweeps_refits_are_found_again(archive, planned):
    shutil.unpack_archive(archive)
    planned(*json.loads(Path("arguments.json").read_text()), multirun=False)
    [panel] = Path("sweep/data").iterdir()
    for refit in (refits := list(Path("sweep/finish").glob("refit-[0-9]*"))):
        _, number, _, key = refit.name.split("-")
        cfg = planned.plan.as_started(planned.plan.compose(0, {}), Path("sweep", number)).cfg
        assert digest(panel.name, Path("sweep", number, "checkpoints/model"), training_key(cfg)) == key
    assert refits
