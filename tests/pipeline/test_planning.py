"""The planning tutorial as it is written, and what a planner does with its model."""

import contextlib
import json
import os
import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import requests
from clean_install import clean_install
from mlflow import MlflowClient
from support import QUANTILE_COLUMNS, blocks, command, free_port, started, wait_for

import tftexp
from tftexp.cli import forecast as forecast_command
from tftexp.cli import score as score_command
from tftexp.cli import update as update_command
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.pipeline import update_job
from tftexp.forecast.pipeline.publish import publish_update
from tftexp.forecast.pipeline.stored import digest
from tftexp.forecast.pipeline.update import Update
from tftexp.forecast.serving.bundle import Bundle, SavedModel
from tftexp.forecast.serving.model_store import ModelStore

pytestmark = pytest.mark.slow
PAGE = "docs/planning.md"
BRIEFLY = ["trainer.max_epochs=2", "trainer.limit_train_batches=8", "model.hidden_size=8", "finish.untuned=false"]
BRIEFLY += ["finish.challengers=[{family:lightgbm,num_iterations:32,max_rows:8000}]", "finish.explain=false"]


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory, new_store):
    home, fit, names = tmp_path_factory.mktemp("planning"), tftexp.fit, {}
    uri = new_store(home)

    def briefly(frame, **options):
        names["options"] = options | {"n_trials": 1, "overrides": [*options["overrides"], *BRIEFLY]}
        return fit(frame, **names["options"])

    with contextlib.chdir(home), pytest.MonkeyPatch.context() as patch:
        patch.setattr(tftexp, "fit", briefly, raising=False)
        for code in blocks(PAGE, "python"):
            exec(code, names)
        # A new store, with a new product, opened in January.
        january = pd.read_csv("january.csv")
        new = january.query("store == 30 and product == 'tea' and date >= '2025-01-01'")
        pd.concat([january, new.assign(store=50, product="mate")]).to_csv("january.csv", index=False)
        before, printed = digest(Path("runs/december/best")), {}
        for line in blocks(PAGE, "bash")[0].splitlines():
            done = command(*shlex.split(line)[1:])
            assert done.returncode == 0, done.stdout + done.stderr
            printed[line.split()[1]] = done.stdout + done.stderr
    best = home / "runs/december/best"
    names["update"] = json.loads((home / "models/january/update.json").read_text())
    return SimpleNamespace(**names, home=home, best=best, before=before, printed=printed, uri=uri)


def test_the_result_holds_what_the_forecaster_and_the_study_give(tutorial):
    result = tutorial.result
    with pytest.warns(UserWarning, match="Censored"):
        pd.testing.assert_frame_equal(result.forecast, result.forecaster.predict(tutorial.sales), rtol=1e-4)
    assert list(result.forecast) == ["store", "product", "date", *QUANTILE_COLUMNS, "q0.95", "mean", "origin"]
    assert set(result.forecast["origin"]) == {pd.Timestamp("2024-12-31")}
    assert result.backtest["date"].min() == pd.Timestamp("2024-09-11") and result.backtest["origin"].nunique() == 4
    rows = result.backtest.merge(tutorial.sales, on=["store", "product", "date"])
    assert rows["sold_out"].any() and (rows["actual"].isna() == rows["sold_out"]).all()
    assert result.scores.loc["chosen", "mase"] < 0.8 * result.scores.loc["seasonal_naive", "mase"]
    assert result.study.best_value == json.loads((result.dir / "summary.json").read_text())["best_value"]
    assert "<table" in result._repr_html_() and "beats seasonal naive" in repr(result)
    assert result.totals["by"].tolist() == ["(each series)", *np.repeat(["store", "product", "(all series)"], 2)]


def test_a_plot_takes_a_series_by_any_of_its_names(tutorial):
    for name in ("Store 20, product tea", "20 / tea", (20, "tea")):
        axes = tutorial.result.plot(name).axes[0]
        assert axes.get_title("left") == "store 20, product tea"
    expected = tutorial.result.forecast.query("store == 20 and product == 'tea'")["q0.5"]
    np.testing.assert_array_equal(axes.lines[-1].get_ydata(), expected)
    assert axes.figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(tftexp.InputError, match=r"names no series. Try 'store 20, product tea'"):
        tutorial.result.plot("store 20, product tee")


