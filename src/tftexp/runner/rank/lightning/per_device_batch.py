"""Data modules written for stock DDP often divide their batch by the number of ranks, which the trainer does too."""

from __future__ import annotations

import copy
from types import FrameType
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule
from torch.utils.data import BatchSampler, DataLoader

from tftexp.runner.rank.context import RankContext


def is_data_hook(frame: FrameType) -> bool:
    name, owner = frame.f_code.co_name, frame.f_locals.get("self")
    in_setup = name == "setup" and isinstance(owner, LightningModule)
    return name == "train_dataloader" or in_setup or isinstance(owner, LightningDataModule)


def declared_batch_size(data: Any) -> Any:
    if not isinstance(data, LightningDataModule | LightningModule):
        return None
    return data.hparams.get("batch_size", getattr(data, "batch_size", None))


def global_loader(trial: RankContext, loader: DataLoader, declared: Any, reads_world_size: bool) -> DataLoader:
    """The training loader that was meant. It takes both signs of a divided batch to change it, and one to warn."""
    size = loader.batch_size
    if size is not None and declared == size:
        return loader
    is_a_share = isinstance(declared, int) and declared // trial.world_size == size
    if is_a_share != reads_world_size:
        sign = (
            "reads trainer.world_size" if reads_world_size else "gives batches of batch_size over the number of ranks"
        )
        trial._warn(
            f"the code that makes the training loader {sign}. tftexp divides each batch among the ranks itself, so "
            "every rank needs the same loader, with the batch_size of all ranks together. If you divide the batch or "
            "the data by the number of ranks, it is divided twice."
        )
    if not (is_a_share and reads_world_size):
        return loader
    whole = copy.copy(loader)
    # A DataLoader refuses these assignments once it is made.
    vars(whole).update(batch_size=declared, batch_sampler=BatchSampler(loader.sampler, declared, loader.drop_last))
    return whole
