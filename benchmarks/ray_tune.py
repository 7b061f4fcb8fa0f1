"""The runner beside Ray Tune with Ray Train: the same trials of a small network, each on 2 CPU ranks.

    python benchmarks/ray_tune.py [--trials 4]

Each contestant is a process of its own, in a network namespace that has only loopback, and Ray's usage statistics are
off. That needs `unshare` and `ip`. Neither contestant prunes or writes to MLflow.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from saving import record

RANKS, EPOCHS, STEPS, BATCH_SIZE = 2, 3, 50, 64


def train(rate: float, rank: int, wrap: Callable[[Any], Any], report: Callable[[float, int], Any], home: str) -> None:
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Linear(32, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1)
    model, data = wrap(torch.nn.Sequential(*layers)), torch.randn(STEPS, RANKS, BATCH_SIZE // RANKS, 32)
    optimizer, ends = torch.optim.Adam(model.parameters(), rate), []
    for epoch in range(EPOCHS):
        for inputs in data[:, rank]:
            optimizer.zero_grad()
            (loss := (model(inputs) - inputs.sum(1, keepdim=True).sin()).square().mean()).backward()
            optimizer.step()
            ends.append(time.time())
        report(loss.item(), epoch)
    if rank == 0:
        with Path(home, "trials.jsonl").open("a") as file:
            print(json.dumps({"rate": rate, "first_step": ends[0], "end": time.time(), "loss": loss.item()}), file=file)


def with_tftexp(rates: list[float], home: str) -> None:
    import optuna

    import tftexp

    def task(cfg: Any, trial: tftexp.Trial) -> None:
        train(cfg.rate, trial.rank, trial.wrap, trial.report, home)

    search: dict[str, Any] = {"sampler": optuna.samplers.BruteForceSampler(), "pruner": optuna.pruners.NopPruner()}
    quiet: dict[str, Any] = {"ddp": {"accelerator": "cpu"}, "mlflow": {"enabled": False}}
    tftexp.tune(task, {"rate": rates}, n_trials=len(rates), nproc=RANKS, dir=Path(home, "sweep"), **search, **quiet)


def with_ray(rates: list[float], home: str) -> None:
    import ray
    import ray.train.torch
    import ray.tune
    from ray.tune.integration.ray_train import TuneReportCallback

    def on_worker(config: dict[str, float]) -> None:
        def report(loss: float, epoch: int) -> None:
            ray.train.report({"loss": loss})

        train(config["rate"], ray.train.get_context().get_world_rank(), ray.train.torch.prepare_model, report, home)

    def trial(config: dict[str, float]) -> None:
        name = ray.tune.get_context().get_trial_id()
        run = ray.train.RunConfig(name=name, storage_path=home, callbacks=[TuneReportCallback()])
        scaling = ray.train.ScalingConfig(num_workers=RANKS)
        ray.train.torch.TorchTrainer(on_worker, train_loop_config=config, scaling_config=scaling, run_config=run).fit()

    ray.init(num_cpus=RANKS + 1, include_dashboard=False, _node_ip_address="127.0.0.1")  # One is the trial's driver.
    ray.tune.Tuner(
        trial,
        param_space={"rate": ray.tune.grid_search(rates)},
        tune_config=ray.tune.TuneConfig(max_concurrent_trials=1),
        run_config=ray.tune.RunConfig(storage_path=home),
    ).fit()


CONTESTANTS = {"tftexp": with_tftexp, "Ray": with_ray}


def measure(name: str, trials: int) -> dict[str, Any]:
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as home:
        start = time.time()
        command = [*isolated, sys.executable, __file__, f"--trials={trials}", "--inside", name, home]
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        seconds = time.time() - start
        ended = list(map(json.loads, Path(home, "trials.jsonl").read_text().splitlines()))
    if len(ended) != trials:
        sys.exit(f"{name} completed {len(ended)} of {trials} trials.")
    return {
        "seconds": seconds,
        "first_step_s": ended[0]["first_step"] - start,
        "gap_s": statistics.median(after["first_step"] - before["end"] for before, after in itertools.pairwise(ended)),
        "training_s": statistics.median(one["end"] - one["first_step"] for one in ended),
        "best_loss": min(one["loss"] for one in ended),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        CONTESTANTS[options.inside[0]]([1e-3 * 1.5**number for number in range(options.trials)], options.inside[1])
    for name in () if options.inside else CONTESTANTS:
        record("ray_tune", contestant=name, trials=options.trials, **(found := measure(name, options.trials)))
        print(name, {key: round(value, 4) for key, value in found.items()}, flush=True)
