"""Whole-command wall time of pytorch-forecasting's tuner and of tftexp's two, at equal work.

    python benchmarks/tuners.py DATA [--workload stallion] [--contestant stock train] [--size tiny] [--repeats 3]

DATA holds stallion.parquet and ETTh1.csv. All contestants run the same number of trials and steps with the same batch
and model size, search the learning rate, never prune, and validate on one horizon of each series after each epoch.

    stock           optimize_hyperparameters, at the quickest of a few settings, which a short run finds first
    stock-parallel  the same in one process for each core, each with one thread and its share of the trials
    train           python train.py -m, with MLflow, and without the finishing steps that the others lack
    train-plain     the same with features=none, whose inputs are nearly as few as those that stock gets
    train-parallel  train with one trial on each core at a time
    train-library   train with model=plain_tft, the library's own class on a TimeSeriesDataSet
    drop-in         tftexp.optimize_hyperparameters on the loaders that stock gets
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from saving import CORES, record
from workloads import ALLOCATOR, TRAIN, WORKLOADS, Workload

CONTESTANTS = (
    "stock",
    "train",
    "train-library",
    "drop-in",
    "stock-parallel",
    "train-plain",
    "train-parallel",
)
RATES = (0.001, 0.03)
FINISHING = ("calibrate", "refit", "backtest", "untuned", "forecast", "explain", "report", "log_model")


class Size(NamedTuple):
    trials: int
    epochs: int
    batches: int


SIZES = {"tiny": Size(2, 1, 3), "small": Size(4, 2, 25), "full": Size(8, 5, 25)}


def tune(job: dict[str, Any]) -> None:
    """A user's script, run in a process of its own. It leaves its trials' values and times in a file."""
    import optuna

    if job["tuner"] == "drop-in":
        from tftexp import optimize_hyperparameters
    else:
        from pytorch_forecasting.models.temporal_fusion_transformer.tuning import optimize_hyperparameters

    workload, size = WORKLOADS[job["workload"]], Size(*job["size"])
    study = optimize_hyperparameters(
        *workload.loaders(Path(job["data"]), job["workers"]),
        model_path=f"models{job['seed']}",
        log_dir=f"logs{job['seed']}",
        n_trials=size.trials,
        max_epochs=size.epochs,
        **{f"{name}_range": (value, value) for name, value in workload.model.items()},
        gradient_clip_val_range=(1.0, 1.0),
        learning_rate_range=RATES,
        use_learning_rate_finder=False,
        trainer_kwargs={"accelerator": "cpu", "limit_train_batches": size.batches, "num_sanity_val_steps": 0},
        study=optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=job["seed"]), pruner=optuna.pruners.NopPruner()
        ),
    )
    complete = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    found = [{"value": trial.value, "seconds": trial.duration.total_seconds()} for trial in complete]
    Path(f"trials{job['seed']}.json").write_text(json.dumps(found))


def timed(commands: list[list[str]], folder: Path, environment: dict[str, str]) -> float:
    """Seconds until all the commands, started together, have ended."""
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    with (folder / "output.log").open("w") as log:
        start = time.perf_counter()
        options: dict[str, Any] = {"cwd": folder, "env": inherited | environment, "stdout": log, "stderr": log}
        processes = [subprocess.Popen([sys.executable, *command], **options) for command in commands]
        codes = [process.wait() for process in processes]
        seconds = time.perf_counter() - start
    if any(codes):
        sys.exit(f"{commands[0]} failed:\n{(folder / 'output.log').read_text()[-3000:]}")
    return seconds


def run_script(
    tuner: str, workload: Workload, data: Path, size: Size, threads: int = 0, workers: int = 0, processes: int = 1
) -> tuple[float, list[dict[str, float]]]:
    """The wall time and the complete trials."""
    job = {"tuner": tuner, "workload": workload.name, "data": str(data), "workers": workers}
    shares = [size._replace(trials=len(range(seed, size.trials, processes))) for seed in range(processes)]
    commands = [
        [str(Path(__file__).absolute()), "--job", json.dumps(job | {"seed": seed, "size": share})]
        for seed, share in enumerate(shares)
        if share.trials
    ]
    # The peer gets the allocator settings that tftexp gives its own ranks.
    environment = {**ALLOCATOR, "OMP_NUM_THREADS": str(threads)} if tuner == "stock" else {}
    with tempfile.TemporaryDirectory() as scratch:
        seconds = timed(commands, Path(scratch), environment)
        return seconds, [trial for file in Path(scratch).glob("trials*.json") for trial in json.loads(file.read_text())]


def best_setting(workload: Workload, data: Path, size: Size) -> dict[str, int]:
    """The peer's quickest threads and loader workers, by the second of two short trials."""
    candidates = dict.fromkeys([(CORES, 0), (CORES, 1), (max(1, CORES - 1), 1)])
    seconds = {}
    for threads, workers in candidates:
        _, trials = run_script("stock", workload, data, Size(2, 1, size.batches), threads, workers)
        seconds[threads, workers] = trials[-1]["seconds"]
        print(f"{workload.name}: stock with {threads=}, {workers=}: {trials[-1]['seconds']:.1f} s", flush=True)
    return dict(zip(("threads", "workers"), min(seconds, key=seconds.__getitem__), strict=True))