def test_fit_refuses_other_data_for_its_folder_and_loses_nothing(tutorial, monkeypatch):
    monkeypatch.chdir(tutorial.home)
    with pytest.raises(tftexp.InputError, match="target values"):
        tftexp.fit(tutorial.sales.assign(units=2 * tutorial.sales["units"]), **tutorial.options)
    assert digest(tutorial.best) == tutorial.before and len(list(tutorial.best.parent.glob("input/*"))) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizn": 3}, "Did you mean data.horizon"),
        ({"horizon": 3, "overrides": ["data.horizon=4"]}, "horizon= sets data.horizon"),
        ({"overrides": "seed=1"}, "must be a list"),
        ({"horizon": 3, "overrides": ["trainer.max_epoch=1"]}, "Did you mean trainer.max_epochs"),
    ],
)
def test_fit_names_a_bad_argument(options, message):
    with pytest.raises(tftexp.InputError, match=message):
        tftexp.fit(pd.DataFrame({"step": range(20), "units": 1.0}), **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_means_add_up_and_safety_stock_does_not(tutorial):
    predict, days = tutorial.result.forecaster.predict, tutorial.result.forecast.query("date <= '2025-01-14'")
    orders, warehouse = tutorial.orders.set_index(["store", "product"]), tutorial.warehouse.set_index("product")
    summed = days.groupby(["store", "product"])[["mean", "q0.95"]].sum()
    np.testing.assert_allclose(orders["mean"], summed["mean"][orders.index], rtol=1e-5)
    np.testing.assert_allclose(warehouse["mean"], orders.groupby("product")["mean"].sum()[warehouse.index])
    assert predict(tutorial.sales, by=[], over=14)["mean"].item() == pytest.approx(orders["mean"].sum())
    assert set(orders["date"]) == {pd.Timestamp("2025-01-14")}
    share = (orders["q0.95"] - orders["mean"]) / (summed["q0.95"] - summed["mean"])
    assert share.between(14**-0.5 * 0.8, 0.7).all()
    one_day = predict(tutorial.sales, over=1)
    np.testing.assert_allclose(one_day[QUANTILE_COLUMNS], days[days["date"] == "2025-01-01"][QUANTILE_COLUMNS], 1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_totals_count_late_and_new_series(tutorial):
    predict, sales = tutorial.result.forecaster.predict, tutorial.sales
    late = sales.assign(units=sales["units"].mask((sales["store"] == 10) & (sales["date"] > "2024-12-10")))
    assert predict(late)["origin"].nunique() == 1
    launch = sales.query("store == 20 and product == 'tea' and date > '2024-12-31'").assign(product="mate")
    table = pd.concat([late, launch])
    rows, stores = predict(table, origin="2024-12-31"), predict(table, by="store")
    assert len(rows) == 13 * 28 and rows["date"].nunique() == 28
    np.testing.assert_allclose(stores["mean"], rows.groupby(["store", "date"])["mean"].sum())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_earlier_origin_sees_nothing_after_it(tutorial):
    predict = tutorial.result.forecaster.predict
    pd.testing.assert_frame_equal(predict(tutorial.sales, origin="2024-06-30"), predict(tutorial.as_of("2024-06-30")))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_mlflow_model_gives_totals(tutorial):
    mlflow.set_tracking_uri(tutorial.uri)
    try:
        model = mlflow.pyfunc.load_model(
            json.loads((tutorial.best.parent / "summary.json").read_text())["model"]["mlflow"]
        )
    finally:
        mlflow.set_tracking_uri(None)
    pd.testing.assert_frame_equal(model.predict(tutorial.sales, {"by": ["product"], "over": 14}), tutorial.warehouse)
    assert len(model.predict(tutorial.sales, {"by": [], "origin": "2024-12-01"})) == 28
    assert len(model.predict(tutorial.sales)) == 12 * 28


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--by", "shop"], "Cannot sum by 'shop'.* store, product"),
        (["--by", "price"], "no id or static column"),
        (["--over", "29"], "the model forecasts 28"),
        (["--over", "0"], "from 1 to 28"),
        (["--origin", "01/02/2025"], "Write a time as 2024-12-01"),
        (["--origin", "2026-01-01"], "targets run from 2023-01-01 to 2025-01-28"),
    ],
)
def test_an_impossible_total_is_refused(tutorial, words, message):
    with pytest.raises(tftexp.InputError, match=message):
        forecast_command.main([str(tutorial.best), str(tutorial.home / "january.csv"), *words])


