"""`tftexp update` against a new sweep, in seconds and in test score.

    python benchmarks/monthly_update.py SUITE FOLDER [--tasks m5_subset ...]

SUITE is as for covariates.py, and FOLDER is the --home of its default sweeps, whose backtests stand for the new sweep.
The model in service is a default sweep on a table that ends about a month before the test windows. Its update gets that
month. Then both forecast the test windows.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
from covariates import Task, overrides, read_tasks, score
from saving import record
from sets import sweep

import tftexp

NEW_HORIZONS = {"vic_elec_daily": 2, "epf_de": 30, "epf_np": 30, "epf_pjm": 30, "gefcom14": 4}
"""For any other task, one."""


def until(task: Task, horizons_before_end: int) -> pd.DataFrame:
    """The table as it stood then, with the known covariates of one more horizon."""
    table = pd.read_parquet(task["file"]).sort_values([*task["ids"], task["time"]])
    from_end = table.groupby(task["ids"] or (lambda row: 0), observed=True).cumcount(ascending=False)
    hidden = horizons_before_end * task["horizon"]
    table[task["target"]] = table[task["target"]].where(from_end >= hidden)
    return table[from_end >= hidden - task["horizon"]]


def test_score(task: Task, model: Path) -> dict[str, float]:
    forecaster = tftexp.Forecaster.load(model)
    with warnings.catch_warnings(action="ignore"):
        tables = (until(task, back + 1) for back in range(task["test_origins"]))
        # A step without a target may lack its covariates too. It is not scored, but a saved model asks for them.
        forecasts = [forecaster.predict(table.fillna(table[task["known"]].ffill())) for table in tables]
    return score(task, pd.concat(forecasts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("home", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["m5_subset", "orange_juice", "epf_de"])
    options = parser.parse_args()
    for name in options.tasks:
        task, home = read_tasks(options.suite)[name], options.home.absolute() / name
        old, new, first = home / "old.parquet", home / "new.parquet", home / "in_service" / "seconds.json"
        until(task, task["test_origins"] + NEW_HORIZONS.get(name, 1)).to_parquet(old)
        until(task, task["test_origins"]).to_parquet(new)
        if not first.exists():
            settings = overrides(task | {"file": old, "test_origins": "null"})
            first.write_text(json.dumps(sweep(settings, first.parent)["seconds"]))

        models = {"in_service": first.parent / "s" / "best", "updated": home / f"updated-{time.time_ns()}"}
        start = time.perf_counter()
        command = ["update", models["in_service"], new, "-o", models["updated"], "ddp.accelerator=cpu"]
        subprocess.run([sys.executable, "-m", "tftexp", *command], check=True)
        seconds = {"update_seconds": time.perf_counter() - start, "sweep_seconds": json.loads(first.read_text())}

        found = {label: test_score(task, model)["sql"] for label, model in models.items()}
        found["new_sweep"] = score(task, pd.read_csv(home / "s" / "backtest.csv"))["sql"]
        record("monthly_update", task=name, **seconds, **found)
        print(name, ", ".join(f"{key} {value:.4g}" for key, value in (seconds | found).items()), flush=True)


if __name__ == "__main__":
    main()
