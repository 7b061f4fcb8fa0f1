"""Milliseconds a step of a network of 50 million weights on 2 ranks, against torch's DistributedDataParallel.

    python benchmarks/large_model.py [--rounds 2] [--steps 4]

The contestants take turns within one launch. A step is forward, backward, reduction and SGD.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile
import time
from typing import Any

import lightning.pytorch as pl
import torch
from saving import record
from torch.utils.data import DataLoader

import tftexp

WIDTH, LAYERS, BATCH_SIZE, WARM_UP = 2048, 12, 128, 2


class Network(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.starts: list[float] = []

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.starts.append(time.perf_counter())
        for layer in self.layers:
            x = x + layer(x).tanh()
        return x.square().mean()

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return self(batch)

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), 1e-3)


def step_times(name: str, trial: tftexp.Trial, steps: int) -> list[float]:
    network, ours = Network(), name.startswith("trial.")
    size = BATCH_SIZE if ours else BATCH_SIZE // trial.world_size
    loader = DataLoader(torch.randn(size * (WARM_UP + steps + 1), WIDTH), size)
    quiet: dict[str, Any] = {"max_epochs": 1, "logger": False, "enable_checkpointing": False}
    if name == "trial.trainer":
        trial.trainer(monitor=None, **quiet).fit(network, loader)
    elif name == "Lightning's DDP":
        placement: dict[str, Any] = {"accelerator": "cpu", "devices": trial.world_size, "strategy": "ddp"}
        pl.Trainer(**placement, **quiet, use_distributed_sampler=False, enable_progress_bar=False).fit(network, loader)
    else:
        model = trial.wrap(network) if ours else torch.nn.parallel.DistributedDataParallel(network)
        optimizer = network.configure_optimizers()
        for batch in trial.shard(loader) if ours else loader:
            optimizer.zero_grad()
            model(batch).backward()
            optimizer.step()
    return [1000 * (after - before) for before, after in itertools.pairwise(network.starts[WARM_UP:])]


PEERS = {"trial.wrap": "DistributedDataParallel", "trial.trainer": "Lightning's DDP"}


def task(cfg: Any, trial: tftexp.Trial) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for pair in PEERS.items() for name in pair}
    for _, name in itertools.product(range(cfg.rounds), times):
        times[name] += step_times(name, trial, cfg.steps)
    return {name: statistics.median(found) for name, found in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4)
    with tempfile.TemporaryDirectory() as scratch:
        quiet: dict[str, Any] = {"ddp": {"accelerator": "cpu"}, "mlflow": {"enabled": False}, "verbose": False}
        found = tftexp.run(task, config=vars(parser.parse_args()), nproc=2, dir=scratch, **quiet)
    for ours, peer in PEERS.items():
        record("large_model", name=ours, step_ms=found[ours], peer=peer, peer_step_ms=found[peer])
        print(f"{ours}: {found[ours]:.0f} ms; {peer}: {found[peer]:.0f} ms; ratio {found[ours] / found[peer]:.2f}")
