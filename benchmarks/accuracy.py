"""Test scores and whole-command wall time of a sweep on each reference data set.

    python benchmarks/accuracy.py [--template thorough] [--data FOLDER] [SET ...]

FOLDER holds stallion.parquet and ETTh1.csv, which the sets of those names need.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import TRAIN, record

BUILT_IN = ("tourism_monthly", "tourism_quarterly", "m3_monthly")
FILES = {
    "stallion": (
        "stallion.parquet",
        *("data.target=volume", "data.ids=[agency,sku]", "data.known=[price_regular,discount_in_percent]"),
        *("data.past=[industry_volume,soda_volume,avg_max_temp]", "data.horizon=6", "data.test_origins=1"),
    ),
    "etth1": ("ETTh1.csv", "data.horizon=48", "data.test_origins=20"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", default=BUILT_IN, help=", ".join([*BUILT_IN, *FILES]))
    parser.add_argument("--template", default="quick")
    parser.add_argument("--data", type=Path, default=Path())
    options = parser.parse_args()
    for name in options.sets:
        data = [f"data={name}"]
        if name in FILES:
            data = [f"data.path='{options.data.absolute() / FILES[name][0]}'", *FILES[name][1:]]
        with tempfile.TemporaryDirectory() as home:
            start = time.perf_counter()
            command = [sys.executable, TRAIN, "-m", f"template={options.template}", *data, "hydra.sweep.dir=s"]
            subprocess.run(command, cwd=home, check=True, stdout=subprocess.DEVNULL)
            seconds = round(time.perf_counter() - start)
            summary = json.loads(Path(home, "s", "summary.json").read_text())
        found = {key: summary[key] for key in ("trials", "test", "baseline")}
        found |= {"members": summary["model"]["trials"], "tuning": summary["verdict"]["tuning"]}
        record("accuracy", set=name, template=options.template, seconds=seconds, **found)
        print(name, f"{seconds} s", json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
