import contextlib
import gc
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import warm

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_DISABLE_AGENT_HINT"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# Two workers share the cores, and a thread that spins while it waits would take its partner's.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

pytest_plugins = ["panel_fixtures"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The files that start no ranks go last, where they keep both workers busy to the end."""
    for item in items:
        if {"browser", "postgres", "pretend", "devices", "hosts"} & set(item.fixturenames):
            item.add_marker("system")
    items.sort(key=lambda item: item.path.parent.name in ("data", "ingest", "evaluate", "features", "tft"))


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _leave_the_worker_as_it_was():
    """Which files share a worker differs from run to run, so no test may leave a process group or a log handler.

    `current_trial()` opens a group outside a launch, and Hydra logs to the stream that a test had captured.
    """
    import torch.distributed as dist

    initialise, handlers, level = dist.init_process_group, set(logging.root.handlers), logging.root.level
    yield
    if dist.is_initialized():
        dist.destroy_process_group()
    dist.init_process_group = dist.distributed_c10d.init_process_group = initialise
    for handler in set(logging.root.handlers) - handlers:
        if type(handler).__module__ == "logging":
            logging.root.removeHandler(handler)
    logging.root.setLevel(level)


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """It would go through the libraries' millions of objects again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _warm_starts():
    # A fork server sets these before its own imports. No thread pool may exist at a fork.
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    memory = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    options = {"cwd": Path(__file__).parent, "env": os.environ | threads | memory, "stdin": subprocess.PIPE}
    with tempfile.TemporaryDirectory() as sockets, contextlib.ExitStack() as stack:
        for kind in ("driver", "ranks"):
            with socket.create_server(f"{sockets}/{kind}", family=socket.AF_UNIX) as listener:
                command = [sys.executable, "-m", "warm.parent", sockets, kind, str(listener.fileno())]
                stack.enter_context(subprocess.Popen(command, pass_fds=[listener.fileno()], **options))
        warm.install(sockets, stack.enter_context(pytest.MonkeyPatch.context()).setattr)
        yield


def pytest_runtest_protocol(item):
    warm.is_wanted = not any(map(item.get_closest_marker, ("cold", "gpu")))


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
    from tftexp.runner.sweep import entry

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
