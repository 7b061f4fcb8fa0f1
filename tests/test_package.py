"""The package as others get it: its wheel, its public names and its manual."""

import contextlib
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import urllib.request

import pytest
from omegaconf import OmegaConf
from support import ROOT, free_port, read_trials, started, wait_for

import tftexp


def test_the_config_reference_is_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["files"]().items():
        assert path.read_text() == text, path


def test_the_manuals_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings], (page, anchor)


@pytest.mark.cold
def test_hydra_apps_do_not_pay_for_the_plugins():
    code = "import sys, tftexp.runner.hydra.sweeper, tftexp.runner.hydra.launcher; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "optuna", "mlflow", "pandas"} & set(loaded)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `tftexp` command of an environment that has the built wheel, and borrows this one's other packages."""
    home = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT, home / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "multirun", "outputs"))
    shutil.rmtree(home / "source" / "build", ignore_errors=True)  # Not by pattern: a package has that name too.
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


@pytest.mark.slow
def test_from_the_wheel_an_experiment_file_builds_on_a_built_in_one(installed, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [wide_quarterly, _self_]\nseed: 5"
    )
    shown = subprocess.run([installed, "train", "experiment=mine", "--cfg", "job"], capture_output=True, text=True)
    cfg = OmegaConf.create(shown.stdout)
    assert (cfg.seed, cfg.model.hidden_size, cfg.data.name) == (5, 32, "tourism_quarterly"), shown.stderr


def test_from_the_wheel_a_template_runs_in_any_folder_and_the_ui_shows_it(installed, tmp_path):
    small = ["data=tourism_quarterly", "trainer.max_epochs=1", "trainer.limit_train_batches=2", "finish.refit=false"]
    small += ["finish.challengers=[{family:lightgbm,num_iterations:4,max_rows:1000}]"]
    command = [installed, "train", "template=multi-objective", "hydra.sweeper.n_trials=2", *small, "hydra.sweep.dir=s"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert all(
        text in ended.stdout for text in ("Best: trial", "MASE", "WQL", "seasonal naive", "Files: s", "tftexp ui")
    )
    assert all(float(row["value_1"]) > 1000 for row in read_trials(tmp_path / "s"))
    assert all((tmp_path / "s" / name).exists() for name in ("backtest.csv", "summary.json", "report.html"))
    front = OmegaConf.load(tmp_path / "s" / "optimization_results.yaml").solutions
    assert front and all(error < 2 and size > 1000 for error, size in (solution["values"] for solution in front))

    port = free_port()

    def experiment():
        url = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get-by-name?experiment_name=tftexp"
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5) as answer:
            return answer.read()

    with started([installed, "ui", "--port", str(port)], tmp_path):
        assert b"mlartifacts" in wait_for(experiment, "the UI")


@pytest.mark.parametrize("name", tftexp.__all__)
def test_each_public_name_is_documented(name):
    assert getattr(tftexp, name).__doc__ and f"`{name}`" in (ROOT / "docs" / "reference.md").read_text()
