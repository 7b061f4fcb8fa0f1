"""The data sets of the accuracy benchmarks, and one sweep of train.py on any of them."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from workloads import TRAIN

BUILT_IN = ("tourism_monthly", "tourism_quarterly", "m3_monthly")
FILES = {
    "stallion": (
        "stallion.parquet",
        *("data.target=volume", "data.ids=[agency,sku]", "data.known=[price_regular,discount_in_percent]"),
        *("data.past=[industry_volume,soda_volume,avg_max_temp]", "data.horizon=6", "data.test_origins=1"),
    ),
    "etth1": ("ETTh1.csv", "data.horizon=48", "data.test_origins=20"),
    # No season, two seasons, and mostly zeros.
    "shares": ("dash-stock-ticker-demo.csv", "data.target=Close", "data.horizon=10", "data.season=1"),
    "load": ("EKPC_hourly.csv", "data.horizon=24", "data.test_origins=56", "data.validation_origins=56"),
    "carparts": ("carparts.csv", "data.horizon=6", "data.test_origins=1"),
}
SETS = (*BUILT_IN, *FILES)


def data_overrides(name: str, folder: Path) -> list[str]:
    if name in BUILT_IN:
        return [f"data={name}"]
    file, *roles = FILES[name]
    return [f"data.path='{folder.absolute() / file}'", *roles]


def sweep(
    overrides: Sequence[str],
    home: Path | None = None,
    multirun: bool = True,
    clone: Path | None = None,
    timeout: float | None = None,
) -> dict[str, Any]:
    """The whole command's seconds, and its trials and test scores. The same `home` again resumes it.

    With `clone`, the train.py and the .venv of that folder run it.
    """
    if home is None:
        with tempfile.TemporaryDirectory() as scratch:
            return sweep(overrides, Path(scratch), multirun, clone, timeout)
    home.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    mode = ["-m", "hydra.sweep.dir=s"] if multirun else ["hydra.run.dir=s"]
    program = [clone / ".venv/bin/python", clone / "train.py"] if clone else [sys.executable, TRAIN]
    command = [*program, *mode, *overrides, "ddp.accelerator=cpu"]
    subprocess.run(command, cwd=home, check=True, stdout=subprocess.DEVNULL, timeout=timeout)
    seconds = round(time.perf_counter() - start, 1)
    summary = json.loads((home / "s" / "summary.json").read_text())
    return {
        "seconds": seconds,
        "in_trials": float(pd.read_csv(home / "s" / "trials.csv")["seconds"].sum()) if multirun and not clone else None,
        **{key: summary[key] for key in ("trials", "best_params", "test", "baseline")},
        "members": summary["model"]["weights"],
        "verdict": summary["verdict"]["sentences"],
        "scores": (home / "s" / "scores" / "overall.csv").read_text(),
    }
