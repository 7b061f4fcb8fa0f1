"""The planning tutorial as it is written, and what a planner does with its model."""

import contextlib
import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from support import QUANTILE_COLUMNS, blocks, command

import tftexp
from tftexp.cli import forecast as forecast_command
from tftexp.cli import score as score_command
from tftexp.cli import update as update_command
from tftexp.forecast.pipeline.stored import digest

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


def test_the_update_learns_the_new_series_and_leaves_the_model_in_service(tutorial):
    assert digest(tutorial.best) == tutorial.before
    folder = tutorial.home / "models/january"
    found, manifest = (json.loads((folder / name).read_text()) for name in ("update.json", "forecaster.json"))
    assert (found["compared_from"], found["windows"]) == ("2025-01-15", 13)
    assert found["scores"]["updated"]["wql"] < 1.15 * found["scores"]["in_service"]["wql"]
    assert "the model in service" in tutorial.printed["update"] and "learnt: mate" in tutorial.printed["update"]
    assert manifest["schema"]["categories"]["product"] == ["cocoa", "coffee", "tea", "mate"]
    assert "not seen in training" not in tutorial.printed["forecast"]
    orders = pd.read_csv(tutorial.home / "orders.csv").set_index(["store", "product"])
    assert orders["mean"][50, "mate"] == pytest.approx(orders["mean"][30, "tea"], rel=0.15)
    assert set(orders["origin"]) == {"2025-01-28"}


@pytest.mark.parametrize(
    ("change", "output", "message"),
    [
        (lambda rows: rows, "runs/december/best/new", "would change the model in service"),
        (lambda rows: rows, "models/january", "overwrites nothing"),
        (lambda rows: rows[pd.to_datetime(rows["date"]).dt.dayofweek == 0], "new", "every step of frequency D"),
        (lambda rows: rows.query("date <= '2024-12-31'"), "new", "Give a table with newer rows"),
        (lambda rows: rows.query("date > '2024-12-31'"), "new", "lacks the history"),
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
