"""What the manual's snippets take for granted. test_manual.py puts them after this, in one script."""

# ruff: noqa: F401
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pandas as pd
import torch
from lightning.pytorch.callbacks import EarlyStopping
from optuna.pruners import MedianPruner
from pytorch_forecasting import TemporalFusionTransformer, TimeSeriesDataSet

import tftexp

frame = pd.read_csv("sales.csv")
_rows = pd.DataFrame({"shop": "a", "step": range(12), "units": np.sin(np.arange(12.0))})
training = TimeSeriesDataSet(
    _rows, "step", "units", ["shop"], max_encoder_length=4, time_varying_unknown_reals=["units"]
)
train_dataloader, val_dataloader = training.to_dataloader(batch_size=8), training.to_dataloader(False, batch_size=8)
_tft, _export = TemporalFusionTransformer.from_dataset(training), Path("runs/beer/export")
_trainer = pl.Trainer(accelerator="cpu", logger=False)
_trainer.strategy.connect(_tft)
_trainer.save_checkpoint(_export / "model.ckpt")
_rows.to_parquet(_export / "input.parquet")
train_loader = val_loader = torch.utils.data.DataLoader(torch.randn(8, 2), batch_size=4)
space, correct, seen = {"lr": "interval(0, 1)"}, 1, 2


class MyModule(pl.LightningModule):
    def __init__(self, lr=0.1):
        super().__init__()
        self.layer, self.lr = torch.nn.Linear(2, 1), lr

    def training_step(self, batch):
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


MyModel = MyModule
trial = tftexp.current_trial()
_tune = tftexp.tune
# tests/pipeline/test_planning.py runs `fit` itself. Here the sweep of the README's commands stands in for it.
tftexp.fit = lambda frame, **_: tftexp.FitResult(Path("sweep").absolute(), Path("sales.csv"), None)
tftexp.tune = lambda *args, **options: _tune(*args, **options | {"n_trials": 1, "mlflow": {"enabled": False}})
