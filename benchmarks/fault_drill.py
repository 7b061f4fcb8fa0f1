"""Kill a sweep's processes at seeded random moments, resume it, and compare it with one left in peace.

    python benchmarks/fault_drill.py --kills 50 [--models tft nhits lightgbm custom]

It exits with 0 only if no sweep differs, no finished trial is lost, and no process strays.
"""

import argparse
import contextlib
import csv
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from saving import record

TRAIN = Path(__file__).parents[1] / "train.py"
VICTIMS = ("driver", "rank", "agent", "fork server", "driver", "rank", "agent")
DEPTH = {"driver": 0, "fork server": 1, "agent": 2, "rank": 3}
STRAY_AFTER_S = 10
MARK = uuid.uuid4().hex
NETWORK = [
    *("model.learning_rate=tag(log,interval(1e-4,0.05))", "trainer.max_epochs=4", "trainer.limit_train_batches=12"),
    "finish.challengers=[{family:lightgbm,num_iterations:32,max_rows:5000}]",
]
MODELS = {
    "tft": [*NETWORK, "model.hidden_size=8", "model.dropout=0.1"],
    "nhits": [*NETWORK, "model.hidden_size=16", "model.dropout=0.1"],
    "lightgbm": ["model.learning_rate=interval(0.02,0.2)", "model.num_iterations=64", "model.max_rows=5000"],
    "custom": [*NETWORK, "model._target_=examples.custom_network.Perceptron"],
}


def write_table(path: Path) -> None:
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=120)
    week = 3 * np.sin(np.arange(len(days)) * 2 * np.pi / 7)
    shops = [
        pd.DataFrame({"shop": f"s{i}", "day": days, "units": 10 + i + week + rng.normal(size=120)}) for i in range(8)
    ]
    pd.concat(shops).to_csv(path, index=False)


def start(home: Path, name: str, model: str, trials: int) -> subprocess.Popen:
    overrides = [
        *("data.path=table.csv", "data.target=units", "data.horizon=7", "data.batch_size=32", "ddp.nproc=2"),
        *(f"model={model}", *MODELS[model], "finish.log_model=false", "finish.untuned=false"),
        # By default a killed rank fails its trial. With retries, the trial goes on from its checkpoint.
        *("hydra.sweeper.retries=100", f"hydra.sweeper.n_trials={trials}", f"hydra.sweep.dir={name}"),
        f"mlflow.experiment={name}",
    ]
    with (home / f"{name}.log").open("a") as log:
        env = {**os.environ, "DRILL_MARK": MARK}
        return subprocess.Popen([sys.executable, TRAIN, "-m", *overrides], cwd=home, env=env, stdout=log, stderr=log)


def running(processes: list[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found += [process] if process.is_running() and process.environ().get("DRILL_MARK") == MARK else []
    return found


def at_depth(driver: subprocess.Popen, depth: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        level = [psutil.Process(driver.pid)]
        for _ in range(depth):
            level = [child for parent in level for child in parent.children()]
        return running(level)
    return []


def count_strays(processes: list[psutil.Process]) -> int:
    deadline = time.monotonic() + STRAY_AFTER_S
    while (left := running(processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    return len(left)


def query(database: Path, sql: str, *arguments: str) -> list[tuple]:
    if not database.exists():
        return []
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection:
        return connection.execute(sql, arguments).fetchall()


def finished_trials(folder: Path) -> set[tuple]:
    """With the time each ended, so that one that was trained again counts as lost."""
    return set(
        query(folder / "study.db", "SELECT number, state, datetime_complete FROM trials WHERE datetime_complete")
    )


def outcome(home: Path, name: str) -> dict:
    with (home / name / "trials.csv").open(newline="") as file:
        trials = [{**row, "seconds": None} for row in csv.DictReader(file)]
    runs = "FROM runs r JOIN experiments e USING (experiment_id) JOIN tags t ON t.run_uuid = r.run_uuid {} "
    runs += "WHERE e.name = ? AND t.key = 'tftexp.trial' ORDER BY 1, 2"
    points = runs.format("JOIN metrics m ON m.run_uuid = r.run_uuid AND m.key = 'objective'")
    return {
        "trials": trials,
        "runs": query(home / "mlflow.db", "SELECT r.name, r.status " + runs.format(""), name),
        "curves": query(home / "mlflow.db", "SELECT r.name, m.step, m.value " + points, name),
        **{file: (home / name / file).read_text() for file in ("backtest.csv", "forecast.csv")},
    }


def drill(home: Path, model: str, kills: int, trials: int, seed: int, save: bool) -> dict:
    home.mkdir()
    (home / "examples").symlink_to(TRAIN.with_name("examples"))
    write_table(home / "table.csv")
    began = time.monotonic()
    assert start(home, "peace", model, trials).wait() == 0, (home / "peace.log").read_text()
    # A kill comes up to this long after the last one or after a start, so start-up and the finish are hit as well.
    span_s, expected = (time.monotonic() - began) * 0.6, outcome(home, "peace")
    assert len(expected["runs"]) == trials and all(expected.values()), expected
    rng, killed = random.Random(seed), Counter()
    totals = {"sweeps": 0, "sweeps_that_differ": 0, "finished_trials_lost": 0, "stray_processes": 0}
    while killed.total() < kills:
        name, finished = f"sweep{totals['sweeps']}", set()
        driver = start(home, name, model, trials)
        while (code := driver.poll()) != 0:
            if code is not None:
                assert code == -9 or "keeps being" in (home / f"{name}.log").read_text(), f"see {home}/{name}.log"
                totals["stray_processes"] += count_strays(list(psutil.process_iter()))
                driver = start(home, name, model, trials)
            if killed.total() == kills:
                driver.wait()
                continue
            victim = VICTIMS[killed.total() % len(VICTIMS)]
            while driver.poll() is None and not at_depth(driver, DEPTH[victim]):
                time.sleep(0.02)
            with contextlib.suppress(subprocess.TimeoutExpired):
                driver.wait(rng.uniform(0, span_s if victim == "driver" else span_s / 5))
            while driver.poll() is None and not (candidates := at_depth(driver, DEPTH[victim])):
                time.sleep(0.02)
            if driver.poll() is None:
                finished |= finished_trials(home / name)
                with contextlib.suppress(psutil.NoSuchProcess):
                    target = candidates[int(rng.random() * len(candidates))]
                    doomed = (target.parent() if victim == "rank" else target).children(recursive=True)
                    target.kill()
                    killed[victim] += 1
                    totals["stray_processes"] += count_strays([target, *doomed])
        totals["stray_processes"] += count_strays(list(psutil.process_iter()))
        totals["finished_trials_lost"] += len(finished - finished_trials(home / name))
        found = outcome(home, name)
        if different := [part for part in expected if found[part] != expected[part]]:
            print(f"{name} differs in {', '.join(different)}")
        totals["sweeps_that_differ"] += bool(different)
        totals["sweeps"] += 1
        report = {"model": model, "kills": dict(killed), **totals}
        print(json.dumps(report), flush=True)
        if save:
            record("fault_drill", **report)
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="in all, shared among the models")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dir", type=Path, help="keep the sweeps in this empty folder, and save no result")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home, totals = options.dir or Path(scratch), Counter()
        for turn, model in enumerate(options.models):
            kills = len(range(turn, options.kills, len(options.models)))
            totals.update(drill(home / model, model, kills, options.trials, options.seed + turn, not options.dir))
    return int(any(count for name, count in totals.items() if name != "sweeps"))


if __name__ == "__main__":
    sys.exit(main())
