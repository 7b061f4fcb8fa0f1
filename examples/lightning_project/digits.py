"""The project's model and data, written for Lightning's DDP."""

import torch
from lightning import LightningDataModule, LightningModule
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy


class Digits(LightningDataModule):
    def __init__(self, batch_size):
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage):
        images, labels = load_digits(return_X_y=True)
        self.images, self.labels = torch.tensor(images / 16).float(), torch.tensor(labels)

    def loader(self, rows, shuffle):
        per_device = self.hparams.batch_size // self.trainer.world_size
        return DataLoader(TensorDataset(self.images[rows], self.labels[rows]), per_device, shuffle=shuffle)

    def train_dataloader(self):
        return self.loader(slice(1400), shuffle=True)

    def val_dataloader(self):
        return self.loader(slice(1400, None), shuffle=False)


class Classifier(LightningModule):
    def __init__(self, width, optimizer):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
        self.accuracy = MulticlassAccuracy(10)

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train/loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch):
        self.accuracy(self.net(batch[0]), batch[1])
        self.log("val/accuracy", self.accuracy)

    def configure_optimizers(self):
        return self.hparams.optimizer(self.parameters())
