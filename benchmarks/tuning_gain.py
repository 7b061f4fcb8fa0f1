"""What the search buys: the best trial's test SQL against that of the first trial, which has the default settings.

    python benchmarks/tuning_gain.py SUITE FOLDER

FOLDER is the --home of covariates.py. Neither model is refitted, averaged or calibrated, so only their settings differ.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np
from covariates import Task, read_tasks, score
from omegaconf import OmegaConf
from saving import record

from tftexp.config import read_group
from tftexp.data.config import DataConfig
from tftexp.data.panel import Panel
from tftexp.data.splits import split_panel
from tftexp.evaluate.tables import forecast_table
from tftexp.models.registry import load_model


def trial_sql(task: Task, sweep: Path, number: int) -> float:
    trial = sweep / str(number)
    panel = Panel.load(next((sweep / "data").iterdir()))
    test = split_panel(panel, read_group(DataConfig, "data", OmegaConf.load(trial / "config.yaml").data)).test
    forecast = load_model(trial / "checkpoints" / "model").predict(panel, *test)
    return score(task, forecast_table(panel, *test, forecast))["sql"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("home", type=Path)
    options, ratios = parser.parse_args(), []
    for name, task in read_tasks(options.suite).items():
        if (summary := options.home / name / "s" / "summary.json").exists():
            best = json.loads(summary.read_text())["best_trial"]
            found = {number: trial_sql(task, summary.parent, number) for number in {0, best}}
            record("tuning_gain", task=name, best_trial=best, untuned=found[0], tuned=found[best])
            ratios.append(found[best] / found[0])
            print(
                f"{name}: {found[0]:.4f} untuned, {found[best]:.4f} in trial {best}: {ratios[-1] - 1:+.1%}", flush=True
            )
    print(f"Geometric mean over {len(ratios)} tasks: {np.exp(np.mean(np.log(ratios))) - 1:+.1%}")


if __name__ == "__main__":
    main()
