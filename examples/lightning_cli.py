"""Tune a LightningCLI program, with a SaveConfigCallback of its own that writes into the logger's folder.

python examples/lightning_cli.py          (needs: pip install "jsonargparse[signatures]")
"""

from pathlib import Path

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.cli import LightningCLI, SaveConfigCallback
from torch.utils.data import DataLoader

import tftexp


class Line(LightningModule):
    def __init__(self, learning_rate: float = 0.1):
        super().__init__()
        self.learning_rate, self.slope = learning_rate, torch.nn.Parameter(torch.zeros(()))

    def training_step(self, x):
        return (self.slope * x - 3 * x).square().mean()

    def validation_step(self, x):
        self.log("val_loss", self.training_step(x))

    def train_dataloader(self):
        return DataLoader(torch.linspace(-1, 1, 64), batch_size=16)

    val_dataloader = train_dataloader

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.learning_rate)


class SaveBesideLogs(SaveConfigCallback):
    def save_config(self, trainer, pl_module, stage):
        Path(trainer.log_dir, "settings.yaml").write_text(self.parser.dump(self.config))


def task(cfg, trial):
    arguments = ["fit", "--trainer.max_epochs=3", *(f"--{key}={value}" for key, value in trial.params.items())]
    LightningCLI(Line, trainer_class=tftexp.Trainer, save_config_callback=SaveBesideLogs, args=arguments)


if __name__ == "__main__":
    space = {"model.learning_rate": "tag(log, interval(0.001, 1))"}
    study = tftexp.tune(task, space, n_trials=4, nproc=2, dir="runs/lightning_cli")
    print(f"Best validation loss: {study.best_value:.4f}")
