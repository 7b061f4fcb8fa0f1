"""What each rule buys: the loss with that rule changed, over the loss with the defaults.

    python benchmarks/ablation.py SUITE [--tasks NAME ...] [--rules NAME ...]

SUITE is as for suite.py. Each series loses its test windows first, and windows before them are scored instead. So
these results may guide the defaults. A rule of the linear forecast is judged by that forecast alone, and any other by
a single run of the family that it concerns.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from omegaconf import OmegaConf
from saving import record
from suite import Task, read_tasks, run

from tftexp.forecast.base import Base
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.evaluate.bounds import bounded, lower_bounds
from tftexp.forecast.evaluate.metrics import Actuals, terms
from tftexp.forecast.ingest.load import load_panel
from tftexp.forecast.models.none import BaseModel, BaseOnlyConfig

MOST_SERIES, MOST_WINDOWS = 120, 100
WITHOUT = {
    "outliers": ["outliers.threshold=inf"],
    "weights by kind of series": ["by_kind=false"],
    "the day of the month": ["month.months=0"],
    "leaving out its shared effect": ["effects.day_of_month=true"],
    "the long cycle": ["cycles.repeats=0", "cycles.daily_repeats=0"],
    "shared growth": ["regressors.growth=false"],
    "the averages of sub-daily covariates": ["effects.averages=false"],
    "dropping the profile of 52 weeks": ["cycles.weekly_profile=true"],
    "pooling": ["regression.pooling=0"],
}
IN_A_RUN = {
    "dropping the calendar of a short table": ["model=tft", "features.days_for_year=0", "features.days_for_month=0"],
    "the trees' columns within a day": ["model=lightgbm", "features.trees.within_day=false"],
    "the length of an epoch by the table": ["model=tft", "trainer.limit_train_batches=25"],
    "calibration": ["model=tft", "finish.calibrate=false"],
    "validating on a whole year": ["model=tft", "data.held_out_year_share=0.01"],
}
ALONE = ["finish.ensemble=1", "finish.challengers=[]", "ddp.nproc=1"]
ALONE += [f"finish.{step}=false" for step in ("forecast", "explain", "report")]


def earlier_table(task: Task) -> pd.DataFrame:
    table, ids = pd.read_parquet(task["file"]).sort_values([*task["ids"], task["time"]]), task["ids"]
    series = table.groupby(ids or (lambda row: 0), observed=True)
    kept = np.random.default_rng(0).permutation(series.ngroups)[:MOST_SERIES]
    is_earlier = series.cumcount(ascending=False) >= task["horizon"] * task["test_origins"]
    return table[is_earlier & series.ngroup().isin(kept)]


def earlier_task(task: Task, home: Path) -> Task | None:
    """Its table is written into `home`. None if it lacks a horizon each to train, to validate and to test."""
    table = earlier_table(task)
    table.to_parquet(home / "table.parquet")
    length = table.groupby(task["ids"] or (lambda row: 0), observed=True).size().median()
    origins = int(np.clip(0.2 * length // task["horizon"], 1, 2 * task["test_origins"]))
    return task | {"file": home / "table.parquet", "test_origins": origins} if length >= 3 * task["horizon"] else None


def earlier_panel(task: Task) -> Panel:
    roles = {key: task[key] for key in ("time", "target", "horizon", "ids", "known", "past", "static")}
    return load_panel(DataConfig(**roles, test_origins=0, split="series"), earlier_table(task))


def scaled_loss(panel: Panel, base: Base) -> float:
    """The pinball loss over the naive error, on up to 30% of the steps."""
    horizon, lengths = panel.schema.horizon, np.asarray(panel.lengths)
    count = int(np.clip(0.3 * np.median(lengths) // horizon, 1, MOST_WINDOWS))
    ends = np.maximum(lengths - count * horizon, 1)
    series = np.repeat(np.flatnonzero(ends > horizon), count)
    windows = panel, series, ends[series] + horizon * np.resize(np.arange(count), len(series))
    model = BaseModel.fit(BaseOnlyConfig(), base.fitted_to(panel, ends), panel, ends)
    actuals = Actuals.cut(*windows)
    points = terms(actuals, bounded(model.predict(*windows), lower_bounds(*windows)))
    return float(np.nansum(points["pinball"] / actuals.scale[:, None]) / points["scaled_points"].sum())


def ratios_of(task: Task, rules: list[str], home: Path) -> Iterator[float]:
    panel, earlier = earlier_panel(task), earlier_task(task, home)

    @cache
    def of_base(*changes: str) -> float:
        return scaled_loss(panel, Base.read(OmegaConf.to_container(OmegaConf.from_dotlist(["name=linear", *changes]))))

    @cache
    def of_run(*changes: str) -> float:
        if earlier is None:
            return np.nan
        # A change to the finishing steps resumes the run that lacks it.
        folder = home / ",".join(change for change in changes if not change.startswith("finish."))
        return run(earlier, [*changes, *ALONE], folder, multirun=False)["SQL"]

    for rule in rules:
        if rule in WITHOUT:
            yield of_base(*WITHOUT[rule]) / of_base()
        else:
            with_rule = of_run(IN_A_RUN[rule][0])  # First, since the other run may resume it.
            yield of_run(*IN_A_RUN[rule]) / with_rule


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--rules", nargs="+", choices=[*WITHOUT, *IN_A_RUN], default=[*WITHOUT, *IN_A_RUN])
    options = parser.parse_args()
    tasks, ratios = read_tasks(options.suite), pd.DataFrame(columns=options.rules, dtype=float)
    for name in options.tasks or tasks:
        with tempfile.TemporaryDirectory() as home:
            for rule, ratio in zip(options.rules, ratios_of(tasks[name], options.rules, Path(home)), strict=True):
                ratios.loc[name, rule] = ratio
                record("ablation", task=name, without=rule, ratio=ratio)
    print(ratios.round(3).to_string(), np.exp(np.log(ratios).mean()).round(4).to_string(), sep="\n\n")


if __name__ == "__main__":
    main()
