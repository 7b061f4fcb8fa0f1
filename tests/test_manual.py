"""The commands and snippets of the README and docs/, as they are written there."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from support import ROOT, blocks, command

import tftexp

TUTORIALS = ("tutorial", "planning")
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")) if page.stem not in TUTORIALS)]
# Installing and Slurm are beyond a test. tests/pipeline/test_planning.py serves a model, and tests/doctor runs that.
NOT_RUN = re.compile(r"tftexp doctor|make |pip install |sbatch |\S+ mlflow models serve |optuna-dashboard ")
pytestmark = pytest.mark.slow
BRIEFLY = ["hydra.sweeper.n_trials=2", "trainer.max_epochs=1", "trainer.limit_train_batches=2", "mlflow.enabled=false"]


def commands(page):
    lines = [line for block in blocks(page, "bash") for line in block.replace("\\\n", "").splitlines()]
    found = [shlex.split(line, comments=True) for line in lines if not NOT_RUN.match(line)]
    return [["tftexp", "train", *words[2:]] if words[:2] == ["python", "train.py"] else words for words in found]


def run(words, cwd):
    program = Path(sys.executable).with_name(words[0])
    done = subprocess.run([program, *words[1:]], cwd=cwd, capture_output=True, text=True, timeout=380)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with the files that the manual names, after the README's commands have run in it."""
    folder, days = tmp_path_factory.mktemp("manual"), pd.date_range("2024-01-01", periods=134)
    noise = np.random.default_rng(0).normal(size=len(days))
    table = pd.DataFrame({"date": days, "units": 20 + days.dayofweek + noise, "price": 3 + noise.round(1)})
    table.assign(units=table["units"][:120]).to_csv(folder / "sales.csv", index=False)
    table[120:].drop(columns="units").to_csv(folder / "plan.csv", index=False)
    air = table.rename(columns={"units": "CO(GT)", "price": "% off"}).assign(**{"Día festivo": days.day == 1})
    air.to_csv(folder / "air.csv", index=False)
    for words in commands("README.md"):
        run(words + [*BRIEFLY, "data.known=[price]"] * (words[1] == "train"), folder)
    (folder / "DIR").symlink_to("sweep")
    return folder


def test_the_readme_takes_a_table_to_a_forecast(home):
    forecast = pd.read_csv(home / "forecast.csv")
    assert forecast["date"].tolist() == pd.read_csv(home / "plan.csv")["date"].tolist()
    # The table is 20 plus the day of the week, plus noise that the known price gives away. No constant comes this near.
    truth = 20 + pd.to_datetime(forecast["date"]).dt.dayofweek + pd.read_csv(home / "plan.csv")["price"] - 3
    assert (forecast["q0.5"] - truth).abs().mean() < 0.6 * (truth - truth.median()).abs().mean()


@pytest.mark.parametrize("words", [words for page in PAGES[1:] for words in commands(page)], ids=" ".join)
def test_each_other_command_is_accepted(home, planned, words):
    """A search goes as far as its launch. Other commands run to their end."""
    assert words[0] == "tftexp"
    if words[1] != "train":
        assert run(words, home)
        return
    shutil.copytree(ROOT / "examples", "examples")
    local = [word.replace("/shared/", "") for word in words[2:]]
    search, plan = planned(*local, multirun=False), planned.plan
    assert plan.single == (not any(word == "-m" or word.startswith("template=") for word in local))
    for override in OverridesParser.create().parse_overrides([word for word in local if re.match(r"[\w.]+=", word)]):
        key = override.key_or_group
        if override.is_sweep_override():
            assert key in search.space.keys
        elif not OmegaConf.is_dict(found := OmegaConf.select(plan.cfg, key)) and "." in key and key[:6] != "hydra.":
            assert key.startswith("model.search") or found == override.value() or found == str(override.value())


def test_each_python_snippet_runs(home):
    snippets = [code for page in PAGES for code in blocks(page, "python") if "requests" not in code]
    (home / "snippets.py").write_text("\n".join([(ROOT / "tests" / "manual_prelude.py").read_text(), *snippets]))
    output = run(["python", "snippets.py"], home)
    searches = sum(len(re.findall(r"tftexp\.tune\(|optimize_hyperparameters\(", code)) for code in snippets)
    assert output.count("Trials: 1 complete") == searches >= 3


def test_the_tutorial_ends_with_a_served_network_of_ones_own(tmp_path, new_store, monkeypatch):
    page, printed = "docs/tutorial.md", {}
    for code in (*blocks(page, "python"), *blocks(page, "yaml")):
        if named := re.search(r"^# (\S+\.(py|yaml))$", code, re.MULTILINE):
            Path(named[1]).parent.mkdir(exist_ok=True)
            Path(named[1]).write_text(code)
    uri = new_store(tmp_path)
    short = ["trainer.max_epochs=1", "trainer.limit_train_batches=4", "finish.challengers=[]", "finish.untuned=false"]
    others = [*short, "hydra.sweeper.n_trials=2", "finish.refit=false", "finish.ensemble=1", "mlflow.enabled=false"]
    for words in commands(page):
        extra = [] if words[1] != "train" else short if "experiment=recurrent" in words else others
        printed[words[-1].rpartition("=")[2] if extra else words[1]] = run(words + extra, tmp_path)
    assert "q0.95" in pd.read_csv("first/forecast.csv") and Path("first/report.html").exists()
    assert "Settings by their mean" in printed["second"] and "Warning" not in printed["second"]
    assert pd.read_csv("second/settings.csv")["seeds"].tolist() == [2, 2]
    assert printed["status"].count("finished") == 2

    with pytest.raises(tftexp.InputError, match=r"would import and run my_network\.Recurrent.*--trust-code"):
        tftexp.Forecaster.load("second/best")
    refused = command("update", "second/best", "unread.csv", "--output", "updated", timeout=120)
    assert refused.returncode and "Add --trust-code" in refused.stderr and not Path("updated").exists()
    # From another folder, only the copy of the module inside the MLflow model can be imported, and only if trusted.
    model = json.loads(Path("second/summary.json").read_text())["model"]["mlflow"]
    script = f"""{blocks(page, "python")[-1]}
import mlflow, os, sys
expected = tftexp.Forecaster.load("second/best", trust_code=True).predict(history)
assert abs(expected["mean"].mean() / 102.5 - 1) < 0.2
sys.path[:] = [path for path in sys.path if path not in ("", os.getcwd())]
del sys.modules["my_network"]
os.chdir("first")
mlflow.set_tracking_uri({uri!r})
history.to_csv("history.csv", index=False)
expected.to_csv("expected.csv", index=False)
pd.testing.assert_frame_equal(mlflow.pyfunc.load_model({model!r}).predict(history), expected)
print(sys.modules["my_network"].__file__)
"""
    assert run(["python", "-c", script], tmp_path).strip().endswith("code/my_network.py")
    monkeypatch.chdir("first")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert "--trust-code" in command("forecast", model, "history.csv").stderr
    run(["tftexp", "forecast", model, "history.csv", "--trust-code", "-o", "fetched.csv"], ".")
    pd.testing.assert_frame_equal(pd.read_csv("fetched.csv"), pd.read_csv("expected.csv"))
