"""Store what this version leaves on disk, for later versions to open: `python tests/released/make.py [NAME]`.

It writes NAME.zip beside itself, by default VERSION.zip. Each function in `PARTS` fills one top-level folder of that
archive. A part that the archive already has is never made again, because it stands for what users have stored. To add a
part to an older archive, run this file with that version of tftexp installed.
"""

import contextlib
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import tftexp

TRAIN = [Path(sys.executable).with_name("tftexp"), "train"]
SMALL_TFT = ["model.hidden_size=4", "model.hidden_continuous_size=2"]
FEW_TREES = "finish.challengers=[{family:lightgbm,num_iterations:32,num_leaves:7}]"
BRIEFLY = ["trainer.max_epochs=1", "trainer.limit_train_batches=4", "finish.ensemble=1"]
ARGUMENTS = [
    *("-m", "data.path=sales.csv", "data.target=sales", "data.known=[discount]", "data.horizon=7", "ddp.nproc=2"),
    *(*SMALL_TFT, FEW_TREES, "model.learning_rate=tag(log,interval(0.01,0.05))"),
    *("trainer.max_epochs=3", "trainer.limit_train_batches=20", "hydra/sweeper/pruner=none", "ddp.accelerator=cpu"),
    "hydra.sweep.dir=sweep",
]
# These commands leave the search space and the model's and trainer's settings to the version's defaults.
WITH_DEFAULTS = ["data.path=../sales.csv", "data.target=sales", "data.known=[discount]", "data.horizon=7"]
WITH_DEFAULTS += ["ddp.nproc=1", "ddp.accelerator=cpu", "mlflow.enabled=false", FEW_TREES]
STORE_HOME = "/STORE_HOME"
"""MLflow stores absolute paths. In the archive, this stands for the folder that the store is unpacked into."""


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
    """Between them they reach every input that a network can have, and the families. Each comes with its overrides."""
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

    shops = ["data.target=sales", "data.known=[discount]", "data.horizon=7", "data.holidays=DE"]
    yield "nhits", table(), ["model=nhits", *shops, "model.quantiles=[0.95]", "data.bounds=[0,400]"]
    yield "lightgbm", table(), ["model=lightgbm", *shops, "model.num_iterations=32"]


def store_models(home):
    """A saved model for each other kind of table, with the forecast that it gave."""
    for name, frame, overrides in other_tables():
        (folder := home / "models" / name).mkdir(parents=True)
        frame.to_csv(folder / "table.csv", index=False)
        with tempfile.TemporaryDirectory() as run:
            where = [f"data.path={folder / 'table.csv'}", f"hydra.run.dir={run}", f"hydra.sweep.dir={run}"]
            small = ["trainer.max_epochs=2", "ddp.nproc=1", FEW_TREES]
            small += {"lightgbm": [], "nhits": ["model.hidden_size=4"]}.get(name, SMALL_TFT)
            subprocess.run([*TRAIN, *where, *small, "mlflow.enabled=false", *overrides], cwd=run, check=True)
            shutil.copytree(Path(run, "best"), folder / "best")
            shutil.copy(Path(run, "forecast.csv"), folder)


def save_tiny_chronos2(folder):
    import torch
    from chronos import chronos2

    patches = {"context_length": 128, "input_patch_size": 8, "input_patch_stride": 8, "output_patch_size": 8}
    forecasting = {
        **patches,
        "quantiles": [0.01, 0.05, *(digit / 10 for digit in range(1, 10)), 0.95, 0.99],
        "use_reg_token": True,
        "use_arcsinh": True,
    }
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "initializer_factor": 0.5}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = chronos2.Chronos2Model(chronos2.Chronos2CoreConfig(**sizes, chronos_config=forecasting))
    model.save_pretrained(folder)


def store_families(home):
    """A saved model of each family that `store_models` leaves out, with what it needs besides its own folder."""
    (folder := home / "families").mkdir()
    shutil.copy(Path(__file__).parents[2] / "examples" / "custom_network.py", folder / "stored_network.py")
    save_tiny_chronos2(folder / "weights")
    for name, settings in {
        "chronos2": ["model.pretrained=weights"],
        "chronos": ["model.pretrained=weights", "model.learning_rate=0.001", "model.lora_rank=2", *BRIEFLY],
        "plain_tft": [*SMALL_TFT, *BRIEFLY],
        "deepar": BRIEFLY,
        "none": ["base=seasonal_naive"],
        "tft": ["base=none", "scaler=robust", "features=none", *SMALL_TFT, *BRIEFLY],
        "custom": ["model._target_=stored_network.Perceptron", "+model.width=4", "trainer.max_epochs=2"],
    }.items():
        with tempfile.TemporaryDirectory() as run:
            command = [*TRAIN, f"model={name}", *settings, *WITH_DEFAULTS, f"hydra.run.dir={run}"]
            subprocess.run(command, cwd=folder, check=True)
            shutil.copytree(Path(run, "best"), folder / name / "best")
            shutil.copy(Path(run, "forecast.csv"), folder / name)
    move_models(folder, str(folder), STORE_HOME)


