"""The default sweep on real tasks with covariates, scored as fev-bench scores them.

    python benchmarks/covariates.py SUITE [--tasks epf_np ...] [--variants default alone chronos2] [--home FOLDER]

SUITE is a folder with tasks.json and the Parquet files that it names. Each task gives its columns' roles, `horizon`,
`season`, `test_origins`, and the `published` SQL of other models. The variants resume one sweep, so only the first has
a whole command's time. With the same --home, they can be run later.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from saving import record
from sets import sweep

from tftexp.forecast.evaluate.forecast import DECILES

Task = dict[str, Any]
VARIANTS = {
    "default": [],
    "alone": ["finish.challengers=[]"],
    "chronos2": ["finish.challengers=[lightgbm,chronos2]"],
}


def read_tasks(folder: Path) -> dict[str, Task]:
    tasks = json.loads((folder / "tasks.json").read_text())
    return {task["name"]: task | {"file": folder.absolute() / task["file"]} for task in tasks}


def overrides(task: Task) -> list[str]:
    lists = [f"data.{role}=[{','.join(task[role])}]" for role in ("ids", "known", "past", "static")]
    single = [f"data.{key}={task[key]}" for key in ("time", "target", "horizon", "test_origins")]
    return [f"data.path='{task['file']}'", *single, *lists, "data.split=series", "mlflow.enabled=false"]


def score(task: Task, forecasts: pd.DataFrame) -> dict[str, float]:
    """SQL is twice the pinball loss over the series' mean seasonal change before the window, averaged by window."""
    ids, time, horizon = task["ids"] or ["all"], task["time"], task["horizon"]
    table = pd.read_parquet(task["file"]).assign(all=0).sort_values([*ids, time]).astype(dict.fromkeys(ids, str))
    series = table.groupby(ids, sort=False)
    table["window"], step = divmod(series.cumcount(ascending=False), horizon)
    table["change"] = series[task["target"]].diff(task["season"]).abs()
    so_far = table.assign(count=table["change"].notna(), change=table["change"].fillna(0))
    before = so_far.groupby(ids, sort=False)[["change", "count"]].cumsum() - so_far[["change", "count"]]
    table["scale"] = (before["change"] / before["count"]).where(step == horizon - 1)
    table["scale"] = table.groupby([*ids, "window"])["scale"].transform("first")

    tested = table[(table["window"] < task["test_origins"]) & table[task["target"]].notna() & (table["scale"] > 0)]
    forecasts = forecasts.assign(all=0, **{time: pd.to_datetime(forecasts[time])}).astype(dict.fromkeys(ids, str))
    rows = tested.merge(forecasts, on=[*ids, time])
    levels, actual = np.array(DECILES), rows[task["target"]]
    errors = actual.to_numpy()[:, None] - rows[[f"q{level}" for level in DECILES]].to_numpy()
    losses = 2 * np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1) / rows["scale"]
    return {
        "sql": float(losses.groupby(rows["window"]).mean().mean()),
        "coverage": float(actual.between(rows["q0.1"], rows["q0.9"]).mean()),
        "share_forecast": len(rows) / len(tested),
    }


def run(task: Task, extra: list[str], home: Path, multirun: bool = True) -> dict[str, Any]:
    found = sweep([*overrides(task), *extra], home, multirun)
    return score(task, pd.read_csv(home / "s" / "backtest.csv")) | found


def skill(tasks: dict[str, Task], scores: dict[str, float]) -> tuple[float, int]:
    """One minus the geometric mean of SQL over that of seasonal naive, and the number of tasks that publish it."""
    naive = {name: tasks[name]["published"].get("Seasonal Naive") for name in scores}
    ratios = [scores[name] / published["SQL"] for name, published in naive.items() if published]
    return (100 * (1 - float(np.exp(np.mean(np.log(ratios))))) if ratios else np.nan), len(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=["default", "alone"])
    parser.add_argument("--home", type=Path)
    options = parser.parse_args()
    tasks, scores = read_tasks(options.suite), {variant: {} for variant in options.variants}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.tasks or tasks:
            for variant in options.variants:
                found = run(tasks[name], VARIANTS[variant], (options.home or Path(scratch)) / name)
                record("covariates", task=name, variant=variant, **found)
                scores[variant][name] = found["sql"]
                print(
                    f"{name} {variant}: SQL {found['sql']:.4f}, {found['coverage']:.1%} held, {found['seconds']} s",
                    flush=True,
                )
    for variant, by_task in scores.items():
        print("{}: skill {:.1f} over {} tasks".format(variant, *skill(tasks, by_task)))


if __name__ == "__main__":
    main()
