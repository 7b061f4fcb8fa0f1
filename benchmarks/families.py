"""Each family on a built-in set and on a table with covariates: killed in its first trial, resumed, and served.

    python benchmarks/families.py ORANGE_JUICE.parquet [--models tft lightgbm ...] [--sets orange_juice]

The file is the orange juice data of the R package bayesm, with the columns named below. Its last horizon is blanked, so
that those rows give the known covariates' future values.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from saving import record
from workloads import TRAIN

from tftexp.forecast.ingest.builtin import built_in_table

MODELS = {
    "tft": [],
    "nhits": [],
    "lightgbm": [],
    # Both of its context lengths are longer than these series.
    "chronos2": ["hydra.sweeper.n_trials=1"],
    "custom": ["model._target_=examples.custom_network.Perceptron"],
}
SETS = ("tourism_quarterly", "orange_juice")
ORANGE_JUICE = [
    *("data.path=table.parquet", "data.time=date", "data.ids=[store,brand]", "data.target=units", "data.horizon=8"),
    *("data.known=[price,rival_price,deal,feature]", "data.past=[profit]", "data.test_origins=1"),
    "data.validation_origins=1",
]


def prepare(name: str, file: Path, home: Path) -> tuple[pd.DataFrame, list[str]]:
    """The table, and the overrides that read it."""
    if name != "orange_juice":
        return built_in_table(name)[0], [f"data={name}"]
    table, known = pd.read_parquet(file), ["price", "rival_price", "deal", "feature"]
    series = table.groupby(["store", "brand"], observed=True)
    table.loc[series.cumcount(ascending=False) < 8, ["units", "profit"]] = np.nan
    table[known] = series[known].ffill()
    table.to_parquet(home / "table.parquet")
    return table, ORANGE_JUICE


def run(model: str, name: str, file: Path, trials: int, home: Path) -> dict[str, object]:
    table, data = prepare(name, file, home)
    (home / "examples").symlink_to(TRAIN.with_name("examples"))
    command = [sys.executable, TRAIN, "-m", f"model={model}", *data, f"hydra.sweeper.n_trials={trials}", *MODELS[model]]
    store = f"sqlite:///{home / 'mlflow.db'}"
    command += ["finish.challengers=[]", "ddp.accelerator=cpu", "hydra.sweep.dir=s", f"mlflow.tracking_uri={store}"]
    with subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL) as driver:
        # Every family has logged something once it is at work.
        while driver.poll() is None and not (home / "s/0/metrics.jsonl").exists():
            time.sleep(0.05)
        driver.kill()
    start = time.perf_counter()
    resumed = subprocess.run(command, cwd=home, check=True, stdout=subprocess.PIPE, text=True).stdout
    seconds = round(time.perf_counter() - start)

    summary, written = json.loads((home / "s/summary.json").read_text()), pd.read_csv(home / "s/forecast.csv")
    mlflow.set_tracking_uri(store)
    served = mlflow.pyfunc.load_model(summary["model"]["mlflow"]).predict(table)
    columns, backtest = written.columns[-10:], pd.read_csv(home / "s/backtest.csv").dropna(subset="actual")
    return {
        "resumed": "Continuing trial 0" in resumed,
        "seconds": seconds,
        **{key: summary[key] for key in ("trials", "best_value", "test", "baseline", "warnings")},
        "alone": pd.read_csv(home / "s/scores/overall.csv", index_col="model")
        .loc["searched", ["mase", "wql"]]
        .to_dict(),
        "total_of_means": backtest["mean"].sum() / backtest["actual"].sum(),
        "total_of_medians": backtest["q0.5"].sum() / backtest["actual"].sum(),
        "served_difference": float(((served[columns] - written[columns]).abs().max(axis=1) / written["q0.9"]).max()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--trials", type=int, default=2)
    args = parser.parse_args()
    for name in args.sets:
        for model in args.models:
            with tempfile.TemporaryDirectory() as scratch:
                result = {"set": name, "model": model, **run(model, name, args.file, args.trials, Path(scratch))}
            record("families", **result)
            print(json.dumps(result), flush=True)
