"""What each released version stored still opens, whole. make.py made the archives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import mlflow_runs, results, train

import tftexp
from tftexp.evaluate.tables import QUANTILE_COLUMNS

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))
each_release = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)


def test_this_version_has_an_archive():
    assert tftexp.__version__ in [archive.stem for archive in ARCHIVES]


@each_release
def test_a_saved_model_gives_the_forecast_that_it_gave_then(archive):
    shutil.unpack_archive(archive)
    forecast = tftexp.Forecaster.load("sweep/best").predict("sales.csv")
    stored = pd.read_csv("sweep/forecast.csv", parse_dates=["day"])
    pd.testing.assert_frame_equal(forecast, stored, check_dtype=False, rtol=1e-4)


@each_release
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_so_does_one_of_each_other_kind_of_table(archive):
    shutil.unpack_archive(archive)
    folders = sorted(Path("models").iterdir())
    assert len(folders) >= 4
    for folder in folders:
        forecast = tftexp.Forecaster.load(folder / "best").predict(folder / "table.csv")
        stored = pd.read_csv(folder / "forecast.csv")
        assert list(forecast) == list(stored)
        np.testing.assert_allclose(
            forecast[QUANTILE_COLUMNS], stored[QUANTILE_COLUMNS], 1e-4, 1e-4, err_msg=folder.name
        )


@each_release
def test_a_killed_sweep_resumes_from_its_checkpoint_and_keeps_its_trials(archive, new_store, tmp_path):
    shutil.unpack_archive(archive)
    uri, before, curve = new_store(tmp_path), results("sweep"), Path("sweep/2/metrics.jsonl").read_text()
    done = train(*json.loads(Path("arguments.json").read_text()), "hydra.sweeper.n_trials=4", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning" not in done.stdout

    after = results("sweep")
    assert [row["state"] for row in after] == ["COMPLETE"] * 4
    assert after[:2] == before[:2] and len({row["model.learning_rate"] for row in after}) == 4
    assert "'optimizer_steps': 40" in Path("sweep/2/logs/rank0.log").read_text()
    assert Path("sweep/2/metrics.jsonl").read_text().startswith(curve)
    client, _, runs = mlflow_runs(uri)
    assert [len(client.get_metric_history(run.info.run_id, "objective")) for run in runs] == [3] * 4
    assert len(tftexp.Forecaster.load("sweep/best").predict("sales.csv")) == 21
