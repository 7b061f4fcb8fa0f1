import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from panels import panel_of, weekly

from tftexp.forecast.ensemble.dependence import Dependence, TotalRules
from tftexp.forecast.ensemble.totals import score_totals
from tftexp.forecast.evaluate.comparison import compare_models
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.tables import forecast_table
from tftexp.forecast.models.naive import NaiveModel
from tftexp.forecast.report.fan_charts import Future
from tftexp.forecast.report.render import ReportData, render
from tftexp.forecast.report.search import parameter_importances, seconds_saved
from tftexp.runner.task import TrialRecord

HOSTILE = "</script><script>window.hit=1</script><img src=x onerror='window.hit=1'><!--{{7*7}}"
TRIALS = [
    TrialRecord(0, "COMPLETE", (1.0,), {"rate": HOSTILE}, {0: 3.0, 1: 2.0, 2: 1.5, 3: 1.0}, 40.0, Path(), {}),
    TrialRecord(1, "PRUNED", (4.0,), {"rate": 0.5}, {0: 4.0}, 5.0, Path(), {}),
    TrialRecord(2, "FAIL", (), {"rate": 9.0}, {}, 1.0, Path(), {}),
]


def page_of(panel, backtest, **more):
    future = Future(
        np.arange(len(panel)), Forecast(np.tile(np.linspace(90, 110, 9), (len(panel), panel.schema.horizon, 1)))
    )
    verdict = compare_models(backtest) if backtest else None
    return render(ReportData(panel, TRIALS, TRIALS[0], [0], "It is trial 0.", backtest, verdict, future=future, **more))


def naive_report(panel, backtest, series=None):
    """Of a model that repeats the last season."""
    series, tested = panel.current if series is None else series, (backtest.actuals, backtest.forecasts["chosen"])
    repeated = NaiveModel(panel.schema.season).predict(panel, series, panel.lengths[series]).median
    future = Future(series, Forecast(repeated[..., None] + np.linspace(-1, 1, 9), mean=repeated))
    dependence = Dependence.fit(panel, *tested, TotalRules())
    scores = score_totals(panel, *tested, dependence, (None, None))
    parts = {
        "future": future,
        "dependence": dependence,
        "total_scores": scores,
        "notices": ["A note."],
        "command": "go",
    }
    return ReportData(panel, TRIALS, TRIALS[0], [0], "It is trial 0.", backtest, compare_models(backtest), **parts)


