"""What each released version stored still opens, whole. make.py made the archives."""

import json
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra._internal.core_plugins.importlib_resources_config_source import ImportlibResourcesConfigSource
from optuna.trial import TrialState
from released.make import STORE_HOME, drop_in_loaders, move_models, move_store
from support import QUANTILE_COLUMNS, curve, mlflow_runs, results, train

import tftexp
from tftexp.cli.forecast import main as forecast_command
from tftexp.migrations.studies import record_1_to_2, record_2_to_3, record_3_to_4
from tftexp.runner.hydra.families import stored_searches
from tftexp.runner.sweep.driver import stored_config
from tftexp.runner.sweep.grammar import parse_parameter
from tftexp.runner.sweep.opening import open_study_store
from tftexp.runner.sweep.snapshot import flatten, read_config, to_plain

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"), key=lambda archive: archive.stem)
each_release = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
each_whole_release = pytest.mark.parametrize("archive", ARCHIVES[2:], ids=lambda archive: archive.stem)
"""The first two archives lack some parts."""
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


@each_whole_release
def test_a_model_of_each_family_gives_the_forecast_that_it_gave_then(archive, monkeypatch):
    shutil.unpack_archive(archive)
    move_models(Path("families"), STORE_HOME, str(Path("families").absolute()))
    monkeypatch.syspath_prepend(Path("families").absolute())
    folders = [best.parent for best in Path("families").glob("*/best")]
    assert {"chronos2", "custom"} <= {folder.name for folder in folders}
    for folder in folders:
        forecast = tftexp.Forecaster.load(folder / "best", trust_code=True).predict("sales.csv")
        stored = read(folder / "forecast.csv")
        pd.testing.assert_frame_equal(forecast, stored, check_dtype=False, rtol=1e-4, obj=folder.name)


@each_whole_release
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


