"""One small sweep on two ranks, and everything that it leaves behind."""

import html
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from support import QUANTILE_COLUMNS, mlflow_runs, read_trials, steps, train

import tftexp
from tftexp.cli.forecast import main as forecast_command

pytestmark = pytest.mark.slow
STORES = ["<script>alert(1)</script>", "=1+1", "north", "south", "east", "west"]
NOISE = ["noise_a", "noise_b", "noise_c"]
DATA = ["data.path=sales.csv", "data.time=day", "data.ids=store", "data.target=sales", "data.freq=D", "data.horizon=7"]
DATA += ["data.known=[noise_a,noise_b,discount,noise_c]", "data.test_origins=2", "data.validation_origins=3"]
SMALL = [
    "finish.challengers=[{family:lightgbm,num_iterations:32}]",
    "model.hidden_size=8",
    "model.max_encoder_length=7",
    "trainer.max_epochs=2",
    "ddp.nproc=2",
]
SWEEP = ["-m", *DATA, *SMALL, "trainer.limit_train_batches=30", "model.learning_rate=0.025", "hydra.sweep.dir=sweep"]
# Trial 1 has the default settings.
SWEEP += ["data.batch_size=16"]
SWEEP += ["seed=choice(0,1)", "hydra.sweeper.enqueue=[{seed:1},{seed:0}]", "hydra/sweeper/pruner=none"]
WHOLE = [*SWEEP, "hydra.sweeper.n_trials=2", "finish.register=sales"]


def sales_table():
    """Weekly-seasonal sales up to 31 March, driven by a discount, with a week of known inputs after that."""
    generator, days = np.random.default_rng(0), pd.date_range("2023-09-01", "2024-04-07")
    stores = []
    for index, store in enumerate(STORES):
        inputs = {name: generator.uniform(size=len(days)).round(3) for name in ("discount", *NOISE)}
        shape = 1 + 0.3 * (days.dayofweek >= 5) + inputs["discount"] + generator.normal(0, 0.05, len(days))
        sales = np.where(days <= "2024-03-31", (100 * (index + 1) * shape).round(), np.nan)
        stores.append(pd.DataFrame({"store": store, "day": days.strftime("%Y-%m-%d"), "sales": sales, **inputs}))
    return pd.concat(stores, ignore_index=True)


def run(home, *overrides):
    done = train(*overrides, cwd=home)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, new_store):
    home, table = tmp_path_factory.mktemp("finishing"), sales_table()
    table.to_csv(home / "sales.csv", index=False)
    uri = new_store(home)
    output = run(home, *WHOLE).stdout
    # The tests read a copy, since one of them resumes the sweep.
    folder = Path(shutil.copytree(home / "sweep", home / "moved"))
    forecast = pd.read_csv(folder / "forecast.csv")
    return SimpleNamespace(
        home=home, dir=folder, table=table, output=output, uri=uri, summary=summary_of(folder), forecast=forecast
    )


@pytest.fixture(scope="module")
def forecaster(sweep):
    return tftexp.Forecaster.load(sweep.dir / "best")


def assert_same_numbers(table, expected):
    np.testing.assert_allclose(*(one[[*QUANTILE_COLUMNS, "mean"]] for one in (table, expected)), rtol=1e-5)


def test_the_summary_scores_what_backtest_csv_holds(sweep):
    backtest = pd.read_csv(sweep.dir / "backtest.csv")
    assert list(backtest) == ["store", "day", "origin", "actual", *QUANTILE_COLUMNS, "mean"]
    assert sorted(set(backtest["origin"])) == ["2024-03-17", "2024-03-24"]
    sales = sweep.table.set_index(["store", "day"])["sales"]
    backtest["store"] = backtest["store"].str.removeprefix("'")
    assert backtest["actual"].tolist() == sales[list(zip(backtest["store"], backtest["day"], strict=True))].tolist()

    scales = [sales[row.store][: row.origin].diff(7).abs().mean() for row in backtest.itertuples()]
    errors = (backtest["q0.5"] - backtest["actual"]).abs() / scales
    assert sweep.summary["test"]["mase"] == pytest.approx(errors.groupby(backtest["store"]).mean().mean())
    assert sweep.summary["test"]["mase"] < sweep.summary["baseline"]["mase"]
    assert "The model beats seasonal naive" in sweep.output
    assert f"Seasonal naive {sweep.summary['baseline']['mase']:.3f}" in " ".join(sweep.output.split())
    assert sweep.summary["verdict"]["sentences"][1].startswith("Tuning ")
    trials = sweep.summary["model"]["trials"]
    assert trials[0] == sweep.summary["best_trial"]
    assert "Training the default" not in sweep.output
    weights, overall = (
        sweep.summary["model"]["weights"],
        pd.read_csv(sweep.dir / "scores/overall.csv", index_col="model"),
    )
    assert set(weights) == {*(f"trial {number}" for number in trials), "lightgbm", "linear"} and sum(
        weights.values()
    ) == pytest.approx(1)
    for title, model in (("TFT alone", "searched"), ("LightGBM alone", "lightgbm"), ("Linear forecast", "linear")):
        assert f"<td>{title}</td><td>{overall['mase'][model]:.3f}<" in (sweep.dir / "report.html").read_text()

    models = ["chosen", "best_trial", "untuned", "seasonal_naive", "last_value", "searched", "lightgbm", "linear"]
    for name, rows in (("overall", 1), ("by_step", 7), ("by_series", len(STORES))):
        assert pd.read_csv(sweep.dir / "scores" / f"{name}.csv")["model"].tolist() == np.repeat(models, rows).tolist()


