"""Whether a larger budget hurts: a single run of the TFT, and the same with six times the steps at hidden size 32.

    python benchmarks/more_training.py SUITE [--tasks rossmann_weekly ...]

SUITE is as for covariates.py. There are no challengers, so that none can hide an overfitted network.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from ablation import SCORE_ONLY
from covariates import read_tasks, run
from saving import record

BUDGETS = {"default": [], "six times": ["trainer.length_factor=6", "model.hidden_size=32"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["rossmann_weekly"])
    options = parser.parse_args()
    for name in options.tasks:
        for budget, overrides in BUDGETS.items():
            alone = [*SCORE_ONLY, "finish.challengers=[]", "finish.ensemble=1", *overrides]
            with tempfile.TemporaryDirectory() as scratch:
                found = run(read_tasks(options.suite)[name], alone, Path(scratch), multirun=False)
            record("more_training", task=name, budget=budget, **found)
            print(f"{name}, {budget}: SQL {found['sql']:.4f}, {found['coverage']:.1%} held", flush=True)


if __name__ == "__main__":
    main()
