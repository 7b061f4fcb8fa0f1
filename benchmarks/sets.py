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

from workloads import TRAIN

BUILT_IN = ("tourism_monthly", "tourism_quarterly", "m3_monthly")
FILES = {
    "stallion": (
        "stallion.parquet",
        *("data.target=volume", "data.ids=[agency,sku]", "data.known=[price_regular,discount_in_percent]"),
        *("data.past=[industry_volume,soda_volume,avg_max_temp]", "data.horizon=6", "data.test_origins=1"),
    ),
    "etth1": ("ETTh1.csv", "data.horizon=48", "data.test_origins=20"),
}
SETS = (*BUILT_IN, *FILES)


def data_overrides(name: str, folder: Path) -> list[str]:
    if name in BUILT_IN:
        return [f"data={name}"]
    file, *roles = FILES[name]
    return [f"data.path='{folder.absolute() / file}'", *roles]


def sweep(name: str, folder: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """The whole command's seconds, and what its summary.json says of the trials and the test period."""
    with tempfile.TemporaryDirectory() as home:
        start = time.perf_counter()
        command = [sys.executable, TRAIN, "-m", *data_overrides(name, folder), *overrides, "hydra.sweep.dir=s"]
        subprocess.run(command, cwd=home, check=True, stdout=subprocess.DEVNULL)
        seconds = round(time.perf_counter() - start, 1)
        summary = json.loads(Path(home, "s", "summary.json").read_text())
    found = {key: summary[key] for key in ("trials", "test", "baseline")}
    return {"seconds": seconds, **found, "members": summary["model"]["trials"], "tuning": summary["verdict"]["tuning"]}
