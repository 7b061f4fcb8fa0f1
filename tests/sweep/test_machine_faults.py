"""Everyday faults of the machine, on real ranks. None may cost a trial, and each is named by its true cause."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import optuna
import psutil
import pytest
from support import TRAIN, mlflow_runs, results, started, toy, train, wait_for

import tftexp
from tftexp.runner.ipc.machine_faults import came_from_a_full_disk

pytestmark = pytest.mark.slow

SWEEP = ["-m", toy("descend"), "+lr=interval(0.1,0.4)", "ddp.nproc=2", "hydra.sweeper.n_trials=2", "hydra.sweep.dir=s"]
SWEEP += ["mlflow.enabled=false", "hydra/sweeper/pruner=none"]
QUIET = {"nproc": 2, "dir": "s", "mlflow": False, "verbose": False}


def test_a_failed_save_that_the_task_tidies_up_fails_no_trial():
    def task(cfg, trial):
        import resource

        import torch

        if trial.number == 1 and not Path("room").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        file = trial.checkpoint_dir / f"rank{trial.rank}.pt"
        try:
            torch.save(torch.ones(100_000), file)
        except RuntimeError:
            file.unlink()
            raise ValueError("could not save") from None
        return cfg.x

    with pytest.raises(tftexp.SweepError, match="trial 1 found a disk full"):
        tftexp.tune(task, {"x": "interval(0,1)"}, n_trials=3, **QUIET)
    Path("room").touch()
    study = tftexp.tune(task, {"x": "interval(0,1)"}, n_trials=3, **QUIET)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 3


def test_only_a_failed_write_counts_as_a_full_disk():
    assert came_from_a_full_disk(OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)))
    assert came_from_a_full_disk(OSError("80000 requested and 512 written"))
    assert not came_from_a_full_disk(RuntimeError("unable to write to file </torch_1>: No space left on device"))
    assert not came_from_a_full_disk(FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)))


@pytest.mark.cold
def test_suspended_time_and_a_deleted_folder_cost_no_trial(tmp_path):
    with started([*TRAIN, *SWEEP, "+gate=[1,2]", "ddp.timeout=5"], tmp_path) as driver:
        wait_for((tmp_path / "waiting").exists, "the gate")
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        for process in family:
            process.suspend()
        time.sleep(6)
        shutil.rmtree("s/1")
        for process in family:
            process.resume()
        time.sleep(0.3)
        Path("open").touch()
        assert driver.wait(60) == 0, driver.output()
        output = driver.output()
    assert [row["state"] for row in results("s")] == ["COMPLETE"] * 2
    assert "folder of trial 1 was emptied" in output and "Traceback" not in output and "hung" not in output


def test_a_deleted_sweep_folder_is_named(tmp_path):
    with started([*TRAIN, *SWEEP, "+gate=[0,2]"], tmp_path) as driver:
        wait_for((tmp_path / "waiting").exists, "the gate")
        shutil.rmtree("s")
        Path("open").touch()
        assert driver.wait(60) == 1
        assert "deleted or moved while in use" in driver.output() and "Traceback" not in driver.output()


def test_a_truncated_checkpoint_starts_the_fit_again():
    def task(cfg, trial):
        import torch
        from lightning.pytorch import LightningModule

        class Mean(LightningModule):
            def __init__(self):
                super().__init__()
                self.value = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch):
                if self.current_epoch == 2 and trial.rank == 0 and not Path("cut").exists():
                    Path("cut").touch()
                    os.truncate(trial.checkpoint_dir / "last.ckpt", 500)
                    psutil.Process().parent().kill()
                    time.sleep(60)
                return (self.value - batch).square().mean()

            def validation_step(self, batch):
                self.log("val_loss", (self.value - batch).square().mean())

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.25)

        loader = torch.utils.data.DataLoader(torch.tensor([1.0, 3.0]), batch_size=2)
        trial.trainer(max_epochs=4).fit(Mean(), loader, loader)

    [trial] = tftexp.tune(task, {"x": "interval(0,1)"}, n_trials=1, **QUIET).trials
    assert trial.value == 1 + (2 / 2**4) ** 2
    assert "last.ckpt is damaged" in Path("s/sweep.log").read_text()
    assert Path("s/0/checkpoints/last.damaged").stat().st_size == 500


def test_a_moved_project_keeps_its_files_with_it_and_a_damaged_study_is_named(tmp_path, new_store, monkeypatch):
    def sweep(trials):
        return train(*SWEEP, "mlflow.enabled=true", f"hydra.sweeper.n_trials={trials}", cwd=Path.cwd())

    (old := tmp_path / "old place").mkdir()
    new_store(old)
    monkeypatch.chdir(old)
    assert sweep(1).returncode == 0
    monkeypatch.chdir(new := old.rename(tmp_path / "new place"))
    assert "store has moved" in sweep(2).stdout
    client, [parent], runs = mlflow_runs(f"sqlite:///{new / 'mlflow.db'}")
    assert not old.exists()
    assert [[one.path for one in client.list_artifacts(run.info.run_id)] for run in runs] == [["config.yaml"]] * 2
    assert len(results(Path(client.download_artifacts(parent.info.run_id, "trials.csv", str(tmp_path))).parent)) == 2

    os.truncate("s/study.db", 10_000)
    assert "study.db is damaged" in sweep(3).stderr
    Path("s/study.db").unlink()
    assert "study.db, which holds this sweep's study, is missing" in sweep(3).stderr


def test_a_folder_that_cannot_be_made_and_too_few_open_files_take_one_line(tmp_path):
    Path("file").touch()
    done = train(toy("descend"), "+lr=0.1", "hydra.run.dir=file/run", cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines()), "Cannot write to" in done.stderr) == (2, 1, True)
    limited = ["bash", "-c", 'ulimit -n 16; exec "$@"', "-", *TRAIN, *SWEEP]
    done = subprocess.run(limited, capture_output=True, text=True, timeout=120)
    assert (done.returncode, len(done.stderr.splitlines()), "ulimit -n" in done.stderr) == (2, 1, True)


@pytest.mark.cold
def test_a_closed_pipe_is_no_error_message():
    Path("table.csv").write_text("day,y\n2024-01-01,1\n2024-01-02,2\n2024-01-03,3\n")
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "tftexp", "check", "table.csv"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, timeout=120)
    os.close(writing)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


def test_a_report_reads_no_earlier_value_from_the_storage():
    import sqlalchemy

    storage, reads = optuna.storages.RDBStorage("sqlite:///study.db"), []

    @sqlalchemy.event.listens_for(storage.engine, "before_cursor_execute")
    def count(connection, cursor, statement, *_):
        reads.append("FROM trial_intermediate_values" in statement and ".step = " not in statement)

    def task(cfg, trial):
        return [trial.report(1.0, step) for step in range(cfg.reports)][-1]

    counts = []
    for reports in (2, 40):
        reads.clear()
        options = QUIET | {"dir": f"s{reports}", "storage": storage, "config": {"reports": reports}}
        tftexp.tune(task, {"x": "interval(0,1)"}, n_trials=2, **options)
        counts.append(sum(reads))
    assert 0 < counts[0] == counts[1]