def test_the_update_learns_the_new_series_and_leaves_the_model_in_service(tutorial, capsys):
    assert digest(tutorial.best) == tutorial.before
    folder = tutorial.home / "models/january"
    found, manifest = (json.loads((folder / name).read_text()) for name in ("update.json", "forecaster.json"))
    assert (found["compared_from"], found["windows"]) == ("2025-01-15", 13)
    assert found["scores"]["updated"]["wql"] < 1.15 * found["scores"]["in_service"]["wql"]
    assert "the model in service" in tutorial.printed["update"] and "learnt: mate" in tutorial.printed["update"]
    assert manifest["schema"]["categories"]["product"] == ["cocoa", "coffee", "tea", "mate"]
    forecast_command.main([str(folder), str(tutorial.home / "january.csv"), "--over", "14", "-o", "orders.csv"])
    assert "not seen in training" not in capsys.readouterr().err
    orders = pd.read_csv("orders.csv").set_index(["store", "product"])
    assert orders["mean"][50, "mate"] == pytest.approx(orders["mean"][30, "tea"], rel=0.15)
    assert set(orders["origin"]) == {"2025-01-28"}


def test_the_update_is_the_next_version_and_the_champion_if_it_was_no_worse(tutorial):
    client, scores = MlflowClient(tutorial.uri), tutorial.update["scores"]
    first, second = (client.get_model_version("sales", number) for number in "12")
    run = client.get_run(second.run_id)
    assert (run.info.status, run.data.params["updated_from"]) == ("FINISHED", "models:/sales/1")
    assert [f"models:/{model.model_id}" for model in run.inputs.model_inputs] == [first.source]
    assert run.data.metrics["in_service.wql"] == scores["in_service"]["wql"]
    for version, name, table, key in (
        (first, "december", "", "test.wql"),
        (second, "january", "january.csv", "updated.wql"),
    ):
        model = client.get_logged_model(version.source.removeprefix("models:/"))
        (metric,) = (metric for metric in model.metrics if metric.key == key)
        assert model.name == name and metric.dataset_name.endswith(table)
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(first.run_id)]

    is_no_worse = scores["updated"]["wql"] <= scores["in_service"]["wql"]
    assert client.get_model_version_by_alias("sales", "champion").version == (2 if is_no_worse else 1)
    champion = tutorial.home / "models/january" if is_no_worse else tutorial.best
    forecast_command.main([str(champion), str(tutorial.home / "january.csv"), "--over", "14", "-o", "orders.csv"])
    pd.testing.assert_frame_equal(pd.read_csv(tutorial.home / "orders.csv"), pd.read_csv("orders.csv"), rtol=1e-4)


def test_the_alias_moves_only_from_the_model_that_was_beaten(tutorial):
    client, store, folder = MlflowClient(tutorial.uri), ModelStore(tutorial.uri), tutorial.home / "models/january"
    first = client.get_model_version("sales", "1")
    panel = load_like(Bundle.read(folder).schema, tutorial.home / "january.csv")

    def update(source, is_no_worse):
        run = (tutorial.uri, client.create_run(client.get_run(first.run_id).info.experiment_id).info.run_id)
        _, sentence = publish_update(run, SavedModel(source, "a folder"), folder, panel, "trial", is_no_worse)
        assert [f"models:/{model.model_id}" for model in client.get_run(run[1]).inputs.model_inputs] == [first.source]
        return client.get_model_version_by_alias("trial", "champion").version, sentence

    for expected in ("is now", "has not been compared with version 1"):  # As two sweeps register theirs.
        version = store.register(first.run_id, first.source.removeprefix("models:/"), "trial")
        assert expected in store.promote("trial", version)
    assert update(tutorial.best, False)[0] == 1
    assert update(tutorial.best, True) == (4, "models:/trial/4 is now models:/trial@champion.")
    assert update(tutorial.best, True)[0] == 4


