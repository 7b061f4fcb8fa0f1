"""What each part buys: a single run with the defaults, and the same with one part taken away.

    python benchmarks/ablation.py SUITE [--tasks epf_de ...]

SUITE is as for covariates.py. Each series loses its test windows first, and as many before them are scored instead. So
these results may guide the defaults.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from covariates import Task, read_tasks, run
from saving import record

SAME_RUN = {
    "nothing": [],
    "the challenger": ["finish.challengers=[]"],
    "the challenger and the linear forecast": ["finish.challengers=[]", "finish.ensemble=1"],
    "calibration and updating": ["finish.calibrate=false"],
    "the refit": ["finish.refit=false"],
}
"""These resume one run."""
OTHER_RUNS = {
    "the challenger and the covariates' effects": ["finish.challengers=[]", "model.effects=none"],
    "the challenger and input recipe 2": ["finish.challengers=[]", "data.recipe=1", "model.inputs=plain"],
}
SCORE_ONLY = [f"finish.{step}=false" for step in ("forecast", "explain", "report")]


def earlier(task: Task, scratch: Path) -> Task:
    table = pd.read_parquet(task["file"]).sort_values([*task["ids"], task["time"]])
    from_end = table.groupby(task["ids"] or (lambda row: 0), observed=True).cumcount(ascending=False)
    table[from_end >= task["horizon"] * task["test_origins"]].to_parquet(scratch / "table.parquet")
    return task | {"file": scratch / "table.parquet"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["epf_pjm", "vic_elec_daily", "orange_juice"])
    options = parser.parse_args()
    for name in options.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            task = earlier(read_tasks(options.suite)[name], Path(scratch))
            for place, (without, overrides) in enumerate((SAME_RUN | OTHER_RUNS).items()):
                home = Path(scratch, "whole" if without in SAME_RUN else str(place))
                found = run(task, [*SCORE_ONLY, *overrides], home, multirun=False)
                record("ablation", task=name, without=without, **found)
                print(f"{name} without {without}: SQL {found['sql']:.4f}, {found['coverage']:.1%} held", flush=True)


if __name__ == "__main__":
    main()
