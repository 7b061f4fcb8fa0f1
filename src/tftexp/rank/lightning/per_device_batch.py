"""Data modules written for stock DDP often divide their batch by the number of ranks, which the trainer does too."""

from __future__ import annotations

import copy
from types import FrameType
from typing import Any

from lightning.pytorch import LightningDataModule
from torch.utils.data import BatchSampler, DataLoader

from tftexp.rank.context import RankContext


def is_data_hook(frame: FrameType) -> bool:
    return frame.f_code.co_name == "train_dataloader" or isinstance(frame.f_locals.get("self"), LightningDataModule)


def global_loader(trial: RankContext, loader: DataLoader, owner: Any) -> DataLoader:
    """The training loader that was meant, from an `owner` whose data hooks have read `trainer.world_size`."""
    declared = owner.hparams.get("batch_size", getattr(owner, "batch_size", None))
    size = loader.batch_size
    if size is not None and declared == size:
        return loader
    if size is None or not isinstance(declared, int) or declared // trial.world_size != size:
        trial._warn(
            f"{type(owner).__name__} reads trainer.world_size. tftexp divides each batch among the ranks itself, so "
            "every rank needs the same loader, with the batch_size of all ranks together. If you divide the batch or "
            "the data by the number of ranks, it is divided twice."
        )
        return loader
    whole = copy.copy(loader)
    # A DataLoader refuses these assignments once it is made.
    vars(whole).update(batch_size=declared, batch_sampler=BatchSampler(loader.sampler, declared, loader.drop_last))
    return whole
