"""tftexp replaces or deletes only what it wrote."""

import sqlite3
from pathlib import Path

import pandas as pd
import pytest
from support import QUANTILE_COLUMNS, command, files_in, toy, train

import tftexp
from tftexp.cli.output import check_output, write_output
from tftexp.ownership import LEDGER, OwnedFolder

RUN = ["data=tourism_quarterly", "hydra.run.dir=out"]
SWEEP = ["-m", "data=tourism_quarterly", "hydra.sweep.dir=out"]


def plant(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "name"),
    [
        *((RUN, name) for name in ("config.yaml", "forecast.csv", "best/forecaster.json", ".hydra/config.yaml")),
        *((SWEEP, name) for name in ("study.db", "0/notes.txt", "scores", "report.html")),
        (["-m", toy("descend"), "+lr=0.1,0.2", "hydra/sweeper=basic", "hydra.sweep.dir=out"], "multirun.yaml"),
    ],
)
def test_a_clash_is_refused_before_anything_is_written(words, name):
    plant(f"out/{name}")
    done = train(*words, cwd=".")
    assert done.returncode == 2 and name in done.stderr, done.stdout + done.stderr
    assert files_in(".") == {f"out/{name}": b"mine"}


@pytest.mark.parametrize("name", ["trials.csv", "sweep.log", "1/model.pt"])
def test_tune_refuses_a_clash(name):
    plant(f"out/{name}")
    with pytest.raises(tftexp.InputError, match=name):
        tftexp.tune(lambda cfg, trial: 0, {"x": [1, 2]}, n_trials=2, dir="out")
    assert files_in(".") == {f"out/{name}": b"mine"}


def test_a_result_that_someone_has_edited_is_theirs(tmp_path):
    OwnedFolder(tmp_path).write_text("forecast.csv", "first")
    OwnedFolder(tmp_path).write_text("forecast.csv", "second")
    OwnedFolder(tmp_path).check(["forecast.csv"])
    plant("forecast.csv", "second, corrected")
    with pytest.raises(tftexp.InputError, match=r"forecast\.csv"):
        OwnedFolder(tmp_path).check(["forecast.csv"])
    OwnedFolder(tmp_path).write_text("forecast.csv", "third")  # As when it was edited during the sweep.
    assert (Path("forecast.csv").read_text(), Path("kept/1/forecast.csv").read_text()) == ("third", "second, corrected")


def test_a_replaced_or_removed_folder_keeps_the_users_files(tmp_path):
    def write(*names):
        with OwnedFolder(tmp_path).replacing("best") as scratch:
            for name in names:
                plant(scratch / name, "ours")

    write("members/0/weights", "members/1/weights")
    plant("best/notes/why.txt")
    write("members/0/weights")
    assert files_in("best") == {"members/0/weights": b"ours", "notes/why.txt": b"mine"}
    OwnedFolder(tmp_path).remove("best")
    assert files_in("best") == {"notes/why.txt": b"mine"}


def test_a_torn_line_of_the_ledger_loses_nothing_else(tmp_path):
    OwnedFolder(tmp_path).write_text("a", "1")
    with Path(LEDGER).open("a") as ledger:
        ledger.write('\n["b", "12')
    OwnedFolder(tmp_path).write_text("c", "3")
    assert all(map(OwnedFolder(tmp_path).holds, "ac"))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_output_replaces_only_an_earlier_one_of_its_kind_and_keeps_its_mode(name):
    file, forecast = Path(name), pd.DataFrame({"day": [1], **dict.fromkeys([*QUANTILE_COLUMNS, "mean", "origin"], 1.0)})
    write_output(forecast, file, scored=False)
    file.chmod(0o600)
    write_output(forecast.assign(day=2), file, scored=False)
    assert file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(tftexp.InputError, match="not a scored forecast"):
        check_output(file, [], scored=True)
    for theirs in (forecast.assign(comment="too low"), forecast[["day"]]):
        getattr(theirs, f"to_{file.suffix[1:]}")(file, index=False)
        with pytest.raises(tftexp.InputError, match="not a forecast"):
            check_output(file, [], scored=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["ui", "theirs.db"],
        ["train", "-m", toy("descend"), "+lr=0.1", "hydra.sweeper.storage=sqlite:///theirs.db", "mlflow.enabled=false"],
        ["train", toy("descend"), "+lr=0.1", "mlflow.tracking_uri=sqlite:///theirs.db"],
    ],
)
def test_a_database_of_another_program_is_left_as_it_is(words):
    with sqlite3.connect("theirs.db") as database:
        database.execute("create table customers (name text)")
    before = Path("theirs.db").read_bytes()
    done = command(*words, timeout=100)
    assert done.returncode == 2 and "customers" in done.stderr, done.stdout + done.stderr
    assert Path("theirs.db").read_bytes() == before
