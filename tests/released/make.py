"""Store what this version leaves on disk, for later versions to open: `python tests/released/make.py`.

It writes VERSION.zip beside itself, once. The archive has a synthetic table, the command's arguments, and a sweep that
finished two trials and all its outputs, and was then killed in a third.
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
        time.sleep(2)
        # Nothing reads these, and they name the folders of whoever ran this.
        for folder in [*home.rglob("logs"), *home.rglob(".hydra")]:
            shutil.rmtree(folder)
        for file in [*home.rglob("*.log"), *home.rglob("multirun.yaml"), *home.rglob("*.lock")]:
            file.unlink()
        shutil.make_archive(str(target.with_suffix("")), "zip", home)


if __name__ == "__main__":
    main()