def move_models(folder, old, new):
    """A saved Chronos-2 names a local folder of weights by its absolute path."""
    for file in folder.rglob("model.json"):
        file.write_text(file.read_text().replace(old, new))


def store_update(home):
    """A model from `tftexp update`, which has learnt a new shop, and the totals that it gave."""
    (folder := home / "update").mkdir()
    rows = table()
    earlier = rows[(rows["day"] < "2023-04-01") & (rows["shop"] != "harbour")]
    settings = [*SMALL_TFT, FEW_TREES, "trainer.max_epochs=2", "ddp.nproc=1", "mlflow.enabled=false"]
    with tempfile.TemporaryDirectory() as run:
        tftexp.fit(earlier, target="sales", horizon=7, known=["discount"], n_trials=1, dir=run, overrides=settings)
        subprocess.run(
            [TRAIN[0], "update", f"{run}/best", "../sales.csv", "-o", "model", "mlflow.enabled=false"],
            cwd=folder,
            check=True,
        )
    totals = tftexp.Forecaster.load(folder / "model").predict(rows, by=[], over=7)
    totals.to_csv(folder / "totals.csv", index=False)


def kill_at(command, home, checkpoint):
    with subprocess.Popen(command, cwd=home) as driver:
        while driver.poll() is None and not (home / checkpoint).exists():
            time.sleep(0.005)
        assert driver.poll() is None, "the command ended before it could be killed"
        driver.kill()


def store_sweep(home):
    """A sweep that finished two trials and all its outputs, and was then killed in a third."""
    (home / "arguments.json").write_text(json.dumps(ARGUMENTS))
    command = [*TRAIN, *ARGUMENTS, "mlflow.enabled=false"]
    subprocess.run([*command, "hydra.sweeper.n_trials=2"], cwd=home, check=True)
    kill_at([*command, "hydra.sweeper.n_trials=3"], home, "sweep/2/checkpoints/last.ckpt")


def store_interrupted(home, arguments, checkpoint):
    """`out` is killed at the checkpoint. `expected` has the results of the same command when left to finish."""
    (home / "expected").mkdir(parents=True)
    (home / "arguments.json").write_text(json.dumps(arguments))
    subprocess.run([*TRAIN, *arguments], cwd=home, check=True)
    for name in ("trials.csv", "backtest.csv", "forecast.csv"):
        shutil.copy(home / "out" / name, home / "expected")
    shutil.rmtree(home / "out")
    kill_at([*TRAIN, *arguments], home, checkpoint)


def store_default_sweep(home):
    arguments = ["-m", *WITH_DEFAULTS, "hydra.sweeper.n_trials=3", "hydra.sweep.dir=out"]
    store_interrupted(home / "default_sweep", arguments, "out/1/checkpoints/last.ckpt")


def store_default_run(home):
    store_interrupted(home / "default_run", [*WITH_DEFAULTS, "hydra.run.dir=out"], "out/checkpoints/last.ckpt")


def store_mlflow(home):
    """A finished sweep, and an MLflow store with its runs and its model, registered as `sales`."""
    (folder := home / "mlflow").mkdir()
    arguments = [*ARGUMENTS, "data.path=../sales.csv", "hydra.sweeper.n_trials=2", "finish.register=sales"]
    (folder / "arguments.json").write_text(json.dumps(arguments))
    subprocess.run([*TRAIN, *arguments], cwd=folder, check=True)
    for name in ("trials.csv", "forecast.csv"):
        shutil.copy(folder / "sweep" / name, folder)
    move_store(folder, str(folder), STORE_HOME)


def move_store(folder, old, new):
    """Replace a path wherever the MLflow store in `folder` holds it."""
    with sqlite3.connect(folder / "mlflow.db") as store:
        for (name,) in store.execute("select name from sqlite_master where type = 'table'").fetchall():
            for _, column, *_ in store.execute(f'pragma table_info("{name}")').fetchall():
                update = f'update "{name}" set "{column}" = replace("{column}", ?, ?) where instr("{column}", ?)'
                store.execute(update, (old, new, old))
    store.execute("vacuum")
    store.close()
    for file in folder.rglob("MLmodel"):
        file.write_text(file.read_text().replace(old, new))