@each_release
def test_a_killed_sweep_resumes_from_its_checkpoint_and_keeps_its_trials(archive, new_store, tmp_path):
    shutil.unpack_archive(archive)
    uri, before, points = new_store(tmp_path), results("sweep"), Path("sweep/2/metrics.jsonl").read_text()
    quick = ["hydra.sweeper.n_trials=3", "finish.refit=false", "finish.untuned=false", "finish.log_model=false"]
    done = train(*json.loads(Path("arguments.json").read_text()), *quick, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning" not in done.stdout

    after = results("sweep")
    assert [row["state"] for row in after] == ["COMPLETE"] * 3
    assert after[:2] == before[:2] and len({row["model.learning_rate"] for row in after}) == 3
    assert "'optimizer_steps': 40" in Path("sweep/2/logs/rank0.log").read_text()
    assert Path("sweep/2/metrics.jsonl").read_text().startswith(points)
    client, _, runs = mlflow_runs(uri)
    assert [len(curve(client, run)) for run in runs] == [3] * 3
    assert len(tftexp.Forecaster.load("sweep/best").predict("sales.csv")) == 21


@pytest.fixture
def later_version(monkeypatch):
    """Hydra reads other built-in defaults, another search and another sampler."""
    search = {"n_trials": 2, "params": {"model.lstm_layers": "choice(1, 2)"}, "enqueue": []}
    changes = {
        "config": {"seed": 7},
        "model/tft": {"hidden_continuous_size": 2, "inputs": "lagged", "search": search},
        "base/linear": {"median_steps": 5},
        "scaler/error": {"input_limit": 3.0},
        "trainer/default": {"max_epochs": 2, "schedule": {"warm_up": 0.5}},
        "hydra/sweeper/sampler/tpe": {"n_startup_trials": 1},
    }
    load = ImportlibResourcesConfigSource.load_config

    def load_changed(source, config_path):
        result = load(source, config_path)
        result.config.merge_with(changes.get(config_path.removesuffix(".yaml"), {}))
        return result

    monkeypatch.setattr(ImportlibResourcesConfigSource, "load_config", load_changed)


INTERRUPTED = [(archive, part) for archive in ARCHIVES for part in ("default_sweep", "default_run")]


@pytest.mark.parametrize(
    ("archive", "part"), [*INTERRUPTED, (ARCHIVES[2], "narrowed_sweep")], ids=lambda one: getattr(one, "stem", one)
)
def test_an_old_command_goes_on_with_its_own_settings_and_space(archive, part, later_version, planned, monkeypatch):
    """The trials run in the study alone, with the values that they had in the release's own unbroken sweep."""
    shutil.unpack_archive(archive)
    monkeypatch.chdir(part)
    expected = pd.read_csv("expected/trials.csv")
    search = planned(*json.loads(Path("arguments.json").read_text()), multirun=False, check=False)
    plan = planned.plan
    with open_study_store(search, plan.dir, seed=0, single=plan.single) as store:
        assert store.check_resume({}, stored_config(plan, search, seed=0), plan.origin, plan.is_free) == []
        assert store.space_changes == []
        while store.has_work:
            trial, values, resumed = store.ask()
            cfg = plan.compose(trial.number, values).cfg
            if resumed:
                now, began = flatten(to_plain(cfg)), flatten(read_config(store.record(trial).dir))
                trained = [key for key in began if key.startswith(("model.", "trainer."))]
                assert {key: now[key] for key in trained} == {key: began[key] for key in trained}
            store.end(trial, TrialState.COMPLETE, [expected["value"][trial.number]])
        found = pd.DataFrame([trial.params for trial in store.records()], columns=search.space.keys)
    pd.testing.assert_frame_equal(found, expected.iloc[:, 5:], check_column_type=False, check_index_type=False)
    assert (cfg.seed, cfg.scaler.input_limit, cfg.trainer.schedule.warm_up) == (0, 10, 0.1)
    if archive.stem == "0.1.0":
        assert (cfg.base.name, cfg.features.name, cfg.model.inputs) == ("linear_v1", "v1", "plain")
    else:
        cfg = plan.compose(0, store.values(store.records()[0])).cfg
        assert (cfg.base.name, cfg.features.name, cfg.base.median_steps) == ("linear", "default", 13)
    if part == "narrowed_sweep":
        assert search.space.parameters["trainer.length_factor"].extremes() == [0.4, 1.0, 1.5]


@each_release
def test_a_new_sweep_starts_from_an_old_ones_best_settings(archive, planned):
    shutil.unpack_archive(archive)
    best = min(results("sweep"), key=lambda row: float(row["value"]))
    search = planned("hydra.sweeper.start_from=sweep", "model.learning_rate=interval(0.001,1)", "model.hidden_size=4,8")
    assert search.enqueue[0] == {"model.learning_rate": float(best["model.learning_rate"]), "model.hidden_size": 4}


def test_an_old_search_across_models_keeps_each_ones_space_and_share():
    record = {
        "facts": {"the task": "ForecastTask", "the direction": "minimize", "data.recipe": 2},
        "space": {
            "the space of model": "choice('tft', 'lightgbm')",
            "the space of tft/model.momentum": "interval(0.5, 0.9) when {'model.optimizer': ['sgd']}",
            "the space of lightgbm/model.num_leaves": "interval(4, 64) step 4",
        },
        "config": {"model.family": "tft", "lightgbm/model.family": "lightgbm", "lightgbm/model.num_leaves": 8},
        "defaults": {"model/lightgbm": {"search": {"n_trials": 5, "params": {"model.num_leaves": "range(4, 65, 4)"}}}},
    }
    record = record_1_to_2(record, {"n_trials": 13})
    searches = stored_searches(record, "model", 8)
    assert searches["tft"].parameters["model.momentum"].when == {"model.optimizer": ["sgd"]}
    assert searches["lightgbm"].parameters == {"model.num_leaves": parse_parameter("model.num_leaves", "range(4,65,4)")}
    assert (searches["lightgbm"].n_trials, searches["lightgbm"].first) == (5, [{"model.num_leaves": 8}])
    assert record["config"]["lightgbm/model.boosting.max_bin"] == 63 and searches[None].n_trials == 13


def test_a_stored_sweep_loses_only_the_settings_that_no_longer_exist():
    kept = {"finish.rules.weights.least_gain": 0.01, "finish.challengers": ["lightgbm"]}
    gone = {"finish.rules.weights.shrinkage": 0.5, "finish.rules.calibration.shape_prior": 1.0}
    assert record_2_to_3({"config": kept | gone, "facts": {}}, {}) == {"config": kept, "facts": {}}
    kept = {"base.regression.ridge": 6.0, "linear/base.regressors.growth_limit": 5.0}
    gone = {"base.regression.recency": 2.0, "linear/base.regression.growth_ridge": 3.0}
    assert record_3_to_4({"config": kept | gone}, {}) == {"config": kept | {"linear/base.regressors.growth": True}}
    trees = record_3_to_4({"config": {"features.trees.neighbours": [1]}}, {})["config"]
    assert trees == {"features.trees.neighbours": [1], "features.trees.major_covariates": 1000}


@pytest.mark.parametrize(
    "path",
    ["tftexp.tft.serving._load_pyfunc", "tftexp.rank.reduction._unwrapped", "tftexp.app.main", "tftexp.cli.main"],
)
def test_an_import_path_that_users_files_store_resolves(path):
    assert callable(pkgutil.resolve_name(path))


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
def test_a_command_takes_a_registered_model_by_its_uri(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive)
    move_store(tmp_path / "mlflow", STORE_HOME, str(tmp_path / "mlflow"))
    monkeypatch.chdir("mlflow")
    assert forecast_command(["models:/sales/1", "../sales.csv", "-o", "fetched.csv"]) == 0
    stored = pd.read_csv("forecast.csv")
    pd.testing.assert_frame_equal(pd.read_csv("fetched.csv")[list(stored)], stored, rtol=1e-4)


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
