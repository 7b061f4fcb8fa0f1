"""Choose the settings with which the default search begins.

    python benchmarks/portfolio.py SUITE HOME [--tasks NAME ...] [--size 4]

SUITE is as for suite.py. Each series loses its test windows first. Every candidate is trained once on each task,
and its forecasts are kept in HOME. A portfolio is judged as finishing would use it, but without a refit: its average
is chosen on validation, and scored on the windows that follow. Candidates join greedily, and each task is scored with
the portfolio that the other tasks choose.
"""

from __future__ import annotations

import argparse
import pickle
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from ablation import earlier_task
from saving import record
from suite import Task, overrides, read_tasks

from tftexp.forecast.base import LastValue, SeasonalNaive
from tftexp.forecast.ensemble.selection import Selector
from tftexp.forecast.evaluate.backtest import LAST, LINEAR, SEASONAL
from tftexp.forecast.evaluate.forecast import Forecast
from tftexp.forecast.evaluate.metrics import Actuals, terms
from tftexp.forecast.models.none import BaseModel, BaseOnlyConfig
from tftexp.forecast.models.registry import load_model
from tftexp.forecast.pipeline.candidates import Candidate
from tftexp.forecast.pipeline.data import open_data

DEFAULT = {"base": "linear", "scaler": "error"}
RAW = {"base": "none", "scaler": "robust"}
NETWORK = DEFAULT | {
    "trainer.length_factor": 1.0,
    "model.learning_rate": 0.01,
    "model.hidden_size": 16,
    "model.dropout": 0.1,
    "model.context_factor": 1.0,
    "model.inputs": "relative",
}
LONG = {"trainer.length_factor": 2.0, "model.hidden_size": 32, "model.context_factor": 0.5, "model.inputs": "lagged"}
NETWORKS = {
    "default": NETWORK,
    "long": NETWORK | LONG,
    "short": NETWORK | {"trainer.length_factor": 0.4, "model.learning_rate": 0.005, "model.dropout": 0.3},
    "raw": NETWORK | LONG | RAW | {"model.hidden_size": 16},
    "long context": NETWORK | {"base": "none", "scaler": "standard", "model.context_factor": 3.0},
    "naive": NETWORK | LONG | {"base": "seasonal_naive", "model.hidden_size": 16},
}
TREES = {"trees": DEFAULT, "raw trees": RAW}
STEPS = ("calibrate", "refit", "backtest", "reweigh", "forecast", "explain", "report")
TRAIN_ONLY = ["finish.ensemble=1", "finish.challengers=[]", *(f"finish.{step}=false" for step in STEPS)]


def sweep(task: Task, folder: Path, model: str, trials: list[dict]) -> None:
    space = [f"{key}=choice({','.join(dict.fromkeys(str(trial[key]) for trial in trials))})" for key in trials[0]]
    listed = ",".join("{" + ",".join(f"{key}:{value}" for key, value in trial.items()) + "}" for trial in trials)
    search = [f"hydra.sweeper.enqueue=[{listed}]", f"hydra.sweeper.n_trials={len(trials)}", "hydra/sweeper/pruner=none"]
    words = [*overrides(task), f"model={model}", *space, *search, *TRAIN_ONLY, f"hydra.sweep.dir={folder}"]
    subprocess.run(
        [sys.executable, "-m", "tftexp", "train", "-m", *words, "ddp.nproc=1"], check=True, stdout=subprocess.DEVNULL
    )


def train(task: Task, home: Path) -> None:
    """Keep each candidate's forecasts of validation and of the windows after it."""
    models = {}
    for family, trials in (("tft", NETWORKS), ("lightgbm", TREES)):
        sweep(task, home / family, family, list(trials.values()))
        for number, name in enumerate(trials):
            models[name] = load_model(home / family / str(number) / "checkpoints" / "model")
    panel, splits = open_data(next((home / "tft" / "data").iterdir()))
    bases = {LINEAR: models["default"].preprocessor.stages.base, LAST: LastValue(), SEASONAL: SeasonalNaive()}
    models |= {name: BaseModel.fit(BaseOnlyConfig(), base, panel, splits.train_end) for name, base in bases.items()}
    periods = splits.validation, splits.test
    forecasts = {name: [model.predict(panel, *windows) for windows in periods] for name, model in models.items()}
    (home / "forecasts.pickle").write_bytes(pickle.dumps(forecasts))


@dataclass(frozen=True)
class Replayed:
    validation_origins: np.ndarray
    validation: Forecast
    later: Forecast

    def predict(self, panel, series, origins) -> Forecast:
        return self.validation if np.array_equal(origins, self.validation_origins) else self.later


class Scores:
    def __init__(self, home: Path) -> None:
        self.panel, splits = open_data(next((home / "tft" / "data").iterdir()))
        self.later, periods = (
            Actuals.cut(self.panel, *splits.test),
            splits.validation_periods(self.panel.schema.horizon),
        )
        self.selector = Selector(self.panel, Actuals.cut(self.panel, *splits.validation), periods, "blend")
        self.candidates, has_covariates = {}, bool(self.panel.schema.declared_known)
        for name, forecasts in pickle.loads((home / "forecasts.pickle").read_bytes()).items():
            model, base = Replayed(splits.validation.origin, *forecasts), NETWORKS.get(name, DEFAULT)["base"]
            self.candidates[name] = Candidate(
                name, model, key=name, kind=(base,), is_uninformed=has_covariates and base != LINEAR
            )
        self.of = cache(self._of)

    def loss(self, forecast: Forecast) -> float:
        points = terms(self.later, forecast)
        return float(np.nansum(points["pinball"] / self.later.scale[:, None]) / points["scaled_points"].sum())

    def _of(self, portfolio: frozenset[str]) -> float:
        trials = [self.candidates[name] for name in NETWORKS if name in portfolio]
        trials.sort(key=self.selector.loss_of)
        rivals = [self.candidates[name] for name in ("trees", LINEAR, LAST, SEASONAL)]
        model = self.selector.select(trials, 3, rivals).ensemble()
        return self.loss(model.predict(self.panel, self.later.series, self.later.origins))


def greedy(tasks: list[Scores], size: int) -> list[str]:
    portfolio = ["default"]
    while len(portfolio) < size:
        rest = [name for name in NETWORKS if name not in portfolio]
        portfolio.append(
            min(rest, key=lambda name: sum(np.log(task.of(frozenset([*portfolio, name]))) for task in tasks))
        )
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
        (home := options.home.absolute() / name).mkdir(parents=True, exist_ok=True)
        if not (home / "forecasts.pickle").exists():
            if (earlier := earlier_task(tasks[name], home)) is None:
                continue
            train(earlier, home)
        scores[name] = Scores(home)
    for name, task in scores.items():
        portfolio = greedy([other for other in scores.values() if other is not task], options.size)
        ratio = task.of(frozenset(portfolio)) / task.of(frozenset(["default"]))
        record("portfolio", task=name, portfolio=portfolio, ratio=ratio)
        print(f"{name}: {ratio:.3f} of the default's loss, with {', '.join(portfolio)}")
    print("From all tasks:", ", ".join(greedy(list(scores.values()), options.size)))


if __name__ == "__main__":
    main()
