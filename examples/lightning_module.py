"""Your own LightningModule on all devices in every trial, with its kind, batch size and epochs in the search.

python examples/lightning_module.py
"""

import lightning.pytorch as pl
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tftexp


class Classifier(pl.LightningModule):
    """Nothing in it knows of ranks, pruning or tftexp."""

    def __init__(self, kind):
        super().__init__()
        self.save_hyperparameters()
        if kind == "cnn":
            self.net = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 10))
        else:
            self.net = nn.Sequential(nn.Flatten(), nn.Linear(64, 48), nn.ReLU(), nn.Dropout(0.1), nn.Linear(48, 10))

    def training_step(self, batch):
        images, labels = batch
        self.log("train_loss", loss := nn.functional.cross_entropy(self.net(images), labels), on_epoch=True)
        return loss

    def validation_step(self, batch):
        images, labels = batch
        self.log("accuracy", (self.net(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def task(cfg, trial):
    digits = load_digits()
    images, labels = torch.tensor(digits.images / 16).float().unsqueeze(1), torch.tensor(digits.target)
    train = DataLoader(TensorDataset(images[:1409], labels[:1409]), cfg.batch_size, shuffle=True)  # Ends on 1 image.
    validation = DataLoader(TensorDataset(images[1409:], labels[1409:]), 128)
    trainer = trial.trainer(monitor="accuracy", patience=3, max_epochs=cfg.epochs)
    trainer.fit(Classifier(cfg.kind), train, validation)
    return trainer.best_value


if __name__ == "__main__":
    space = {"kind": ["mlp", "cnn"], "batch_size": [32, 64, 128], "epochs": "int(interval(2, 5))"}
    study = tftexp.tune(task, space, n_trials=4, direction="maximize", nproc=2, dir="runs/lightning_module")
    print("What each rank did in the best trial:", study.best_trial.user_attrs["ranks"])
    best = Classifier.load_from_checkpoint(study.best_trial.user_attrs["checkpoint"])
    print(f"The best model is a {best.hparams.kind}, with accuracy {study.best_value:.3f}")
