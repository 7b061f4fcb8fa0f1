"""What each part of the default sweep buys: the same command with one part taken away.

    python benchmarks/ablation.py DATA [--set stallion]

DATA holds stallion.parquet. Each series loses its last horizon first, so the test periods of the other benchmarks are
never read, and these results may guide the defaults.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from pathlib import Path

import pandas as pd
from saving import record
from sets import FILES, sweep

from tftexp.ingest.builtin import built_in_table
from tftexp.pipeline.task import ForecastTask

HERE = Path(__file__).absolute()
SETS = ("tourism_monthly", "stallion")
SAME_TRIALS = {"nothing": [], "the ensemble": ["finish.ensemble=1"], "the refit": ["finish.refit=false"]}
"""These resume one sweep, so only the first has a whole command's time."""
OTHER_TRIALS = {
    "pruning": ["hydra/sweeper/pruner=none"],
    "the first trial": ["hydra.sweeper.enqueue=[]"],
    "the inputs": [f"task.function='{HERE}:PlainInputs'"],
}


class PlainInputs(ForecastTask):
    preload = (*ForecastTask.preload, "plain_inputs")


def earlier(name: str, data: Path, scratch: Path) -> list[str]:
    """Overrides for the set as it was one horizon before its end."""
    if name == "stallion":
        table, roles = pd.read_parquet(data / FILES[name][0]), list(FILES[name][1:])
        table = table[table.date <= table.date.max() - pd.DateOffset(months=6)]
    else:
        table, horizon, season = built_in_table(name)
        table = table[table.groupby("series").cumcount(ascending=False) >= horizon]
        roles = ["data.time=step", f"data.horizon={horizon}", f"data.season={season}", "data.test_origins=1"]
    table.to_parquet(scratch / "table.parquet")
    return [f"data.path='{scratch / 'table.parquet'}'", *roles, "finish.untuned=false"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", nargs="+", choices=SETS, default=SETS)
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    for name in options.set:
        with tempfile.TemporaryDirectory() as scratch:
            table = earlier(name, options.data, Path(scratch))
            for without, overrides in (SAME_TRIALS | OTHER_TRIALS).items():
                found = sweep([*table, *overrides], Path(scratch, "whole") if without in SAME_TRIALS else None)
                record("ablation", set=name, without=without, **found)
                print(f"{name} without {without}: {json.dumps(found)}", flush=True)


if __name__ == "__main__":
    main()
