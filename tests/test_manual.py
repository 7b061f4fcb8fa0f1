"""The commands and snippets of the README and docs/, as they are written there."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, blocks

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
# Installing and Slurm are beyond a test. test_finishing.py serves a model.
NOT_RUN = re.compile(r"make |pip install |sbatch |\S+ mlflow models serve ")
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
    assert forecast["q0.5"].between(15, 31).all()


@pytest.mark.parametrize("words", [words for page in PAGES[1:] for words in commands(page)], ids=" ".join)
def test_each_other_command_is_accepted(home, planned, words):
    """A search goes as far as its launch. Other commands run to their end."""
    assert words[0] == "tftexp"
    if words[1] != "train":
        assert run(words, home)
        return
    shutil.copytree(ROOT / "examples", "examples")
    local = [word.replace("/shared/", "") for word in words[2:]]
    assert planned(*local, multirun=False).n_trials >= 1


def test_each_python_snippet_runs(home):
    snippets = [code for page in PAGES for code in blocks(page, "python") if "requests" not in code]
    (home / "snippets.py").write_text("\n".join([(ROOT / "tests" / "manual_prelude.py").read_text(), *snippets]))
    output = run(["python", "snippets.py"], home)
    searches = sum(len(re.findall(r"tftexp\.tune\(|optimize_hyperparameters\(", code)) for code in snippets)
    assert output.count("Trials: 1 complete") == searches >= 4
