"""A trainer that you cannot change: it sets up its own process group and DDP, and its metric is already global.

python examples/third_party_trainer.py
"""

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import tftexp


def library_train(learning_rate, device, on_epoch):
    """Stands for the library. As many do, it computes the mean average precision on rank 0 alone."""
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        images, labels = load_digits(return_X_y=True)
        images, labels = torch.tensor(images / 16).float().to(device), torch.tensor(labels).to(device)
        train = TensorDataset(images[:1400], labels[:1400])
        sampler = DistributedSampler(train)
        model = nn.parallel.DistributedDataParallel(nn.Linear(64, 10).to(device))
        optimizer = torch.optim.SGD(model.parameters(), learning_rate)
        for epoch in range(4):
            sampler.set_epoch(epoch)
            for x, y in DataLoader(train, 64, sampler=sampler):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
            score = None
            if dist.get_rank() == 0:
                chances = model.module(images[1400:]).softmax(1).detach().cpu()
                score = average_precision_score(nn.functional.one_hot(labels[1400:]).cpu(), chances)
            on_epoch(epoch, score)
    finally:
        dist.destroy_process_group()


def task(cfg, trial):
    # A rank without the value passes None. A task that returns nothing gets its best report.
    library_train(cfg.learning_rate, trial.device, on_epoch=lambda epoch, score: trial.report(score, step=epoch))


if __name__ == "__main__":
    space = {"learning_rate": "tag(log, interval(0.001, 1))"}
    study = tftexp.tune(task, space, n_trials=8, direction="maximize", nproc=2, dir="runs/third_party_trainer")
    print(f"Best mean average precision: {study.best_value:.3f}")