def drop_in_loaders(sales):
    from pytorch_forecasting import TimeSeriesDataSet

    frame = pd.read_csv(sales).assign(step=lambda rows: rows.groupby("shop").cumcount()).query("40 < step < 120")
    roles = {"time_varying_known_reals": ["discount"], "time_varying_unknown_reals": ["sales"]}
    training = TimeSeriesDataSet(
        frame.query("step < 116"), "step", "sales", ["shop"], max_encoder_length=8, max_prediction_length=4, **roles
    )
    validation = TimeSeriesDataSet.from_dataset(training, frame, predict=True)
    return training.to_dataloader(train=True, batch_size=16), validation.to_dataloader(train=False, batch_size=16)


def store_drop_in(home):
    """The checkpoint of the drop-in tuner's best trial, and its forecast of the validation windows."""
    import torch
    from pytorch_forecasting import TemporalFusionTransformer

    training, validation = drop_in_loaders(home / "sales.csv")
    (folder := home / "drop_in").mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        study = tftexp.optimize_hyperparameters(
            training,
            validation,
            f"{scratch}/models",
            log_dir=f"{scratch}/logs",
            n_trials=1,
            max_epochs=2,
            hidden_size_range=(4, 4),
            hidden_continuous_size_range=(2, 2),
            attention_head_size_range=(1, 1),
            use_learning_rate_finder=False,
            trainer_kwargs={"accelerator": "cpu", "devices": 2, "limit_train_batches": 4},
        )
        shutil.copy(study.best_trial.user_attrs["checkpoint"], folder / "best.ckpt")
    with torch.no_grad():
        model = TemporalFusionTransformer.load_from_checkpoint(folder / "best.ckpt").eval()
        np.save(folder / "forecast.npy", model(next(iter(validation))[0]).prediction.numpy())


def store_wrapped(home):
    """A `trial.wrap` model as a task saves it with `torch.save`, and its output for an identity matrix."""
    (folder := home / "wrapped").mkdir()

    def task(cfg, trial):
        import torch

        model = trial.wrap(torch.nn.Linear(3, 2))
        torch.save(model, folder / "model.pt")
        np.save(folder / "output.npy", model(torch.eye(3)).detach().numpy())

    with tempfile.TemporaryDirectory() as scratch:
        tftexp.run(task, nproc=1, dir=scratch, ddp={"accelerator": "cpu"}, mlflow={"enabled": False})


PARTS = {
    "sweep": store_sweep,
    "models": store_models,
    "default_sweep": store_default_sweep,
    "default_run": store_default_run,
    "families": store_families,
    "mlflow": store_mlflow,
    "drop_in": store_drop_in,
    "wrapped": store_wrapped,
    "update": store_update,
}


def is_kept(path):
    """Nothing reads logs and Hydra's files, and they name the folders of whoever ran this."""
    if path.name == "report.html" and "mlartifacts" not in path.parts:
        return False  # Once `content` has cut it, it would count as a file that the user has edited.
    left_out = {"logs", ".hydra", "multirun.yaml", "__pycache__"}
    return not (left_out & set(path.parts) or path.suffix in (".log", ".lock", ".partial"))


def content(file):
    """A report goes without the chart library that it carries, and without the command, which names local folders."""
    data = file.read_bytes()
    return re.sub(rb"(?s)<(script|pre)\b.*?</\1>", b"", data) if file.name == "report.html" else data


def main():
    target = Path(__file__).absolute().with_name(f"{sys.argv[1] if sys.argv[1:] else tftexp.__version__}.zip")
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(target, "a", zipfile.ZIP_DEFLATED) as archive:
        home, stored = Path(scratch), {Path(name).parts[0] for name in archive.namelist()}
        table().to_csv(home / "sales.csv", index=False)
        with contextlib.chdir(tempfile.mkdtemp(dir=home, prefix=".")):
            for name in PARTS.keys() - stored:
                PARTS[name](home)
        for path in (file.relative_to(home) for file in sorted(home.rglob("*")) if file.is_file()):
            if path.parts[0] not in stored and not path.parts[0].startswith(".") and is_kept(path):
                archive.writestr(str(path), content(home / path))


if __name__ == "__main__":
    main()