def run_train(workload: Workload, data: Path, size: Size, overrides: Sequence[str] = ()) -> tuple[float, int]:
    """The wall time and the number of complete trials."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = workload.overrides(data, folder, of_library="model=plain_tft" in overrides)
        command = [
            *(str(TRAIN), "-m", "hydra.sweep.dir=sweep", "ddp.accelerator=cpu", *settings),
            *(f"model.learning_rate=tag(log, interval{RATES})", *overrides),
            *(f"hydra.sweeper.n_trials={size.trials}", "hydra/sweeper/pruner=none", "trainer.patience=null"),
            *(f"trainer.max_epochs={size.epochs}", f"trainer.limit_train_batches={size.batches}"),
            *("finish.challengers=[]", "finish.ensemble=1", *(f"finish.{step}=false" for step in FINISHING)),
        ]
        seconds = timed([command], folder, {})
        return seconds, json.loads((folder / "sweep" / "summary.json").read_text())["trials"]["complete"]


def compare(workload: Workload, data: Path, contestants: list[str], size: Size, repeats: int) -> None:
    settings: dict[str, dict[str, Any]] = {
        "stock-parallel": {"threads": 1, "processes": CORES},
        "train-plain": {"overrides": ["features=none", "model.inputs=plain"]},
        "train-library": {"overrides": ["model=plain_tft"]},
        "train-parallel": {"overrides": [f"hydra.sweeper.n_jobs={CORES}"]},
    }
    if "stock" in contestants:
        settings["stock"] = best_setting(workload, data, size)
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for name in contestants * repeats:  # In turn, so that a slow spell of the machine falls on all alike.
        setting = settings.get(name, {})
        if name.startswith("train"):
            seconds, complete = run_train(workload, data, size, **setting)
        else:
            seconds, trials = run_script(name.removesuffix("-parallel"), workload, data, size, **setting)
            complete = len(trials)
        if complete != size.trials:
            sys.exit(f"{name} completed {complete} of {size.trials} trials, so its time does not count.")
        times[name].append(seconds)
        record("tuners", workload=workload.name, contestant=name, seconds=seconds, **size._asdict(), **setting)
        print(f"{workload.name}: {name} took {seconds:.1f} s", flush=True)
    for name, found in times.items():
        median = statistics.median(found)
        ratio = f", {statistics.median(times['stock']) / median:.2f}x stock's speed" if "stock" in times else ""
        print(f"{workload.name:9} {name:15} {median:7.1f} s ({min(found):.1f} to {max(found):.1f}){ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contestant", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--size", choices=SIZES, default="full", help=str(SIZES))
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    for name in options.workload:
        compare(WORKLOADS[name], options.data.absolute(), options.contestant, SIZES[options.size], options.repeats)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        tune(json.loads(sys.argv[2]))
    else:
        main()
