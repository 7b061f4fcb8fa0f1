import contextlib
import os
import shutil
import sys
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_DISABLE_AGENT_HINT"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Two workers share the cores, and a thread that spins while it waits would take its partner's.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

pytest_plugins = ["panel_fixtures"]


def pytest_collection_modifyitems(items):
    """The files that start no ranks go last, where they keep both workers busy to the end."""
    items.sort(key=lambda item: item.path.parent.name in ("data", "ingest", "evaluate", "features", "tft"))


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    """Real files that belong to others, and so lie outside the checkout, if anywhere."""
    folder = Path(os.environ.get("TFTEXP_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the real data files are absent")
    return folder


@pytest.fixture(scope="session")
def new_store(tmp_path_factory):
    """Make an empty MLflow store in a folder, by copying one: its migrations take seconds."""
    from mlflow import MlflowClient

    template = tmp_path_factory.mktemp("store") / "mlflow.db"
    with contextlib.chdir(template.parent):
        MlflowClient(f"sqlite:///{template}").search_experiments()
    return lambda folder: f"sqlite:///{shutil.copy(template, folder / 'mlflow.db')}"


@pytest.fixture
def planned(monkeypatch):
    """The search that a command line means. Hydra composes it and it is checked for real; nothing is launched.

    The fixture's attribute `plan` is the last command's plan. The check composes a config for each choice, which takes
    most of the time, so a test of something else can leave it out.
    """
    from tftexp import app
    from tftexp.sweep import entry

    def plan(*overrides, multirun=True, check=True):
        found = []
        monkeypatch.setattr(entry, "execute", lambda *both: found.extend(both) or (check and entry.check(*both)))
        monkeypatch.setattr(sys, "argv", ["train.py", *(["-m"] if multirun else []), *overrides])
        app.main()
        plan.plan, search = found
        return search

    return plan


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=[*quiet, "--disable-sync"])
