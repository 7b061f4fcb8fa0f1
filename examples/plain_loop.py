"""Pruning in a plain PyTorch loop on several devices: an MLP on scikit-learn's images of digits.

python examples/plain_loop.py
python train.py -m task=examples/plain_loop.py:task hydra.sweeper.direction=maximize \
    +epochs=10 '+layers=range(1,6)' '+width=range(32,65)'
"""

import optuna
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tftexp


def loaders(seed):
    images, labels = load_digits(return_X_y=True)
    # In float64, the rounding that differs between rank counts is too small to change a predicted digit.
    images, labels = torch.tensor(images / 16), torch.tensor(labels)
    generator = torch.Generator().manual_seed(seed)
    train = DataLoader(TensorDataset(images[:1400], labels[:1400]), 128, shuffle=True, generator=generator)
    return train, DataLoader(TensorDataset(images[1400:], labels[1400:]), 128)


def mlp(layers, width):
    hidden = [module for i in range(layers) for module in (nn.Linear(width if i else 64, width), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(width, 10)).double()


def task(cfg, trial):
    train, validation = loaders(trial.seed)
    train, validation = trial.shard(train), trial.shard(validation, train=False)
    model = trial.wrap(mlp(cfg.layers, cfg.width))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(cfg.epochs):
        model.train()
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(trial.device)), labels.to(trial.device)).backward()
            optimizer.step()
        model.eval()
        correct = seen = 0
        with torch.no_grad():
            for images, labels in validation:
                correct += (model(images.to(trial.device)).argmax(1).cpu() == labels).sum().item()
                seen += len(labels)
        # The accuracy over all ranks. If the trial is pruned, this raises on every rank.
        accuracy = trial.report(correct / max(seen, 1), step=epoch, weight=seen)
    return accuracy


def search(nproc, **options):
    return tftexp.tune(
        task,
        space={"layers": "int(interval(1, 5))", "width": "int(interval(32, 64))"},
        config={"epochs": 10},
        n_trials=20,
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=42),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=1),
        nproc=nproc,
        **options,
    )


if __name__ == "__main__":
    study = search(nproc=2)
    print("Pruned:", [trial.number for trial in study.trials if trial.state.name == "PRUNED"])
