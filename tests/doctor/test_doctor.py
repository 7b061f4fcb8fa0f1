"""`tftexp doctor` on CPU ranks. tests/cuda runs it on pretend GPUs."""

import re
from pathlib import Path

import pytest
from panels import weekly
from support import command, free_port

from tftexp import InputError
from tftexp.cli.doctor import main
from tftexp.doctor import machine
from tftexp.runner.ipc.messages import Gpus


@pytest.mark.slow
def test_it_names_the_fix_for_each_store_and_still_checks_the_ranks():
    weekly().to_csv("sales.csv", index=False)
    table = ["data.path=sales.csv", "data.target=sales", "data.horizon=3", "ddp.accelerator=cpu", "ddp.nproc=2"]
    closed = f"me:secret@127.0.0.1:{free_port()}"
    stores = [f"mlflow.tracking_uri='http://{closed}'", f"hydra.sweeper.storage='postgresql+psycopg://{closed}/x'"]
    done = command("doctor", *table, *stores)
    assert done.returncode == 1, done.stdout + done.stderr
    for line in (
        r"FAILED +study .*Check the URL and the server",
        r"FAILED +MLflow .*Start the server",
        r"ok +collective +2 CPU ranks",
        r"ok +bf16-mixed +a short fit works",
        r"Mend these first: study, MLflow\.",
    ):
        assert re.search(f"^{line}", done.stdout, re.MULTILINE), done.stdout
    assert "secret" not in done.stdout + done.stderr
    assert {path.name for path in Path().iterdir()} == {"sales.csv", "outputs"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["ddp.nprocs=2"], "Did you mean ddp.nproc"), (["model.dropout=2"], "is not possible")],
)
def test_a_mistake_is_refused_before_anything_starts(arguments, message):
    with pytest.raises(InputError, match=message):
        main(arguments)
    assert not list(Path().iterdir())


def test_a_broken_driver_and_little_shared_memory_come_with_their_fixes(tmp_path, monkeypatch):
    assert re.match("FAILED .*restart", str(machine.check_driver([Gpus(1), Gpus(error="Error 803: restart.")])))
    assert re.match("warning .*CPU build", str(machine.check_driver([Gpus(warning="It is a CPU build.")])))
    monkeypatch.setattr(machine, "_ENOUGH_SHARED_BYTES", 1 << 60)
    assert re.match("warning .*--shm-size", str(machine.check_shared_memory(tmp_path)))
