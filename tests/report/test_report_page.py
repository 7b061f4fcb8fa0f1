import json
import re
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

from tftexp.evaluate.comparison import compare_models
from tftexp.evaluate.forecast import Forecast
from tftexp.report.render import Future, ReportData, render
from tftexp.report.search import parameter_importances, seconds_saved
from tftexp.task import TrialRecord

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


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=[*quiet, "--disable-sync"])


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page from a file, and fail on any script error or request for another resource."""
    page, troubles = browser.new_page(offline=True), []
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def open_page(html):
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert troubles == []


@pytest.mark.browser
def test_the_page_draws_picks_series_and_keeps_hostile_text_as_text(make_panel, make_backtest, visit):
    panel = make_panel({name: np.arange(100.0, 130) for name in ("good", HOSTILE, "middling")}, horizon=4)
    html = page_of(
        panel,
        make_backtest(panel, chosen=np.array([[0.1], [2], [0.5]])),
        importances=pd.DataFrame({"group": ["past"], "input": [HOSTILE], "weight": [1.0]}),
        attention=pd.DataFrame({"lag": [1, 2], "weight": [0.7, 0.3]}),
        notices=[HOSTILE],
        command=HOSTILE,
    )
    page = visit(html)
    assert page.inner_text("main").startswith("The model is ahead of seasonal naive")
    assert page.locator(".chart svg").count() == 6
    assert page.inner_text("#series-name") == "middling"
    page.click("#worst")
    assert page.inner_text("#series-name") == HOSTILE
    page.fill("#filter", "GOO")
    assert page.inner_text("#series-name") == "good"
    assert page.inner_text("#series-score") == "Test MASE 0.1; seasonal naive 2.5"

    size = page.locator("#fan svg").bounding_box()
    page.hover("#fan svg", position={"x": size["width"] - 20, "y": 100})
    assert page.inner_text("#fan .tip").splitlines() == ["2022-10-01", "Forecast: 100", "80% range: 90 to 110"]
    for place in ("#reproduce pre", ".warnings li", "#drivers .name"):
        assert page.inner_text(place) == HOSTILE
    assert (page.locator("script").count(), page.locator("img").count(), page.evaluate("window.hit")) == (2, 0, None)


@pytest.mark.browser
def test_a_page_without_a_backtest_says_so_and_still_draws(make_panel, visit):
    page = visit(page_of(make_panel({"flat": [5.0]}, horizon=1), None))
    assert page.inner_text("h1") == "This model has not been tested"
    assert page.locator("#fan polygon").count() == 2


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
        fans["series"][fans["featured"]["worst"]]["name"] == panel.labels[backtest.by_series("chosen")["mase"].idxmax()]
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
