"""Single runs of pytorch-forecasting's classes, and of tftexp's TFT, on tasks of a suite.

    python benchmarks/own_classes.py SUITE [--models plain_tft ...] [--tasks ecdc_ili ...]

SUITE is a folder with tasks.json, the tasks' tables and score.py, which runs a task and scores its backtest.
"""

import argparse
import os
import runpy
import tempfile
from pathlib import Path

from saving import record

MODELS = ("plain_tft", "deepar", "tide", "timexer", "nbeats", "tft")
TASKS = ("vic_elec_daily", "saugeen_monthly", "ecdc_ili")
ALONE = ["finish.ensemble=1", "finish.challengers=[]", "finish.explain=false", "finish.report=false"]


def report(task: str, model: str, result: dict[str, object]) -> None:
    record("own_classes", task=task, model=model, **result)
    print(task, model, result, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    suite = runpy.run_path(str(arguments.suite / "score.py"))
    for name in arguments.tasks:
        task = suite["TASKS"][name]
        report(name, "seasonal naive", suite["score"](task, lambda *_: None))
        for model in arguments.models:
            with tempfile.TemporaryDirectory() as folder:
                overrides = [f"model={model}", "data.split=series", "ddp.nproc=1", *ALONE]
                report(name, model, suite["run_product"](task, folder, overrides))


if __name__ == "__main__":
    main()
