"""The default sweep on real tasks, scored as fev-bench and GIFT-Eval score them, beside Chronos-2's published loss.

    python benchmarks/suite.py SUITE [--tasks epf_np ...] [--variants default single ...] [--home DIR] [--clone DIR]

SUITE is a folder with tasks.json and the Parquet files that it names. Each task gives its columns' roles, `horizon`,
`season`, `test_origins`, and the `published` scores of other models. The variant `clone` is the default sweep of
version 0.2, whose folder has a .venv.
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
_BOLT = ["model=chronos", "model.pretrained=amazon/chronos-bolt-tiny", "finish.challengers=[]", "finish.ensemble=1"]
SWEEPS = {"default": [], "clone": [], "pretrained": ["template=pretrained"], "fine-tuned": _BOLT}
VARIANTS = SWEEPS | {"single": [], "untrained": _BOLT}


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

    # Seasonal naive stands in for a step without a forecast.
    back = task["season"] * ((horizon - 1 - step) // task["season"] + 1)
    earlier = series[task["target"]].ffill().fillna(0).to_numpy()[np.maximum(np.arange(len(table)) - back, 0)]
    table["naive"] = np.where(series.cumcount() >= back, earlier, np.nan)
    tested = table[(table["window"] < task["test_origins"]) & table[task["target"]].notna()]
    forecasts = forecasts.assign(all=0, **{time: pd.to_datetime(forecasts[time])}).astype(dict.fromkeys(ids, str))
    rows = tested.merge(forecasts, on=[*ids, time], how="left").dropna(subset="naive")
    share_forecast = float(rows["q0.5"].notna().mean())
    rows = rows.fillna({f"q{level}": rows["naive"] for level in DECILES})
    levels, actual = np.array(DECILES), rows[task["target"]]
    errors = actual.to_numpy()[:, None] - rows[[f"q{level}" for level in DECILES]].to_numpy()
    losses = pd.Series(2 * np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1))
    return {
        "SQL": float((losses / rows["scale"].where(rows["scale"] > 0)).groupby(rows["window"]).mean().mean()),
        "WQL": float(losses.sum() / actual.abs().sum()),
        "coverage": float(actual.between(rows["q0.1"], rows["q0.9"]).mean()),
        "share_forecast": share_forecast,
    }


def run(task: Task, extra: list[str], home: Path, clone: Path | None = None, **options: Any) -> dict[str, Any]:
    # The other version is 0.2, which has no such key and always splits by series.
    given = [one for one in overrides(task) if not (clone and one.startswith("data.split="))]
    found = sweep([*given, *extra], home, clone=clone, **options)
    return score(task, pd.read_csv(home / "s" / "backtest.csv")) | found


def over_chronos(task: Task, scores: dict[str, Any]) -> float:
    """By SQL where that is published, or else by WQL."""
    published = (task.get("published") or {}).get("Chronos-2", {})
    return next((scores[name] / published[name] for name in ("SQL", "WQL") if published.get(name)), np.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=["default"])
    parser.add_argument("--home", type=Path)
    parser.add_argument("--clone", type=lambda text: Path(text).absolute())
    options = parser.parse_args()
    if "clone" in options.variants and not options.clone:
        parser.error("the variant clone needs --clone")
    tasks, scores = read_tasks(options.suite), {variant: {} for variant in options.variants}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.tasks or tasks:
            for variant in options.variants:
                home = (options.home or Path(scratch)) / variant / name
                clone = options.clone if variant == "clone" else None
                result = run(tasks[name], VARIANTS[variant], home, clone, multirun=variant in SWEEPS)
                scores[variant][name] = ratio = over_chronos(tasks[name], result)
                record("suite", task=name, variant=variant, ratio=ratio, **result)
                figures = f"SQL {result['SQL']:.4f}, ratio {ratio:.3f}, {result['coverage']:.1%} held"
                print(f"{name} {variant}: {figures}, {result['seconds']} s", flush=True)
    for variant, ratios in scores.items():
        print(f"{variant}: {np.exp(np.nanmean(np.log([*ratios.values()]))):.3f} of Chronos-2's loss")


if __name__ == "__main__":
    main()
