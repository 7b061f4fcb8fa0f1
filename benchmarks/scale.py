"""tftexp at full size. The tables are generated. Needs Linux.

python benchmarks/scale.py m5 --series 3000 30000    the default sweep on daily sales of 1,900 steps
python benchmarks/scale.py horizon --times 1 10      the default sweep on hourly series, with a horizon of N times 480
python benchmarks/scale.py seconds --times 1 10      the default sweep on two series of 8,800 steps of 100 / N seconds
python benchmarks/scale.py cycle --times 1 10        the same with hourly steps, and a season of N times 100
python benchmarks/scale.py flags --times 1 10        the default sweep on 8,000 rows with N times 10 known flags
python benchmarks/scale.py reports                   what trial.report costs as a trial grows, beside plain Optuna
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from peak import measure
from saving import record
from workloads import TRAIN

import tftexp

STEPS, HORIZON, STORES = 1900, 28, 10
CHECKED_AT = (10, 500, 5000)


def write_sales(path: Path, series: int) -> None:
    """Intermittent counts with a weekly and a yearly cycle, price cuts and events, and 28 planned days."""
    random, days = np.random.default_rng(0), pd.date_range("2011-01-29", periods=STEPS + HORIZON)
    event = np.where(days.dayofyear % 12 == 0, days.dayofyear // 12, 0)
    calendar = (1 + 0.3 * (days.dayofweek >= 5)) * (1 + 0.15 * np.sin(days.dayofyear / 58.1))
    calendar = np.asarray(calendar) * np.append(1, random.uniform(0.6, 1.5, 30))[event]
    items, weeks, writer = series // STORES, np.arange(len(days)) // 7, None

    def named(prefix: str, codes: np.ndarray) -> pa.Array:
        names = [f"{prefix} {code}" for code in range(codes.max() + 1)]
        return pa.DictionaryArray.from_arrays(codes.astype(np.int32), names)

    for store in range(STORES):
        cut = random.choice([1, 0.9, 0.75], (items, weeks[-1] + 1), p=[0.85, 0.1, 0.05])[:, weeks]
        drift = np.exp(random.normal(0, 0.03, (items, weeks[-1] + 1)).cumsum(axis=1))[:, weeks]
        units = random.poisson(random.lognormal(-0.5, 1.2, (items, 1)) * calendar * drift * cut**-2).astype(np.float32)
        units[:, STEPS:] = np.nan
        item = np.repeat(np.arange(items), len(days))
        part = pa.table(
            {
                "item": named("item", item),
                "store": named("store", np.full_like(item, store)),
                "department": named("department", item % 7),
                "date": np.tile(days.to_numpy("M8[D]"), items),
                "units": units.ravel(),
                "price": (random.uniform(1, 20, (items, 1)) * cut).round(2).astype(np.float32).ravel(),
                "event": named("event", np.tile(event, items)),
            }
        )
        writer = writer or pq.ParquetWriter(path, part.schema)
        writer.write_table(part)
    writer.close()


def sweep(name: str, folder: Path, *overrides: str, **facts: Any) -> None:
    command = [sys.executable, TRAIN, "-m", "data.path=table.parquet", "ddp.accelerator=cpu", "hydra.sweep.dir=sweep"]
    cost = measure([*command, *overrides], folder, every_s=1)
    scores = pd.read_csv(folder / "sweep/scores/overall.csv", index_col="model")["wql"]
    results = sum(file.stat().st_size for file in (folder / "sweep").glob("*.*")) / 2**20
    wql = {"wql": scores["chosen"], "naive_wql": scores["seasonal_naive"]}
    report(name, **facts, **cost._asdict(), results_mb=results, **wql)


def m5(home: Path, options: argparse.Namespace) -> None:
    for series in options.series:
        (folder := home / str(series)).mkdir()
        write_sales(folder / "table.parquet", series)
        roles = ["data.target=units", "data.known=[price,event]", f"data.horizon={HORIZON}"]
        sweep("m5", folder, *roles, *options.overrides, series=series)


def horizon(home: Path, options: argparse.Namespace) -> None:
    random, hours = np.random.default_rng(0), pd.date_range("2020-01-01", periods=4 * 8760, freq="h")
    shape = 10 + 3 * np.sin(hours.hour / 3.82) + 2 * (hours.dayofweek < 5) + 2 * np.cos(hours.dayofyear / 58.1)
    loads = {f"meter {one}": (1 + one) * (shape + random.normal(size=len(hours))) for one in range(5)}
    for steps in 480 * np.array(options.times):
        (folder := home / str(steps)).mkdir()
        pd.DataFrame({"hour": hours, **loads}).to_parquet(folder / "table.parquet")
        sweep("horizon", folder, f"data.horizon={steps}", *options.overrides, steps=int(steps))


def write_readings(folder: Path, seconds: int, cycle: int | None = None) -> None:
    """Two series of 8,800 steps, each a random walk with noise, and with a wave if there is a `cycle`."""
    folder.mkdir()
    random, steps = np.random.default_rng(0), np.arange(8800)
    wave = 5 * np.sin(2 * np.pi * steps / cycle) if cycle else 0
    a, b = 100 + wave + random.normal(0, 0.3, (2, len(steps))).cumsum(axis=1) + random.normal(size=(2, len(steps)))
    times = pd.date_range("2023-03-13", periods=len(steps), freq=f"{seconds}s")
    pd.DataFrame({"time": times, "a": a, "b": b}).to_parquet(folder / "table.parquet")


def seconds(home: Path, options: argparse.Namespace) -> None:
    for times in options.times:
        step = 100 // times
        write_readings(folder := home / str(step), step)
        sweep("seconds", folder, "data.horizon=60", *options.overrides, step=step)


def cycle(home: Path, options: argparse.Namespace) -> None:
    for times in options.times:
        write_readings(folder := home / str(times), 3600, season := 100 * times)
        sweep("cycle", folder, "data.horizon=60", f"data.season={season}", *options.overrides, season=season)


def flags(home: Path, options: argparse.Namespace) -> None:
    for count in 10 * np.array(options.times):
        (folder := home / str(count)).mkdir()
        random, days = np.random.default_rng(0), pd.date_range("2023-01-01", periods=400)
        known = {f"flag{number}": 1 * (random.random(8000) < 0.1) for number in range(count)}
        rows = {"sku": np.repeat([f"s{number}" for number in range(20)], 400), "date": np.tile(days, 20)}
        units = random.poisson(20 * (1 + known["flag0"]))
        pd.DataFrame({**rows, "units": units, **known}).to_parquet(folder / "table.parquet")
        roles = ["data.target=units", "data.horizon=14", f"data.known=[{','.join(known)}]"]
        sweep("flags", folder, *roles, *options.overrides, flags=int(count))


def clock_reports(report_one: Callable[[int], object]) -> dict[str, float]:
    """The median milliseconds of the 100 reports after each of `CHECKED_AT`."""
    seconds = []
    for step in range(CHECKED_AT[-1] + 100):
        start = time.perf_counter()
        report_one(step)
        seconds.append(time.perf_counter() - start)
    return {f"ms_after_{count}": 1000 * statistics.median(seconds[count : count + 100]) for count in CHECKED_AT}


def reports(home: Path, options: argparse.Namespace) -> None:
    """A finished trial of the same length comes first, so that the median pruner has something to compare."""

    def task(cfg: Any, trial: tftexp.Trial) -> float:
        trial.set_user_attr("cost", clock_reports(lambda step: trial.report(1.0, step)))
        return 1.0

    pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
    quiet = {"ddp": {"accelerator": "cpu"}, "mlflow": {"tracking_uri": str(home)}, "verbose": False}
    study = tftexp.tune(task, {"x": "interval(0,1)"}, n_trials=2, pruner=pruner, nproc=2, dir=home / "sweep", **quiet)
    report("reports", side="tftexp", **study.trials[-1].user_attrs["cost"])

    plain = optuna.create_study(storage=f"sqlite:///{home / 'plain.db'}", pruner=pruner)
    plain.add_trial(study.trials[0])
    trial = plain.ask()
    # Optuna is asked only in the stretches that are clocked, since the rest would take an hour.
    is_clocked = {step for count in CHECKED_AT for step in range(count, count + 100)}.__contains__
    cost = clock_reports(lambda step: (trial.report(1.0, step), is_clocked(step) and trial.should_prune()))
    report("reports", side="optuna", **cost)


def report(name: str, **figures: Any) -> None:
    record("scale", name=name, **figures)
    print({key: round(value, 3) if isinstance(value, float) else value for key, value in figures.items()}, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (m5, horizon, seconds, cycle, flags, reports)}
    parser.add_argument("what", choices=parts)
    parser.add_argument("--series", type=int, nargs="+", default=[3000, 30_000])
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--overrides", nargs="+", default=[], help="for the sweep")
    parser.add_argument("--keep", type=Path, help="a new folder to work in, in place of a temporary one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.keep:
            arguments.keep.mkdir(parents=True)
        parts[arguments.what]((arguments.keep or Path(scratch)).absolute(), arguments)
