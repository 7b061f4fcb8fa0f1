"""A whole TFT sweep, with dropout and pruning, replayed on other numbers of ranks and after a kill."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TRAIN, results, train, wait_for

pytestmark = pytest.mark.slow


def kill_in_the_first_trial(command, folder):
    with subprocess.Popen([*TRAIN, *command], stdout=subprocess.DEVNULL) as driver:
        try:
            wait_for(Path(folder, "0/checkpoints/last.ckpt").exists, "the first epoch", timeout=240)
        finally:
            driver.kill()
    assert not Path(folder, "0/checkpoints/model").exists()


def test_four_shards_write_the_same_files_on_1_rank_as_when_killed_on_4_and_resumed_on_2():
    noise = np.random.default_rng(0).normal(size=(5, 60))
    rows = [(f"s{i}", t, 10 + i + 3 * np.sin(t) + noise[i, t]) for i in range(5) for t in range(60)]
    pd.DataFrame(rows, columns=["shop", "step", "units"]).to_csv("table.csv", index=False)
    overrides = [
        *("data.path=table.csv", "data.time=step", "data.target=units", "data.horizon=4", "data.batch_size=18"),
        *("model.hidden_size=8", "model.dropout=0.2", "model.learning_rate=tag(log,interval(1e-5,0.05))"),
        *("trainer.max_epochs=3", "trainer.limit_train_batches=4", "hydra.sweeper.n_trials=4", "ddp.shards=4"),
        *("hydra.sweeper.pruner.n_startup_trials=1", "hydra.sweeper.pruner.n_warmup_steps=0"),
        *("mlflow.enabled=false", "finish.untuned=false", "finish.report=false", "finish.ensemble=1"),
        "finish.challengers=[{family:lightgbm,num_iterations:8,max_rows:1000}]",
        *("trainer.loggers=[csv]", "finish.explain=false"),
    ]
    whole, broken = (["-m", *overrides, f"hydra.sweep.dir={folder}"] for folder in ("whole", "broken"))
    kill_in_the_first_trial([*broken, "ddp.nproc=4"], "broken")
    for command in ([*whole, "ddp.nproc=1"], [*broken, "ddp.nproc=2"]):
        done = train(*command, cwd=".")
        assert done.returncode == 0, done.stdout + done.stderr
    assert {row["state"] for row in results("whole")} == {"COMPLETE", "PRUNED"}
    assert results("broken") == results("whole")
    for name in ("backtest.csv", "forecast.csv"):
        assert Path("broken", name).read_text() == Path("whole", name).read_text()
    assert pd.read_csv("broken/0/csv/version_1/metrics.csv")["epoch"].min() > 0, "the resume must skip the first epoch"