def test_an_update_whose_last_training_ruins_it_gives_no_model(tutorial, monkeypatch):
    tutorial.as_of("2025-01-28").to_csv("rows.csv", index=False)
    update = Update.checked(SavedModel(tutorial.best, ""), Path("rows.csv"), Path("new"), {}, trust_code=False)
    update.panel.save(Path("panel"))
    bounds = iter([(None, None), (1000, None)])
    monkeypatch.setattr(update_job._Learner, "trained_on", lambda _, model, ends: replace(model, bounds=next(bounds)))
    places = {"model": tutorial.best, "output": Path("new"), "panel_dir": Path("panel")}
    with pytest.raises(tftexp.SweepError, match="ruined the model"):
        update_job.train_on(SimpleNamespace(trainer={}), tftexp.current_trial(), **places, periods=update.periods)
    assert not Path("new").exists()


def test_a_versions_record_takes_only_what_it_can_have_forecast(tutorial, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tutorial.uri)
    forecast, table = str(tutorial.best.parent / "forecast.csv"), str(tutorial.home / "january.csv")
    with pytest.raises(tftexp.InputError, match=r"from 2024-12-31, but this model has trained up to 2025-01-28"):
        score_command.main([forecast, table, "--model", "models:/sales/2", "--record"])
    for totals in (["--over", "7"], ["--by", "store"]):
        forecast_command.main([str(tutorial.best), table, "--origin", "2024-12-31", "-o", "totals.csv", *totals])
        with pytest.raises(tftexp.InputError, match="Drop --record for totals"):
            score_command.main(["totals.csv", table, "--model", "models:/sales/1", "--record"])
    capsys.readouterr()
    score_command.main([forecast, table, "--model", str(tutorial.best), "--json"])
    client, recorded = MlflowClient(tutorial.uri), {}
    for number in "12":
        model = client.get_logged_model(client.get_model_version("sales", number).source.removeprefix("models:/"))
        recorded[number] = [(metric.step, metric.value) for metric in model.metrics if metric.key == "actual.mase"]
    assert recorded == {"1": [(0, json.loads(capsys.readouterr().out)["forecast"]["mase"])], "2": []}


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("models:/sale/1", r"Cannot read models:/sale/1 in the MLflow store sqlite.* not found"),
        ("models:/sales@best", "alias best not found"),
        ("models:/sales/1/2", "Not a proper models:/ URI"),
    ],
)
def test_a_model_that_the_store_lacks_is_named(tutorial, monkeypatch, uri, message):
    with pytest.raises(tftexp.InputError, match="There is no MLflow store"):
        forecast_command.main([uri, "unread.csv"])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tutorial.uri)
    with pytest.raises(tftexp.InputError, match=message):
        update_command.main([uri, "unread.csv", "-o", "new"])
    assert not list(Path().iterdir())


