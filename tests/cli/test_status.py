"""`tftexp status` on the first release's folders. tests/sweep/test_interruptions.py has it on a running sweep."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from tftexp import InputError
from tftexp.cli import status


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Interrupted sweeps and a run, and `finished`: the archive's sweep as it was before its third trial."""
    home = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.zip", home)
    shutil.copytree(home / "sweep", home / "finished", ignore=shutil.ignore_patterns("2"))
    return home


@pytest.fixture
def shown(stored, monkeypatch, capsys):
    monkeypatch.chdir(stored)

    def show(*folders):
        before = {path: path.stat().st_mtime_ns for path in stored.rglob("*")}
        assert status.main(list(folders)) == 0
        assert before == {path: path.stat().st_mtime_ns for path in stored.rglob("*")}
        return re.sub(" +", " ", capsys.readouterr().out).splitlines()

    return show


def test_status_shows_an_interrupted_sweep_without_the_scores_of_its_earlier_trials(shown):
    lines = shown("sweep")
    assert lines[:2] == ["sweep: interrupted", "Trials: 2 (2 complete, 1 interrupted)"]
    assert lines[4] == "0 complete 0.15102 2 2 s model.learning_rate=0.024188"
    assert re.fullmatch(r"2 interrupted 0\.\d+ 0 - model.learning_rate=0\.\d+", lines[6])
    assert "Best: trial 0, value 0.15102 model.learning_rate=0.024188" in lines
    assert not any(line.startswith("Test") for line in lines)


def test_status_compares_sweeps_and_single_runs(shown):
    header, *rows = shown("finished", "default_sweep", "default_run/out")
    assert header.startswith("folder state trials best value test mase test wql")
    assert rows[0].startswith("finished finished 2 0.15102 0.30026 0.040846")
    assert rows[1].startswith("default_sweep/out interrupted 1 0.") and "model.hidden_size=16" in rows[1]
    assert rows[2].startswith("default_run/out interrupted 0 - -")


@pytest.mark.parametrize(
    ("folder", "message"),
    [("nowhere", "There is no folder nowhere"), ("sweep/0", "is a part of a sweep"), ("wrapped", "holds no sweep")],
)
def test_status_refuses_a_folder_that_is_no_sweep(shown, folder, message):
    with pytest.raises(InputError, match=message):
        shown(folder)


def test_status_names_damaged_results(stored):
    shutil.copy(stored / "sweep" / "sweep.json", ".")
    Path("trials.csv").write_text("a,b\n1,2")
    with pytest.raises(InputError, match="damaged"):
        status.main(["."])


@pytest.mark.slow
@pytest.mark.cold
def test_status_imports_no_heavy_library(stored):
    code = "import sys; from tftexp.cli import status; status.main(['finished']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=stored, capture_output=True, text=True, check=True)
    assert "Test: mase=0.30026" in loaded.stdout
    assert not {"torch", "optuna", "mlflow", "pandas"} & set(loaded.stdout.split())
