"""After a month of new rows, how many trials does `start_from` need to reach a fresh sweep's validation loss?

    python benchmarks/start_from.py SUITE HOME [--tasks NAME ...]

A sweep that HOME already holds is not run again. Only validation periods are scored.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd
from saving import record
from suite import overrides, read_tasks

TRAIN = [sys.executable, Path(__file__).parents[1] / "train.py", "-m", "ddp.nproc=1", "finish.challengers=[]"]
TRAIN += [f"finish.{step}=false" for step in ("refit", "backtest", "untuned", "forecast", "explain", "report")]


def best_so_far(task, folder, *settings):
    """The lowest validation loss after each trial."""
    if not (folder / "summary.json").exists():
        command = [*TRAIN, *overrides(task), f"hydra.sweep.dir={folder}", *settings]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    trials = pd.read_csv(folder / "trials.csv")
    return trials["value"].where(trials["state"] == "COMPLETE").cummin().ffill()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("home", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["vic_elec_daily", "ecdc_ili", "hospital", "saugeen_monthly"])
    parser.add_argument("--trials", type=int, default=8)
    options = parser.parse_args()
    for name in options.tasks:
        task, home = read_tasks(options.suite)[name], options.home.absolute() / name
        home.mkdir(parents=True, exist_ok=True)
        table = pd.read_parquet(task["file"])
        times = pd.to_datetime(table[task["time"]])
        table[times <= times.max() - pd.DateOffset(months=1)].to_parquet(home / "last_month.parquet")
        budget = f"hydra.sweeper.n_trials={options.trials}"
        best_so_far(task | {"file": home / "last_month.parquet"}, home / "earlier", budget)
        # With the earlier sweep's seed, the fresh one would draw the very settings that start_from takes over.
        fresh = best_so_far(task, home / "fresh", budget, "seed=1")
        warm = best_so_far(task, home / "warm", budget, "seed=1", f"hydra.sweeper.start_from={home / 'earlier'}")
        reached = (warm <= fresh.iloc[-1]).to_numpy().nonzero()[0]
        result = {
            "trials_to_reach_it": int(reached[0]) + 1 if len(reached) else None,
            "at_half_over_fresh": round(float(warm.iloc[options.trials // 2 - 1] / fresh.iloc[-1]), 4),
            "fresh": fresh.round(5).tolist(),
            "start_from": warm.round(5).tolist(),
        }
        print(name, result, flush=True)
        record("start_from", task=name, **result)


if __name__ == "__main__":
    main()