def test_the_last_screen_leads_with_what_ships(sweep):
    screen = sweep.output[sweep.output.index("\n\nThe model averages TFT from trial") :].strip().splitlines()
    assert screen[2].split()[:3] == ["The", "model", f"{sweep.summary['test']['mase']:.3f}"]
    table_of_seeds = 3
    assert len(screen) <= 15 + table_of_seeds
    assert "Saved model: sweep/best" in screen and "Report: sweep/report.html" in screen


def test_the_totals_file_holds_what_the_saved_model_gives(sweep, forecaster):
    totals = pd.read_csv(sweep.dir / "forecast_totals.csv")
    assert totals["store"].dropna().tolist() == sweep.forecast["store"].unique().tolist()
    asked = [{"by": [], "over": 7}, {"by": "store", "over": 7}, {"by": []}]
    assert_same_numbers(totals, pd.concat([forecaster.predict(sweep.table, **each) for each in asked]))


def test_the_reports_command_gives_the_best_value_again(sweep):
    page = (sweep.dir / "report.html").read_text()
    cd, command = map(
        shlex.split, html.unescape(re.search(r'<pre id="command".*?>(.*?)</pre>', page, re.S)[1]).splitlines()
    )
    nothing_more = [f"finish.{step}=false" for step in ("refit", "backtest", "explain", "report", "log_model")]
    nothing_more += [
        "finish.ensemble=1",
        "finish.register=null",
        "mlflow.enabled=false",
        f"hydra.run.dir={Path.cwd()}/again",
    ]
    done = subprocess.run([*command, *nothing_more], cwd=cd[1], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    winner = read_trials(sweep.dir)[sweep.summary["best_trial"]]
    assert summary_of(Path("again"))["best_value"] == float(winner["value"])


def test_the_forecast_covers_the_real_future_in_the_users_terms(sweep):
    assert list(sweep.forecast) == ["store", "day", *QUANTILE_COLUMNS, "mean", "origin"]
    assert set(sweep.forecast["store"]) == {"'=1+1", *STORES} - {"=1+1"}
    north = sweep.forecast[sweep.forecast["store"] == "north"]
    assert north["day"].tolist() == [f"2024-04-0{day}" for day in range(1, 8)]
    assert north["q0.5"].between(250, 750).all()
    assert (np.diff(sweep.forecast[QUANTILE_COLUMNS]) >= 0).all()


def test_each_trial_has_one_run_with_one_point_for_each_curve_and_epoch(sweep):
    client, _, runs = mlflow_runs(sweep.uri)
    assert len(runs) == 2
    for run, name in itertools.product(runs, ("train_loss", "val_loss", "val_mase", "val_wql")):
        assert steps(client, run, name) == [0, 1]


def test_the_true_driver_ranks_first(sweep):
    future = pd.read_csv(sweep.dir / "importances.csv").query("group == 'future'")
    assert set(NOISE) < set(future["input"])
    assert future["input"].iloc[0] == "discount"
    attention = pd.read_csv(sweep.dir / "attention.csv")
    assert attention["lag"].tolist() == list(range(1, 8))
    assert (future["weight"].sum(), attention["weight"].sum()) == pytest.approx((1, 1))


def test_a_moved_model_without_pickles_repeats_the_forecast(sweep, forecaster, tmp_path):
    files = [file for file in (sweep.dir / "best").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".json", ".npy", ".safetensors", ".txt"}
    assert all(np.load(file, allow_pickle=False).size for file in files if file.suffix == ".npy")
    table = forecaster.predict(sweep.table.sample(frac=1, random_state=0))
    assert set(table["store"]) == set(STORES)
    assert_same_numbers(table, sweep.forecast)

    ahead = sweep.table["sales"].isna()
    sweep.table[~ahead].to_csv("history.csv", index=False)
    sweep.table[ahead].drop(columns="sales").to_csv("plan.csv", index=False)
    assert forecast_command([str(sweep.dir / "best"), "history.csv", "--future", "plan.csv", "-o", "out.csv"]) == 0
    assert pd.read_csv("out.csv")[["store", "day"]].equals(sweep.forecast[["store", "day"]])
    assert_same_numbers(pd.read_csv("out.csv"), sweep.forecast)


@pytest.mark.cold
def test_a_forecast_imports_neither_lightning_nor_the_drivers_libraries(sweep):
    code = "import sys, tftexp.cli; tftexp.cli.main(); print(*sys.modules, file=sys.stderr)"
    command = [sys.executable, "-c", code, "forecast", sweep.dir / "best", sweep.home / "sales.csv"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stderr.split())
    assert "torch" in loaded
    assert not loaded & {"lightning", "pytorch_forecasting", "optuna", "mlflow", "hydra", "sqlalchemy"}


def test_a_new_series_is_forecast_on_its_own_scale_with_a_notice(sweep, forecaster):
    rows = sweep.table[sweep.table["store"] == "north"].tail(40)
    with pytest.warns(UserWarning, match="harbour"):
        table = forecaster.predict(rows.assign(store="harbour", sales=rows["sales"] * 1e4))
    assert table["q0.5"].between(250e4, 750e4).all()


def test_a_series_that_only_the_plan_has_is_forecast_from_the_others_with_a_notice(sweep, forecaster):
    history, plan = sweep.table.dropna(), sweep.table[sweep.table["sales"].isna()].drop(columns="sales")
    plan = pd.concat([plan, plan[plan["store"] == "north"].assign(store="harbour")])
    with pytest.warns(UserWarning, match=r"no history.*1 series \(harbour\)"):
        table = forecaster.predict(history, plan)
    new, others = table[table["store"] == "harbour"], table[table["store"] != "harbour"]
    assert_same_numbers(others, sweep.forecast)
    assert new["day"].tolist() == others["day"].tolist()[:7]
    assert new["mean"].to_numpy() == pytest.approx(others.groupby("day")["mean"].mean(), rel=1e-5)
    assert (new["q0.9"] > 2.5 * new["q0.1"]).all()

    with pytest.warns(UserWarning, match="Left out, with familiar ids but no history in this table: 5 series"):
        table = forecaster.predict(history[history["store"] == "north"], plan[plan["store"] != "harbour"])
    assert set(table["store"]) == {"north"}


def test_a_covariate_in_another_unit_is_refused(sweep, forecaster):
    with pytest.raises(tftexp.InputError, match=r"'discount' has values from .* but ran from 0 to 1 in training"):
        forecaster.predict(sweep.table.assign(discount=100 * sweep.table["discount"]))


def test_bad_input_to_a_saved_model_is_named_and_costs_no_file(sweep, forecaster, tmp_path):
    rows = sweep.table.copy()
    rows.loc[(rows["store"] == "east") & (rows["day"] == "2024-04-03"), "discount"] = np.nan
    with pytest.raises(tftexp.InputError, match=r"discount .* 1 series \(east\).* 2024-04-01 to 2024-04-07"):
        forecaster.predict(rows)
    history = shutil.copy(sweep.home / "sales.csv", "history.csv")
    with pytest.raises(tftexp.InputError, match="would overwrite the input"):
        forecast_command([str(sweep.dir / "best"), history, "-o", history])
    with pytest.raises(tftexp.InputError, match=r"Use out\.csv"):
        forecast_command([str(sweep.dir / "best"), history, "-o", "out.xlsx"])
    with pytest.raises(tftexp.InputError, match=r"not a saved model.*moved.best"):
        tftexp.Forecaster.load(sweep.dir)

    manifest = Path(shutil.copytree(sweep.dir / "best", "newer"), "forecaster.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(tftexp.InputError, match="Upgrade tftexp"):
        tftexp.Forecaster.load("newer")


def test_the_challenger_is_fitted_on_one_rank_during_the_search(sweep):
    log = (sweep.dir / "sweep.log").read_text()
    assert log.index("Training the challenger") < log.index("Trial 0")
    assert [file.name for file in sweep.dir.glob("finish/lightgbm-*/logs/rank*.log")] == ["rank0.log"]


def test_a_resume_repeats_nothing_but_what_is_missing(sweep):
    folder, client = sweep.home / "sweep", MlflowClient(sweep.uri)
    lost = next(folder.glob("finish/refit-*-end-*"))
    shutil.rmtree(lost)
    shutil.rmtree(folder / "best")
    resumed = run(sweep.home, *WHOLE).stdout
    assert resumed.count("Refitting") == 1
    for name in ("summary.json", "backtest.csv", "forecast.csv", "report.html"):
        assert (folder / name).read_bytes() == (sweep.dir / name).read_bytes()
    [version] = client.search_model_versions("name = 'sales'")
    assert len(client.search_logged_models([client.get_run(version.run_id).info.experiment_id])) == 1
    assert len(client.get_metric_history(version.run_id, "test.mase")) == 1

    sweep.table.assign(sales=sweep.table["sales"] + 1).to_csv(sweep.home / "other.csv", index=False)
    refused = train(*WHOLE, "data.path=other.csv", "task.objective=wql", cwd=sweep.home)
    assert refused.returncode == 2
    assert "task.objective was" in refused.stderr and "target values was" in refused.stderr
    assert (folder / "trials.csv").read_bytes() == (sweep.dir / "trials.csv").read_bytes()


def test_new_trials_redo_the_finish_and_the_test_period_reaches_no_backtest_forecast(sweep, tmp_path):
    """The same sweep in two goes, with other actuals in the last week and no future inputs."""
    table, folder = sweep.table.dropna(), tmp_path / "sweep"
    table.assign(sales=table["sales"].mask(table["day"] > "2024-03-24", 9 * table["sales"])).to_csv(
        "sales.csv", index=False
    )
    briefly = ["finish.refit=false", "finish.reweigh=false", "finish.report=false"]
    output = run(tmp_path, *SWEEP, "mlflow.enabled=false", "hydra.sweeper.n_trials=1", *briefly).stdout
    assert ("Training the default" in output, "Refitting" in output) == (True, False)
    assert summary_of(folder)["model"]["trials"] == [0]
    assert (folder / "importances.csv").exists()

    output = run(tmp_path, *SWEEP, "mlflow.enabled=false", "hydra.sweeper.n_trials=2", "finish.explain=false").stdout
    ours, theirs = (pd.read_csv(one / "backtest.csv") for one in (folder, sweep.dir))
    assert ours[QUANTILE_COLUMNS].equals(theirs[QUANTILE_COLUMNS])
    ours, theirs = (json.loads((one / "best" / "forecaster.json").read_text()) for one in (folder, sweep.dir))
    assert ours["trials"][0] == theirs["trials"][0] and ours["calibration"] != theirs["calibration"]

    assert "discount" in summary_of(folder)["warnings"][0]
    assert "no forecast.csv" in " ".join(output.split())
    assert "no forecast.csv" in (folder / "report.html").read_text()
    assert not (folder / "forecast.csv").exists()
    assert not (folder / "importances.csv").exists()

    best = summary_of(folder)["best_trial"]
    shutil.rmtree(folder / str(best))
    briefly += ["finish.untuned=false", "finish.explain=false", "finish.format=parquet"]
    output = run(tmp_path, *SWEEP, "mlflow.enabled=false", "hydra.sweeper.n_trials=2", *briefly).stdout
    backtest = pd.read_parquet(folder / "backtest.parquet")
    assert (len(backtest), set(backtest["store"])) == (6 * 14, set(STORES)) and not (folder / "backtest.csv").exists()
    assert f"The weights of trial {best}, the best, are gone" in output
    assert summary_of(folder)["model"]["trials"] == [1 - best]
    assert best in json.loads((folder / f"best-trial-{best}" / "forecaster.json").read_text())["trials"]


@pytest.mark.cold
def test_a_single_run_finishes_without_a_test_period_and_without_torch_in_the_driver(tmp_path, new_store):
    new_store(tmp_path)
    table = sales_table()
    launched = table[table["store"] == "north"].tail(7).assign(store="harbour")
    pd.concat([table.drop(table.index[-1]), launched]).to_csv("sales.csv", index=False)
    driver = "import sys; from tftexp.cli import main\ntry: main()\nfinally: assert 'torch' not in sys.modules"
    overrides = [
        *DATA,
        *SMALL,
        "data.test_origins=0",
        "trainer.limit_train_batches=2",
        "hydra.run.dir=run",
        "data.bounds=[0,900]",
    ]
    done = subprocess.run([sys.executable, "-c", driver, "train", *overrides], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    summary = summary_of(tmp_path / "run")
    assert (summary["test"], summary["model"]["trials"]) == (None, [0])
    assert summary["model"]["mlflow"].startswith("models:/")
    assert "UserWarning" not in done.stderr
    assert f"seasonal naive: {summary['best_value']:.3f} against 0." in " ".join(done.stdout.split())
    assert "(west)" in summary["warnings"][0]
    forecast = pd.read_csv("run/forecast.csv")
    assert (forecast["store"].nunique(), forecast["store"].iloc[-1]) == (len(STORES), "harbour")
    assert forecast[QUANTILE_COLUMNS].max(axis=None) == 900
    totals = pd.read_csv("run/forecast_totals.csv")
    assert totals["mean"][0] == pytest.approx(forecast["mean"].sum()) and "harbour" in set(totals["store"])
    assert "This model has not been tested" in Path("run/report.html").read_text()
