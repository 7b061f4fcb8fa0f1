import base64
import json
import re
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

from tftexp.forecast.ensemble.dependence import Dependence, TotalRules
from tftexp.forecast.evaluate.comparison import compare_models
from tftexp.forecast.evaluate.forecast import Forecast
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
        effects=pd.DataFrame([[HOSTILE, "0", "1", 12.345, 0.12]]),
        notices=[HOSTILE],
        command=HOSTILE,
    )


def cells(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{table} tbody tr").all()]


@pytest.mark.browser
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
    assert cells(page, "#totals")[0][:2] == ["All series", "1,600"]
    assert cells(page, "#effects") == [[HOSTILE, "0 to 1", "+12.35", "+12.0%"]]

    page.locator("#history .point").first.hover(force=True)
    assert HOSTILE in page.text_content("#history .hovertext")
    for place in ("#reproduce pre", ".warnings li", "#drivers .name"):
        assert page.inner_text(place) == HOSTILE
    assert (page.locator("body script").count(), page.locator("img").count(), page.evaluate("window.hit")) == (
        3,
        0,
        None,
    )


@pytest.mark.browser
def test_the_ranking_and_the_download_work_by_keyboard(whole_page, visit):
    page = visit(whole_page)
    assert cells(page, "#ranking")[0] == [f"Item {HOSTILE}", "3.00", "2.50", "20% worse"]
    page.press("#ranking [value=ratio]", "Enter")
    page.press("#ranking tbody button", "Enter")
    assert page.inner_text("#series-name") == "Item good"
    page.press("#only-lost", "Space")
    assert len(cells(page, "#ranking")) == 1
    with page.expect_download() as download:
        page.press("#download", "Enter")
    table = pd.read_csv(download.value.path())
    assert len(table) == 16 and f"Item {HOSTILE}" in set(table["series"]) and set(table["q0.9"]) == {110}


@pytest.mark.browser
def test_on_a_phone_nothing_is_cut_off(whole_page, visit):
    page = visit(whole_page, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every((box) => box.scrollWidth <= box.clientWidth)")
    assert page.locator("#fan .nsewdrag").bounding_box()["width"] > 280


@pytest.mark.browser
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
    assert (
        fans["series"][fans["featured"]["worst"]]["name"]
        == f"Item {panel.labels[backtest.by_series('chosen')['mase'].idxmax()]}"
    )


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
