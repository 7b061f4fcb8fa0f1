"""What a real MLflow UI shows of a sweep, with no setting changed."""

import contextlib
import getpass
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
from support import curve, free_port, mlflow_runs, started, wait_for

import tftexp
from tftexp.cli import ui

pytestmark = pytest.mark.slow


def curves(cfg, trial):
    """Trial 0 ends lowest, and trial 1 wins at its second step."""
    if cfg.x == 3:
        raise ValueError("planted")
    for step, loss in enumerate([[0.9, 0.6, 0.5], [0.8, 0.25, 0.75], [0.55, 7.0]][cfg.x]):
        trial.log({"val_error": 10 * loss}, step)
        trial.report(loss, step)
    time.sleep(3 * (cfg.x == 1))


class Tested(tftexp.Task):
    __test__ = False

    def __call__(self, cfg, trial):
        return [(1, 4), (2, 3), (5, 5)][cfg.x]

    def finish(self, cfg, sweep):
        sweep.log({"test_loss": 0.7})
        return {"lines": ["A sentence that is far wider than the page. " * 9]}


def search(home, uri, name, task, n_trials, **options):
    options |= {"nproc": 1, "dir": home / name, "mlflow": {"tracking_uri": uri, "experiment": name}, "verbose": False}
    sampler = optuna.samplers.RandomSampler()
    sampler.sample_independent = lambda study, trial, *_: trial.number
    return tftexp.tune(task, {"x": "range(0, 4)"}, n_trials=n_trials, sampler=sampler, **options)


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory, new_store):
    home = tmp_path_factory.mktemp("ui")
    uri, git = new_store(home), ["git", "-C", home, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *words], check=True)
    with contextlib.chdir(home), pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_ENABLE_SYSTEM_METRICS_LOGGING", "true")
        patch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.3")
        study = search(home, uri, "one", curves, 4, pruner=optuna.pruners.ThresholdPruner(upper=5))
        search(home, uri, "two", Tested(), 3, direction=["minimize"] * 2)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    return SimpleNamespace(home=home, uri=uri, study=study, commit=commit)


def test_last_values_rank_the_trials_as_the_sweep_does(sweeps):
    client, _, runs = mlflow_runs(sweeps.uri, "one")
    assert [run.data.metrics.get("objective") for run in runs] == [0.5, 0.25, 0.55, None]
    assert curve(client, runs[1], "objective") == [(0, 0.8), (1, 0.25), (2, 0.25)]
    assert curve(client, runs[1], "reported") == [(0, 0.8), (1, 0.25), (2, 0.75)]
    assert curve(client, runs[1], "val_error") == [(0, 8), (1, 2.5), (2, 7.5)]


def test_runs_have_their_own_times_and_say_where_they_came_from(sweeps):
    _, (parent,), runs = mlflow_runs(sweeps.uri, "one")
    for run, trial in zip(runs, sweeps.study.trials, strict=True):
        assert run.info.start_time / 1000 == pytest.approx(trial.datetime_start.timestamp(), abs=0.01)
        assert (run.info.end_time - run.info.start_time) / 1000 == pytest.approx(trial.user_attrs["seconds"], abs=0.01)
        assert (run.data.tags["mlflow.source.git.commit"], run.data.tags["mlflow.user"]) == (
            sweeps.commit,
            getpass.getuser(),
        )
    assert "x" not in parent.data.params and "search.x" in parent.data.params
    assert "    Best: trial 1, value 0.25" in parent.data.tags["mlflow.note.content"].splitlines()
    assert "system/cpu_utilization_percentage" in parent.data.metrics


def test_a_failed_trial_has_its_cause_and_its_log(sweeps):
    client, _, runs = mlflow_runs(sweeps.uri, "one")
    assert "ValueError: planted" in runs[3].data.tags["mlflow.note.content"]
    assert "Traceback" in Path(client.download_artifacts(runs[3].info.run_id, "logs/rank0.log", ".")).read_text()