@pytest.mark.cold
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_next_version_is_served_with_nothing_but_its_own_requirements(tutorial, tmp_path):
    stored = Path(MlflowClient(tutorial.uri).get_model_version_download_uri("sales", "2").removeprefix("file://"))
    assert "loader_module: tftexp.tft.serving" in (stored / "MLmodel").read_text()
    assert "price" in (stored / "MLmodel").read_text().partition("signature:")[2]
    tools, port = clean_install(stored / "requirements.txt", tmp_path / "env"), free_port()
    assert not list(tools.parent.glob("lib/*/site-packages/*tftexp*")) + list(tools.parent.glob("lib/*/*/optuna"))
    setting, *words = shlex.split(blocks(PAGE, "bash")[1].replace("@champion", "/2"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= dict([setting.split("=")]) | {"PATH": f"{tools}{os.pathsep}{os.defpath}"}
    table = pd.read_csv(tutorial.home / "january.csv")
    other = table.head(3).assign(store=60)

    def post(rows):
        assert server.poll() is None, server.output()
        body = {"dataframe_split": json.loads(rows.to_json(orient="split", index=False))}
        with contextlib.suppress(requests.ConnectionError):
            return [requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)]

    with started([*words, "--host", "127.0.0.1", "--port", str(port)], tutorial.home, env=environment) as server:
        [answer] = wait_for(lambda: post(table), "the model server", timeout=240)
        [refusal] = post(table.dropna())
        [partial] = post(pd.concat([table, other.assign(units=None)]))
        [undated] = post(pd.concat([table, other.assign(date=None)]))
        (snippet,) = (code for code in blocks("docs/forecasts.md", "python") if "requests" in code)
        exec(snippet.replace(":5000", f":{port}"), documented := {"frame": table})
    assert answer.status_code == 200, answer.text
    expected, numbers = (
        tftexp.Forecaster.load(tutorial.home / "models/january").predict(table),
        [*QUANTILE_COLUMNS, "mean"],
    )
    np.testing.assert_allclose(pd.DataFrame(answer.json()["predictions"])[numbers], expected[numbers], rtol=1e-5)
    *rows, missing = json.loads(partial.text, parse_constant=pytest.fail)["predictions"]
    assert [{key: row[key] for key in expected} for row in rows] == answer.json()["predictions"]
    assert (missing["store"], missing["q0.5"], "no observed target" in missing["note"]) == (60, None, True)
    *_, missing = undated.json()["predictions"]
    assert (missing["store"], missing["q0.5"], "has no time" in missing["note"]) == (60, None, True)
    assert documented["rows"] == answer.json()["predictions"]
    assert (refusal.status_code, "price" in refusal.json()["message"]) == (400, True)


@pytest.mark.parametrize(
    ("change", "output", "message"),
    [
        (lambda rows: rows, "runs/december/best/new", "would change the model in service"),
        (lambda rows: rows, "models/january", "overwrites nothing"),
        (lambda rows: rows[pd.to_datetime(rows["date"]).dt.dayofweek == 0], "new", "every step of frequency D"),
        (lambda rows: rows.query("date <= '2024-12-31'"), "new", "Give a table with newer rows"),
        (lambda rows: rows.query("date > '2024-12-31'"), "new", "lacks the history"),
        (lambda rows: rows.assign(price=100 * rows["price"]), "new", "Give it in the unit of training"),
    ],
)
def test_an_impossible_update_is_refused_before_it_trains(tutorial, change, output, message):
    change(pd.read_csv(tutorial.home / "january.csv")).to_csv("rows.csv", index=False)
    with pytest.raises(tftexp.InputError, match=message):
        update_command.main([str(tutorial.best), "rows.csv", "-o", str(tutorial.home / output)])
    assert not (tutorial.home / "new").exists()


@pytest.mark.parametrize("totals", [[], ["--over", "14"], ["--by", "store"], ["--by", "--over", "7"]], ids=" ".join)
def test_score_adds_up_what_the_forecast_did(tutorial, capsys, totals):
    actual = tutorial.as_of("2025-01-20")
    actual.to_csv("actual.csv", index=False)
    forecast_command.main([str(tutorial.best), "actual.csv", "--origin", "2024-12-31", "-o", "f.csv", *totals])
    capsys.readouterr()
    actual.assign(product=actual["product"].str.upper()).to_csv("actual.csv", index=False)  # Another spelling.
    score_command.main(["f.csv", "actual.csv", "--json", "-o", "scored.csv"])
    found, scored = json.loads(capsys.readouterr().out), pd.read_csv("scored.csv").dropna()

    steps = int(totals[-1]) if "--over" in totals else 20
    rows = actual[actual["date"].between("2025-01-01", f"2025-01-{steps:02}")].assign(all=0)
    keys = [name for name in scored.columns[:3] if name in ("store", "product") or (name == "date" and steps == 20)]
    np.testing.assert_array_equal(scored["actual"], rows.groupby(keys or "all")["units"].sum())
    assert found["scored"] == len(scored)
    assert found["forecast"]["mae"] == pytest.approx((scored["actual"] - scored["q0.5"]).abs().mean())
    assert found["served"]["q0.95"] == (scored["actual"] <= scored["q0.95"]).mean()


def test_score_refuses_a_table_without_the_forecast_steps_or_in_the_wrong_place(tutorial):
    tutorial.sales.to_csv("old.csv", index=False)
    forecast = str(tutorial.best.parent / "forecast.csv")
    with pytest.raises(tftexp.InputError, match=r"no value for any row.*2025-01-01 to 2025-01-28"):
        score_command.main([forecast, "old.csv", "data.target=units"])
    with pytest.raises(tftexp.InputError, match=r"old.csv is no forecast"):
        score_command.main(["old.csv", forecast])
