"""Store what this version leaves on disk, for later versions to open: `python tests/released/make.py`.

It writes VERSION.zip beside itself, once. The archive has a synthetic table, the command's arguments, and a sweep that
finished two trials and all its outputs, and was then killed in a third. Its models/ has a saved model for each other
kind of table, with the forecast that it gave.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tftexp

TRAIN = [Path(sys.executable).with_name("tftexp"), "train"]
ARGUMENTS = [
    *("-m", "data.path=sales.csv", "data.target=sales", "data.known=[discount]", "data.horizon=7", "ddp.nproc=2"),
    *("model.hidden_size=4", "model.hidden_continuous_size=2", "model.learning_rate=tag(log,interval(0.01,0.05))"),
    *("trainer.max_epochs=3", "trainer.limit_train_batches=20", "hydra/sweeper/pruner=none", "ddp.accelerator=cpu"),
    "hydra.sweep.dir=sweep",
]


def table():
    random, days = np.random.default_rng(0), pd.date_range("2023-01-02", periods=127)
    shops = []
    for size, shop in enumerate(("north", "south", "harbour"), start=1):
        discount, sky = random.uniform(size=len(days)).round(2), random.choice(["sun", "rain"], len(days))
        sales = np.round(50 * size * (1 + 0.3 * (days.dayofweek >= 5) + discount) + random.normal(size=len(days)))
        sales[[40, *range(120, 127)]] = np.nan
        shops.append(pd.DataFrame({"shop": shop, "day": days, "sales": sales, "discount": discount, "sky": sky}))
    return pd.concat(shops)


def other_tables():
    """Between them they reach every input that a network can have. Each comes with its overrides."""
    random = np.random.default_rng(1)

    def wave(steps, period):
        return np.sin(2 * np.pi * np.arange(steps) / period) + random.normal(0, 0.1, steps)

    hours = pd.date_range("2023-06-20", periods=500, freq="h")
    meters = pd.concat(
        pd.DataFrame({"meter": meter, "hour": hours, "net": wave(500, 24) * area, "area": area, "heat": wave(500, 168)})
        for meter, area in (("a", 3.5), ("b", 9.0))
    ).round({"net": 2, "heat": 2})
    meters.loc[[470, 471], ["net", "heat"]] = np.nan
    yield "hourly", meters.drop(480), ["data.target=net", "data.horizon=12", "data.holidays=US"]

    days = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=900), "visits": 40 + 9 * wave(900, 364).round(2)})
    yield "years", days, ["data.horizon=7"]

    months = {name: (50 + 5 * wave(72, 12)).round(1) for name in ("tea", "coffee")}
    wide = pd.DataFrame({"month": pd.date_range("2018-01-01", periods=72, freq="MS"), **months})
    yield "wide", wide, ["data.horizon=6", "seed=0,1", "-m"]

    walk = pd.DataFrame({"step": range(200), "price": (100 + random.normal(size=200).cumsum()).round(2)})
    yield "walk", walk, ["data.horizon=5"]


def store_models(home):
    for name, frame, overrides in other_tables():
        (folder := home / "models" / name).mkdir(parents=True)
        frame.to_csv(folder / "table.csv", index=False)
        with tempfile.TemporaryDirectory() as run:
            where = [f"data.path={folder / 'table.csv'}", f"hydra.run.dir={run}", f"hydra.sweep.dir={run}"]
            small = ["model.hidden_size=4", "model.hidden_continuous_size=2", "trainer.max_epochs=2", "ddp.nproc=1"]
            subprocess.run([*TRAIN, *where, *small, "mlflow.enabled=false", *overrides], cwd=run, check=True)
            shutil.copytree(Path(run, "best"), folder / "best")
            shutil.copy(Path(run, "forecast.csv"), folder)


def main():
    target = Path(__file__).absolute().with_name(f"{tftexp.__version__}.zip")
    if target.exists():
        sys.exit(f"{target} stands for what users have stored, so it is never replaced. Raise the version first.")
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        table().to_csv(home / "sales.csv", index=False)
        (home / "arguments.json").write_text(json.dumps(ARGUMENTS))
        command = [*TRAIN, *ARGUMENTS, "mlflow.enabled=false"]
        subprocess.run([*command, "hydra.sweeper.n_trials=2"], cwd=home, check=True)
        with subprocess.Popen([*command, "hydra.sweeper.n_trials=3"], cwd=home) as driver:
            while driver.poll() is None and not (home / "sweep/2/checkpoints/last.ckpt").exists():
                time.sleep(0.005)
            driver.kill()
        store_models(home)
        # Nothing reads these, and they name the folders of whoever ran this.
        for folder in [*home.rglob("logs"), *home.rglob(".hydra")]:
            shutil.rmtree(folder)
        for file in [*home.rglob("*.log"), *home.rglob("multirun.yaml"), *home.rglob("*.lock")]:
            file.unlink()
        shutil.make_archive(str(target.with_suffix("")), "zip", home)


if __name__ == "__main__":
    main()