def test_the_command_opens_a_sweep_from_any_folder_and_names_a_typo(sweeps, monkeypatch, capsys):
    stores = []
    monkeypatch.setattr(ui.os, "execve", lambda program, words, env: stores.append(env["MLFLOW_BACKEND_STORE_URI"]))
    ui.main([str(sweeps.home / "one")])
    assert stores == [sweeps.uri]
    assert f"/runs/{mlflow_runs(sweeps.uri, 'one')[1][0].info.run_id}" in capsys.readouterr().out
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for typo in ("sqlte:///mlflow.db", f"http://127.0.0.1:{deaf.getsockname()[1]}"):
            with pytest.raises(tftexp.InputError, match=f"Cannot find the runs in the MLflow store {typo}"):
                ui.main([typo])


@pytest.fixture(scope="module")
def address(sweeps):
    port = free_port()

    def answers():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True

    with started([sys.executable, "-m", "tftexp", "ui", "--port", str(port)], sweeps.home):
        wait_for(answers, "the UI")
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def page(browser, address):
    page = browser.new_page()
    page.route(
        "**/*", lambda route: route.continue_() if route.request.url.startswith((address, "blob:")) else route.abort()
    )
    yield page
    page.close()


@pytest.mark.parametrize(
    ("name", "width", "expected"),
    [
        ("one", 1400, ["#3 failed", "#2 pruned 7", "#1 best 0.25", "#0 0.5"]),
        ("one", 390, ["#3 failed", "#2 pruned 7", "#1 best 0.25", "#0 0.5"]),
        ("two", 1400, ["#2 5, 5", "#1 best 2, 3", "#0 best 1, 4"]),
    ],
)
def test_the_table_shows_the_winner_and_each_trials_state_and_value(sweeps, address, page, name, width, expected):
    _, (parent,), _ = mlflow_runs(sweeps.uri, name)
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(f"{address}/#/experiments/{parent.info.experiment_id}/runs?workflowType=machine_learning")
    if width < 600:  # MLflow's own side panels fill a phone.
        for label in ("Close", "Toggle sidebar"):
            page.dispatch_event(f"button[aria-label='{label}']", "click")
    names = page.locator(".ag-row [col-id*='Run Name']")
    assert (
        names.locator("a")
        .first.inner_text()
        .startswith("one: #1 best 0.25 (in " if name == "one" else "0.7000 two (test_loss, in ")
    )
    names.locator("button").first.click()
    names.nth(len(expected)).wait_for()
    assert names.locator("a").all_inner_texts()[1:] == expected
    page.screenshot(path="table.png")
    assert names.locator("a").evaluate_all(
        "links => links.slice(1).every((link) => link.scrollWidth <= link.clientWidth)"
    )


def test_a_sweeps_description_leaves_room_for_the_side_panel(sweeps, address, page):
    _, (parent,), _ = mlflow_runs(sweeps.uri, "two")
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(
        f"{address}/#/experiments/{parent.info.experiment_id}/runs/{parent.info.run_id}?workflowType=machine_learning"
    )
    page.get_by_text("far wider than the page").wait_for()

    def right_edge(element):
        box = element.first.bounding_box()
        return box["x"] + box["width"]

    run_id, menu = page.get_by_text(parent.info.run_id, exact=True), page.get_by_label("Open header dropdown menu")
    wait_for(lambda: right_edge(run_id) <= right_edge(menu), "the side panel to fit", timeout=60)


def test_the_report_draws_inside_mlflow(sweeps, address, page, make_panel, make_backtest):
    from tftexp.forecast.evaluate.comparison import compare_models
    from tftexp.forecast.report.render import ReportData, render

    client, (parent,), _ = mlflow_runs(sweeps.uri, "two")
    panel = make_panel({"a": [1.0, 3, 2, 5, 4, 6]}, horizon=2)
    backtest, trial = (
        make_backtest(panel, chosen=0.5),
        tftexp.TrialRecord(0, "COMPLETE", (1.0,), {}, {0: 1.0}, 1, "", {}),
    )
    report = ReportData(panel, [trial], trial, [0], "", backtest, compare_models(backtest), notices=["A note."])
    client.log_text(parent.info.run_id, render(report), "report.html")
    page.goto(f"{address}/#/experiments/{parent.info.experiment_id}/runs/{parent.info.run_id}/artifacts/report.html")
    frame = page.frame_locator("iframe")
    frame.locator("body.drawn [data-goto]").click()
    assert frame.locator(".js-plotly-plot").count() == 4 and frame.locator(".warnings").is_visible()
