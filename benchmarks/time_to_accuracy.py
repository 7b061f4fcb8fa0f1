"""Test score against wall time, for tftexp and for two other TFT tuners on the same cores.

    python benchmarks/time_to_accuracy.py DATA [--set stallion] [--contestant stock autotft tftexp] [--seed 0 1 2]

DATA holds stallion.parquet. Start it under `taskset` to choose the cores. Each of the others gets --minutes, and is
scored whenever it finds a better validation loss (see peers.py). tftexp runs whole commands of several lengths, and
each is one point. plot_time_to_accuracy.py draws the saved results.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from saving import CORES, record
from sets import data_overrides, sweep
from workloads import ALLOCATOR

SETS = ("tourism_monthly", "stallion")
CONTESTANTS = ("stock", "autotft", "tftexp")
RUNS = {"1 trial": ["hydra.sweeper.n_trials=1"], "default": []}


def run_peer(peer: str, name: str, data: Path, minutes: float, seed: int) -> dict[str, Any]:
    command = [sys.executable, Path(__file__).absolute().with_name("peers.py"), peer, name, data, 60 * minutes, seed]
    # The peer gets the allocator settings that tftexp gives its own ranks.
    environment = os.environ | ALLOCATOR | {"OMP_NUM_THREADS": str(CORES)}
    with tempfile.TemporaryDirectory() as scratch:
        start, used = time.perf_counter(), _cpu_seconds()
        done = subprocess.run(list(map(str, command)), cwd=scratch, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{peer} failed:\n{done.stderr[-3000:]}")
        return {
            "curve": json.loads(Path(scratch, "curve.json").read_text()),
            "trials": next(int(line.split()[0]) for line in done.stdout.splitlines() if line.endswith(" trials")),
            # Well below the number of cores, this would show that other work got in the peer's way.
            "cores_used": (_cpu_seconds() - used) / (time.perf_counter() - start),
        }


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--contestant", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    parser.add_argument("--run", nargs="+", choices=RUNS, default=list(RUNS), help="tftexp's commands")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    options = parser.parse_args()

    def keep(**result: Any) -> None:
        record("time_to_accuracy", **result)
        print(json.dumps(result), flush=True)

    for seed in options.seed:
        for name in options.set:
            for contestant in options.contestant:
                labels = {"set": name, "contestant": contestant, "seed": seed}
                if contestant != "tftexp":
                    keep(**labels, **run_peer(contestant, name, options.data.absolute(), options.minutes, seed))
                    continue
                for run in options.run:
                    found = sweep([*data_overrides(name, options.data), *RUNS[run], f"seed={seed}"])
                    keep(**labels, run=run, curve=[{"seconds": found["seconds"], **found["test"]}])


if __name__ == "__main__":
    main()
