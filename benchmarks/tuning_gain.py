"""What the search buys: test SQL against that of the first trial, which has the default settings.

    python benchmarks/tuning_gain.py SUITE FOLDER

FOLDER is the --home of covariates.py. No model is refitted or calibrated, so only their settings differ. It scores

    best       the trial with the lowest validation loss
    averaged   the plain average of the trials that the sweep put into its ensemble
    hindsight  the complete trial with the lowest test SQL, which no choice made on validation can beat
"""

from __future__ import annotations

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from covariates import Task, read_tasks, score
from omegaconf import OmegaConf
from saving import record

from tftexp.config import read_group
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.evaluate.tables import forecast_table
from tftexp.forecast.models.registry import load_model


def against_untuned(task: Task, sweep: Path) -> dict[str, float]:
    """Each test SQL over that of the first trial."""
    summary, panel = json.loads((sweep / "summary.json").read_text()), Panel.load(next((sweep / "data").iterdir()))
    test = split_panel(panel, read_group(DataConfig, "data", OmegaConf.load(sweep / "0" / "config.yaml").data)).test
    forecasts = {
        int(folder.parts[-3]): load_model(folder).predict(panel, *test) for folder in sweep.glob("*/checkpoints/model")
    }

    def sql(*trials: int) -> float:
        quantiles = np.mean([forecasts[trial].quantiles for trial in trials], axis=0)
        return score(task, forecast_table(panel, *test, replace(forecasts[0], quantiles=quantiles)))["sql"]

    alone = {trial: sql(trial) for trial in forecasts}
    found = {
        "best": alone[summary["best_trial"]],
        "averaged": sql(*summary["model"]["trials"]),
        "hindsight": min(alone.values()),
    }
    return {name: value / alone[0] for name, value in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("home", type=Path)
    options, ratios = parser.parse_args(), {}
    for name, task in read_tasks(options.suite).items():
        if (options.home / name / "s" / "summary.json").exists():
            ratios[name] = against_untuned(task, options.home / name / "s")
            record("tuning_gain", task=name, **ratios[name])
    table = pd.DataFrame(ratios).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    print((table - 1).to_string(float_format="{:+.1%}".format))


if __name__ == "__main__":
    main()
