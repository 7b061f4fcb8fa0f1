"""The package as others get it: its wheel, its public names and its manual."""

import contextlib
import inspect
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import urllib.request

import hydra
import pytest
from omegaconf import OmegaConf
from support import ROOT, free_port, read_trials, started, wait_for

import tftexp
from tftexp import app
from tftexp.sweep.snapshot import flatten


def test_the_public_names_are_these_and_are_documented():
    assert sorted(tftexp.__all__) == [
        *("Forecaster", "InputError", "Sweep", "SweepError", "Task", "Trial", "TrialRecord"),
        *("current_trial", "optimize_hyperparameters", "run", "tune"),
    ]
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert all(getattr(tftexp, name).__doc__ and f"`{name}`" in reference for name in tftexp.__all__)


def test_the_public_surface_is_the_recorded_one():
    """Add a line for what is new. A line that has been released is never changed or removed."""
    found = []
    for name in tftexp.__all__:
        public = getattr(tftexp, name)
        own = vars(public) if inspect.isclass(public) else {}
        members = {f"{name}.{key}": getattr(public, key) for key in own if not key.startswith("_")}
        found += [f"{name}.{key}" for key in getattr(public, "__dataclass_fields__", ())]
        for path, member in {name: public, **members}.items():
            arguments = inspect.signature(member).parameters if inspect.isroutine(member) else ()
            found += [path, *(f"{path}({argument})" for argument in arguments if argument != "self")]
    app.register_configs()
    with hydra.initialize_config_module("tftexp.conf"):
        config = OmegaConf.to_container(hydra.compose("config", return_hydra_config=True))
    plugins = {name: config["hydra"][name] for name in ("sweeper", "launcher")}
    found += [f"hydra.{name}.{key}" for name, node in plugins.items() for key in node if key != "_target_"]
    found += list(flatten({name: node for name, node in config.items() if name != "hydra"}))
    assert sorted(found) == (ROOT / "tests" / "released" / "surface.txt").read_text().split()


def test_the_config_reference_is_up_to_date():
    assert (
        runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["page"]() == (ROOT / "docs/reference.md").read_text()
    )


def test_the_manuals_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings], (page, anchor)


def test_hydra_apps_do_not_pay_for_the_plugins():
    code = "import sys, tftexp.plugins.sweeper, tftexp.plugins.launcher; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "optuna", "mlflow", "pandas"} & set(loaded)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `tftexp` command of an environment that has the built wheel, and borrows this one's other packages."""
    home = tmp_path_factory.mktemp("wheel")
    shutil.copytree(
        ROOT, home / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "multirun", "outputs", "build")
    )
    python = home / "env" / "bin" / "python"
    for command in (
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", home, home / "source"],
        [sys.executable, "-m", "venv", "--without-pip", home / "env"],
    ):
        subprocess.run(command, check=True, capture_output=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *home.glob("*.whl"),
    ]
    subprocess.run(install, check=True, capture_output=True)
    shutil.rmtree(home / "source")
    (packages,) = home.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = subprocess.run([python, "-c", "import tftexp; print(tftexp.__file__)"], capture_output=True, text=True)
    assert where.stdout.startswith(str(packages))
    return python.with_name("tftexp")


def test_from_the_wheel_a_template_runs_in_any_folder_and_the_ui_shows_it(installed, tmp_path):
    small = ["data=tourism_quarterly", "trainer.max_epochs=1", "trainer.limit_train_batches=2", "finish.refit=false"]
    command = [installed, "train", "template=multi-objective", "hydra.sweeper.n_trials=2", *small, "hydra.sweep.dir=s"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert all(
        text in ended.stdout for text in ("Best: trial", "MASE", "WQL", "seasonal naive", "Files: s", "tftexp ui")
    )
    assert all(float(row["value_1"]) > 1000 for row in read_trials(tmp_path / "s"))
    assert all((tmp_path / "s" / name).exists() for name in ("backtest.csv", "summary.json", "report.html"))
    assert "solutions" in (tmp_path / "s" / "optimization_results.yaml").read_text()

    port = free_port()

    def experiment():
        url = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name=tftexp"
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5) as answer:
            return answer.read()

    with started([installed, "ui", "--port", str(port)], tmp_path):
        assert b"mlartifacts" in wait_for(experiment, "the UI")