def embedded(html):
    return json.loads(re.search(r'id="page-data">(.*?)</script>', html)[1])


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page from a file, and fail on any script error or request for another resource."""
    page, troubles = browser.new_page(offline=True), []
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: troubles.append(message.text))
    page.on(
        "request",
        lambda request: (
            request.is_navigation_request() or request.url.startswith("blob:") or troubles.append(request.url)
        ),
    )

    def open_page(html, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_selector("body.drawn")
        return page

    yield open_page
    page.close()
    assert troubles == []


@pytest.fixture(scope="module")
def whole_page(make_panel, make_backtest):
    panel = make_panel({name: np.arange(100.0, 130) for name in ("good", HOSTILE, "middling", "=1+1")}, horizon=4)
    backtest = make_backtest(panel, chosen=np.array([[0.1], [3], [0.5], [0.2]]))
    return page_of(
        panel,
        backtest,
        dependence=Dependence.fit(panel, backtest.actuals, backtest.forecasts["chosen"], TotalRules()),
        importances=pd.DataFrame({"group": ["past"], "input": [HOSTILE], "weight": [1.0]}),
        attention=pd.DataFrame({"lag": [1, 2], "weight": [0.7, 0.3]}),
        effects=pd.DataFrame([[HOSTILE, "0", "1", 12.345, 0.12, HOSTILE]]),
        notices=[HOSTILE],
        command=HOSTILE,
    )


@pytest.fixture(scope="module")
def stores(make_backtest):
    """45 stores with weekly sales in the millions, which fall by 3% a year and peak from November on."""
    weeks = pd.date_range("2010-02-05", "2012-10-26", freq="7D")
    frame = pd.MultiIndex.from_product([range(1, 46), weeks], names=["shop", "day"]).to_frame(index=False)
    shape = np.where(frame["day"].dt.month > 10, 1.5, 1) * 0.97 ** (frame["day"].dt.year - 2010)
    panel = panel_of(frame.assign(sales=1e6 * (1 + frame["shop"] / 100) * shape), freq="W-FRI", horizon=8)
    return naive_report(
        panel, make_backtest(panel, chosen=np.where(np.arange(45) < 9, 0, 1e3 * np.arange(45))[:, None])
    )


def downloaded(page, button):
    with page.expect_download() as download:
        page.press(button, "Enter")
    return pd.read_csv(download.value.path())


def cells(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{table} tbody tr").all()]


def test_the_page_draws_picks_series_and_keeps_hostile_text_as_text(whole_page, visit):
    page = visit(whole_page)
    assert page.inner_text("main").startswith("The model is ahead of seasonal naive")
    assert page.locator(".js-plotly-plot").count() == 6 and "4 months ahead" in page.inner_text(".subject")
    assert page.inner_text("#series-name") == "Item middling"
    page.click("#worst")
    assert page.inner_text("#series-name") == f"Item {HOSTILE}"
    page.fill("#filter", "nothing like it")
    assert page.is_visible("#no-match") and not page.is_visible("#fan")
    page.fill("#filter", "GOO")
    assert page.inner_text("#series-score") == "Test MASE 0.10; seasonal naive 2.50"
    assert cells(page, "#forecast")[-1] == ["2022-10-01", "90.00", "100.00", "110.00", "100.00"]
    assert page.inner_text("#totals h2") == "Total of all series over 4 months" and page.inner_text("dd") == "1,600"
    assert cells(page, "#effects") == [[f"{HOSTILE}: from 0 to 1", "+12.35", "+12.0%", HOSTILE]]
    assert page.inner_text("#procedure").startswith("It is trial 0.")

    page.locator("#history .point").first.hover(force=True)
    assert HOSTILE in page.text_content("#history .hovertext")
    for place in ("#reproduce pre", ".warnings li", "#drivers .name"):
        assert page.inner_text(place) == HOSTILE
    assert (page.locator("body script").count(), page.locator("img").count(), page.evaluate("window.hit")) == (
        3,
        0,
        None,
    )


def test_the_ranking_and_the_download_work_by_keyboard(whole_page, visit):
    page = visit(whole_page)
    assert cells(page, "#ranking")[0] == [f"Item {HOSTILE}", "3.00", "2.50", "20% worse"]
    page.press("#ranking [value=ours]", "Enter")
    page.press("#ranking tbody button", "Enter")
    assert page.inner_text("#series-name") == "Item good"
    page.press("#only-lost", "Space")
    assert len(cells(page, "#ranking")) == 1
    table = downloaded(page, "#download")
    assert len(table) == 16 and set(table["q0.9"]) == {110}
    ids = {"good", HOSTILE, "middling", "'=1+1"}
    assert set(table["item"]) == set(downloaded(page, "#download-totals")["item"].dropna()) == ids


def test_the_keyboard_reaches_everything_and_keeps_its_place(stores, visit):
    page, focused = visit(render(stores)), "document.activeElement"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.evaluate(f"{focused}.id") == "data"
    page.keyboard.press("Tab")
    assert page.evaluate(f"[{focused}.id, String(getSelection()).trim()]") == ["command", "go"]
    page.press("#more", "Enter")
    assert page.is_hidden("#more") and page.evaluate(f"{focused}.textContent") == cells(page, "#ranking")[12][0]
    page.press("#worst", "Enter")
    assert page.inner_text("#series-name") == cells(page, "#ranking")[0][0]


def test_after_back_the_controls_agree_with_the_numbers(stores, visit):
    page = visit(render(stores))
    page.select_option("#series", label="Shop 20")
    page.check("#only-lost")
    page.fill("#ranking-filter", "4")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body.drawn")
    assert page.inner_text("#series option:checked") == page.inner_text("#series-name")
    rows = cells(page, "#ranking")
    assert page.is_checked("#only-lost") == all("worse" in row[3] for row in rows)
    assert (page.input_value("#ranking-filter") == "4") == all("4" in row[0] for row in rows)


def test_on_a_phone_every_number_is_shown_whole_and_a_long_list_says_so(stores, visit):
    page = visit(render(stores), width=360)
    by_shop = page.locator("#totals tbody").first.locator("tr:visible")
    assert by_shop.count() == 8
    page.get_by_text("Show all 45 rows").click()
    assert by_shop.count() == 45 and page.evaluate("document.documentElement.scrollWidth") == 360
    cut = """(cells) => cells.filter((cell) => {
      const text = document.createRange();
      text.selectNodeContents(cell);
      const isBroken = /^[\\d,.]+$/.test(cell.textContent) && text.getClientRects().length > 1;
      return !cell.clientWidth || cell.scrollWidth > cell.clientWidth || isBroken;
    }).map((cell) => cell.textContent)"""
    assert page.locator("td, th, dd").evaluate_all(cut) == []
    assert page.locator("#fan .nsewdrag").bounding_box()["width"] > 250


def test_the_page_and_its_charts_follow_the_systems_theme(whole_page, visit):
    page = visit(whole_page)
    colours = """() => [getComputedStyle(document.querySelector("section")).backgroundColor,
      ...[...document.querySelectorAll(".main-svg:first-child")].map((chart) => chart.style.background)]"""
    assert set(page.evaluate(colours)) == {"rgb(255, 255, 255)"}
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("#history .main-svg[style*='rgb(27, 32, 40)']")
    assert set(page.evaluate(colours)) == {"rgb(27, 32, 40)"}


def test_a_total_has_its_interval_its_record_and_the_same_weeks_a_year_earlier(stores):
    table, html = stores.totals.table(), render(stores)
    assert list(table)[:3] == ["shop", "day", "over"] and table["shop"].dropna().tolist() == list(range(1, 46))
    overall, level = table.iloc[0], 1e6 * (45 + 45 * 46 / 200) * 8
    assert (overall["day"], overall["over"]) == (pd.Timestamp("2012-12-21"), 8)
    assert overall["q0.1"] < overall["mean"] < overall["q0.9"]
    assert overall["mean"] == pytest.approx(stores.future.forecast.mean.sum())
    assert (overall["year_earlier"], overall["previous"]) == pytest.approx((level * 1.5 * 0.97, level * 0.97**2))
    assert table.query("over == 1")["year_earlier"].sum() == pytest.approx(overall["year_earlier"])
    assert "held 9 of 45 such totals (20%)" in html and "held 0 of 1 such total, which is too few" in html
    offered = pd.read_csv(io.StringIO(embedded(html)["totals"]))
    assert sorted(offered["q0.9"]) == pytest.approx(sorted(table["q0.9"]))


def test_the_series_that_a_total_lacks_are_named(make_backtest):
    panel = panel_of(weekly([100] * 15))
    report = naive_report(
        panel, make_backtest(panel, chosen=0.1), np.flatnonzero(~np.isin(panel.labels, ["s3", "s11"]))
    )
    html = render(report)
    assert "Total of 13 of 15 series" in html and re.search(r"for these times: shop s(3|11), shop s(3|11)\.", html)
    assert "year earlier" not in html and report.totals.table()["year_earlier"].isna().all()


def test_hourly_series_with_two_ids_show_what_forecast_csv_holds(make_backtest, visit):
    hours = pd.date_range("2024-01-01", "2024-03-01 16:00", freq="h")
    hours = hours[(hours.dayofweek < 5) & (hours.hour >= 9) & (hours.hour < 17)]
    frame = pd.MultiIndex.from_product([[7, 20], ["a", "b", "c"], hours], names=["shop", "desk", "day"]).to_frame(
        index=False
    )
    frame["sales"] = np.random.default_rng(0).integers(50, 99, len(frame))
    panel = panel_of(frame, ids=["shop", "desk"], freq="h", horizon=72)
    report = naive_report(panel, make_backtest(panel, chosen=0.1))
    page, (series, forecast) = visit(render(report)), report.future
    page.fill("#filter", "shop 20, desk b")
    assert page.inner_text("#series-name") == "Shop 20, desk b"
    assert [row[0] for row in cells(page, "#forecast")] == [f"2024-03-04 {hour:02}:00" for hour in range(9, 17)]
    shown, exact = downloaded(page, "#download"), forecast_table(panel, series, panel.lengths[series], forecast)
    shown["day"] = pd.to_datetime(shown["day"])
    pd.testing.assert_frame_equal(shown, exact[list(shown)], check_dtype=False, atol=0.01)
    totals = downloaded(page, "#download-totals").query("over == 72")
    for name in ("shop", "desk"):
        assert totals.groupby(name)["mean"].sum().to_dict() == pytest.approx(
            exact.groupby(name)["mean"].sum().to_dict()
        )


def test_one_of_thousands_of_series_is_found(make_panel, make_backtest, visit):
    panel = make_panel({number: number + np.arange(30.0) % 5 for number in range(3000)}, horizon=4)
    page = visit(render(naive_report(panel, make_backtest(panel, chosen=0.1))))
    page.fill("#filter", "299")
    assert page.inner_text("#series-name") == "Item 299" and cells(page, "#forecast")[0][2] == "303.00"
    assert "the largest 200 of 3,000" in page.inner_text("#totals h3")
    assert page.inner_text("#ranking-count") == "12 of 3,000 series"


def test_a_page_without_a_backtest_or_a_forecast_says_so(make_panel, visit):
    page = visit(render(ReportData(make_panel({"flat": [5.0]}, horizon=1), TRIALS, TRIALS[0], [0])))
    assert page.inner_text("h1") == "This model has not been tested"
    assert "has no forecast" in page.inner_text("#picked") and page.locator("#fan .point").count() == 1


@pytest.mark.parametrize("values", [[2_031_650.55, 1_643_690.9], [0, 0.00123], [5.0, 5.0], [1e9 + 1, 1e9 + 3], [0, 0]])
def test_every_digit_that_the_page_holds_is_right(make_panel, values):
    (series,) = embedded(render(ReportData(make_panel({"a": values}, 1), TRIALS, TRIALS[0], [0])))["fans"]["series"]
    codes = np.frombuffer(base64.b64decode(series["values"]), "<u2").astype(int)
    assert (series["low"] + codes).tolist() == [round(value / 10.0 ** series["power"]) for value in values]
    assert 10.0 ** series["power"] <= max(values) / 500 or not any(values)


@pytest.mark.slow
@pytest.mark.parametrize(("horizon", "all_fit"), [(24, True), (60, False)])
def test_ten_thousand_series_stay_under_ten_megabytes(make_panel, make_backtest, horizon, all_fit):
    generator = np.random.default_rng(0)
    histories = {f"Store {i // 50} / product {i}": generator.gamma(9, 100, size=4 * horizon) for i in range(10_000)}
    panel = make_panel(histories, horizon, season=12)
    backtest = make_backtest(panel, chosen=generator.normal(size=(10_000, 1)))
    html = page_of(panel, backtest)
    fans = embedded(html)["fans"]
    assert len(html.encode()) < 10_000_000
    assert (len(fans["series"]) == 10_000) == all_fit == ("To stay small" not in html)
    worst = panel.labels[backtest.by_series("chosen")["mase"].idxmax()]
    assert fans["series"][fans["featured"]["worst"]]["ids"] == [worst]


def test_time_saved_extends_pruned_trials_at_their_own_pace():
    assert seconds_saved(TRIALS) == 15


def test_the_parameter_that_matters_ranks_first():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(lambda trial: 0 * trial.suggest_float("idle", 0, 1) + trial.suggest_float("key", 0, 1), n_trials=1)
    assert parameter_importances(study) == {}
    study.optimize(lambda trial: 0 * trial.suggest_float("idle", 0, 1) + trial.suggest_float("key", 0, 1), n_trials=40)
    assert list(parameter_importances(study)) == ["key", "idle"]


def test_pruned_trials_count_towards_the_ranking():
    def objective(trial):
        trial.report(0 * trial.suggest_float("idle", 0, 1) + trial.suggest_float("key", 0, 1), step=0)
        raise optuna.TrialPruned

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(objective, n_trials=40)
    assert list(parameter_importances(study)) == ["key", "idle"]
