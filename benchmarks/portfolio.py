"""Choose the settings with which the default search begins.

    python benchmarks/portfolio.py SUITE HOME [--tasks NAME ...] [--size 4]

SUITE is as for covariates.py. Every candidate is trained once on each task, and its validation forecast is kept in
HOME. No test window is read. A portfolio is judged as finishing would use it: trials are chosen on one half of the
validation windows, averaged with LightGBM and the linear forecast, and scored on the other half. Candidates join
greedily, and each task is scored with the portfolio that the other tasks choose.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from ablation import MOST_SERIES
from covariates import Task, overrides, read_tasks
from saving import record

from tftexp.forecast.ensemble.selection import choose_members
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import losses
from tftexp.forecast.pipeline.data import open_data

RAW = {"base": "none", "scaler": "robust"}
CANDIDATES = {
    "default": {},
    "long": {
        "trainer.length_factor": 3.0,
        "model.hidden_size": 32,
        "model.context_factor": 0.5,
        "model.inputs": "lagged",
    },
    "short": {"trainer.length_factor": 0.4, "model.learning_rate": 0.005, "model.dropout": 0.3},
    "raw": RAW | {"trainer.length_factor": 3.0, "model.inputs": "lagged"},
    "raw, long context": RAW | {"trainer.length_factor": 1.5, "model.context_factor": 3.0, "scaler": "standard"},
    "naive": {"base": "seasonal_naive", "trainer.length_factor": 1.5, "model.inputs": "lagged"},
    "trees": {"model": "lightgbm"},
    "raw trees": RAW | {"model": "lightgbm"},
    "linear": {"model": "none"},
}
NETWORKS = [name for name, settings in CANDIDATES.items() if "model" not in settings]
STEPS = ("calibrate", "refit", "backtest", "forecast", "explain", "report")
TRAIN_ONLY = ["finish.ensemble=1", "finish.challengers=[]", *(f"finish.{step}=false" for step in STEPS)]


def train(task: Task, home: Path) -> None:
    table = pd.read_parquet(task["file"])
    series = table.groupby(task["ids"] or (lambda row: 0), observed=True)
    kept = np.random.default_rng(0).permutation(series.ngroups)[:MOST_SERIES]
    home.mkdir(parents=True, exist_ok=True)
    table[series.ngroup().isin(kept)].to_parquet(home / "table.parquet")
    for name, settings in CANDIDATES.items():
        if not (home / name / "summary.json").exists():
            words = [*overrides(task | {"file": home / "table.parquet"}), *(f"{k}={v}" for k, v in settings.items())]
            command = [sys.executable, "-m", "tftexp", "train", *words, *TRAIN_ONLY, f"hydra.run.dir='{home / name}'"]
            subprocess.run([*command, "ddp.nproc=1"], check=True, stdout=subprocess.DEVNULL)


class Scores:
    def __init__(self, home: Path) -> None:
        panel, splits = open_data(next((home / "default" / "data").iterdir()))
        self.actuals = Actuals.cut(panel, *splits.validation)
        self.quantiles = {name: np.load(home / name / "checkpoints" / "validation.npy") for name in CANDIDATES}
        periods = splits.validation_periods(panel.schema.horizon)
        self.half = periods > np.median(periods) if np.ptp(periods) > 1 else self.actuals.series % 2 == 0

    def loss(self, quantiles: np.ndarray, windows: np.ndarray) -> float:
        return losses(self.actuals.take(windows), Forecast(quantiles[windows]))["blend"]

    def of(self, portfolio: list[str], trees: str = "trees") -> float:
        def mixed(members: list[int]) -> np.ndarray:
            trials = np.mean([self.quantiles[portfolio[member]] for member in members], axis=0)
            return 0.4 * trials + 0.4 * self.quantiles[trees] + 0.2 * self.quantiles["linear"]

        def across(chooses: np.ndarray) -> float:
            order = sorted(range(len(portfolio)), key=lambda one: self.loss(self.quantiles[portfolio[one]], chooses))
            return self.loss(
                mixed(choose_members(order, lambda some: self.loss(mixed(some), chooses), 3, 0.002)), ~chooses
            )

        return float(np.sqrt(across(self.half) * across(~self.half)))


def greedy(tasks: list[Scores], size: int) -> list[str]:
    portfolio = ["default"]
    while len(portfolio) < size:
        rest = [name for name in NETWORKS if name not in portfolio]
        portfolio.append(min(rest, key=lambda name: sum(np.log(task.of([*portfolio, name])) for task in tasks)))
    return portfolio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("home", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--size", type=int, default=4)
    options = parser.parse_args()
    tasks, scores = read_tasks(options.suite), {}
    for name in options.tasks or tasks:
        train(tasks[name], options.home.absolute() / name)
        scores[name] = Scores(options.home / name)
    for name, task in scores.items():
        portfolio = greedy([other for other in scores.values() if other is not task], options.size)
        ratio = task.of(portfolio) / task.of(["default"])
        record("portfolio", task=name, portfolio=portfolio, ratio=ratio)
        print(f"{name}: {ratio:.3f} of the default's loss, with {', '.join(portfolio)}")
    print("From all tasks:", ", ".join(greedy(list(scores.values()), options.size)))


if __name__ == "__main__":
    main()
