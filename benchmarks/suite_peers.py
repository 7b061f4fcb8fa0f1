"""AutoGluon, and Chronos-2 alone, on the tasks of suite.py: the same windows, scorer and cores.

    python benchmarks/suite_peers.py SUITE --python OTHER_VENV/bin/python [--tasks epf_de ...] [--seconds 120]

AutoGluon pins its own libraries, so it runs in an environment of its own, with autogluon.timeseries installed. Like
tftexp, it is fitted once before the first test window.
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

MODELS = {
    "Chronos2": {"model_path": "amazon/chronos-2"},
    **{name: {} for name in ("SeasonalNaive", "RecursiveTabular", "DirectTabular", "TemporalFusionTransformer")},
}
CHRONOS_ALONE = ["model=chronos2", "finish.challengers=[]", "finish.ensemble=1", "data.validation_origins=1"]
CHRONOS_ALONE += [f"finish.{step}=false" for step in ("calibrate", "explain", "forecast")]
CHRONOS_ALONE += ["ddp.nproc=1"]  # One process with all cores, as its own library would run it.


def forecast(task: dict[str, Any], seconds: int, output: Path) -> None:
    """In AutoGluon's environment."""
    from autogluon.timeseries import TimeSeriesDataFrame, TimeSeriesPredictor

    ids, horizon = task["ids"], task["horizon"]
    table = pd.read_parquet(task["file"]).sort_values([*ids, task["time"]])
    table["item_id_"] = table.groupby(ids, observed=True).ngroup() if ids else 0
    keys, from_end = (
        table.groupby("item_id_")[ids + task["static"]].first(),
        table.groupby("item_id_").cumcount(ascending=False),
    )

    def frame(rows: pd.Series, columns: list[str]) -> Any:
        part = table.loc[rows, ["item_id_", task["time"], *columns]]
        static = keys[task["static"]].reset_index() if task["static"] else None
        return TimeSeriesDataFrame.from_data_frame(part, "item_id_", task["time"], static)

    columns, parts = [task["target"], *task["known"], *task["past"]], []
    predictor = TimeSeriesPredictor(
        task["target"],
        task["known"],
        horizon,
        task["freq"],
        "SQL",
        task["season"],
        path=output.with_name("models"),
        verbosity=0,
    )
    predictor.fit(
        frame(from_end >= task["test_origins"] * horizon, columns), hyperparameters=MODELS, time_limit=seconds
    )
    for window in range(task["test_origins"]):
        ahead = frame(from_end // horizon == window, task["known"]) if task["known"] else None
        parts.append(pd.DataFrame(predictor.predict(frame(from_end >= (window + 1) * horizon, columns), ahead)))
    found = pd.concat(parts).add_prefix("q").rename_axis(["item_id_", task["time"]]).reset_index()
    found.join(keys[ids], on="item_id_").to_parquet(output)


def measure(task: dict[str, Any], options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    from suite import run, score

    if not options.python:
        return run(task, CHRONOS_ALONE, scratch, multirun=False, timeout=options.timeout)
    start, output = time.perf_counter(), scratch / "forecast.parquet"
    work = json.dumps([task, options.seconds, output], default=str)
    subprocess.run([options.python, __file__, "--forecast", work], check=True, timeout=options.timeout)
    seconds = round(time.perf_counter() - start, 1)
    return score(task, pd.read_parquet(output)) | {"seconds": seconds}


def main() -> None:
    from saving import record
    from suite import over_chronos, read_tasks

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--python", help="without it, only Chronos-2 runs")
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--seconds", type=int, default=120, help="AutoGluon's time limit for fitting")
    parser.add_argument("--timeout", type=int, default=400, help="a task is given up after this many seconds")
    options = parser.parse_args()
    tasks, peer = read_tasks(options.suite), "autogluon" if options.python else "chronos2"
    for name in options.tasks or tasks:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                result = measure(tasks[name], options, Path(scratch))
            except subprocess.TimeoutExpired:
                result = {"SQL": math.nan, "WQL": math.nan, "seconds": options.timeout}
        ratio = over_chronos(tasks[name], result)
        record("suite_peers", task=name, peer=peer, ratio=ratio, **result)
        print(f"{name} {peer}: SQL {result['SQL']:.4f}, ratio {ratio:.3f}, {result['seconds']} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--forecast"]:
        task, seconds, output = json.loads(sys.argv[2])
        forecast(task, seconds, Path(output))
    else:
        main()
