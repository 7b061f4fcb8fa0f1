"""Extra loggers with the config saved beside each, and what happens when a hook on rank 0 alone calls a collective.

python examples/rank_zero_hook.py

Trial 0 works. Trial 1 has the mistake: it fails within seconds, with the file and line at which each rank stood.
"""

import lightning.pytorch as pl
import torch
from torch.utils.data import DataLoader

import tftexp


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, x):
        return (self.slope * x - 3 * x).square().mean()

    def validation_step(self, x):
        self.log("val_loss", self.training_step(x))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


class Announce(pl.Callback):
    def __init__(self, broadcasts):
        self.broadcasts = broadcasts

    def setup(self, trainer, pl_module, stage):
        if trainer.is_global_zero:
            print("Logging to", trainer.log_dir)  # A collective under stock DDP, but not in a trial.
            if self.broadcasts:
                trainer.strategy.broadcast("the other ranks never get here")


def task(cfg, trial):
    trainer = trial.trainer(max_epochs=3, loggers=cfg.loggers, callbacks=[Announce(cfg.mistake)])
    points = DataLoader(torch.linspace(-1, 1, 64), batch_size=16)
    trainer.fit(Line(), points, points)
    return trainer.best_value


if __name__ == "__main__":
    tftexp.tune(
        task,
        space=lambda trial: {"mistake": trial.number == 1},
        config={"loggers": ["csv"]},  # Also "tensorboard" and "wandb", once they are installed.
        n_trials=2,
        nproc=2,
        dir="runs/rank_zero_hook",
    )
