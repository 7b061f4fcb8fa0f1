"""`trial.shard`: a loader for a plain training or evaluation loop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.data import DataLoader

from tftexp.rank.batches import Batches

if TYPE_CHECKING:
    from tftexp.rank.trial import Trial

part_sizes: WeakKeyDictionary[Trial, int] = WeakKeyDictionary()
"""The samples in the training part handed out last, by which `trial.wrap` weights this rank's gradient."""


class ShardedLoader:
    """Yields this rank's part of each of `source`'s batches."""

    def __init__(self, trial: Trial, source: DataLoader, train: bool) -> None:
        self._batches = Batches(trial, source, shards=trial.world_size, train=train)
        self.source = source
        self.dataset = source.dataset
        self._trial, self._epoch = trial, 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order, as after a resume. Left alone, passes count up from 0."""
        self._epoch = epoch

    def __len__(self) -> int:
        if self._batches.train:
            return len(self.source)
        # Exact when batches are dealt; when they are cut, a rank may get fewer.
        dealt = range(self._trial.rank, len(self.source), self._trial.world_size)
        return len(dealt) if self._whole else len(self.source)

    @property
    def _whole(self) -> bool:
        return not self._batches.train and len(self.source) >= self._trial.world_size

    def __iter__(self) -> Iterator[Any]:
        train, epoch = self._batches.train, self._epoch
        self._epoch += train
        for step in self._batches.steps(epoch, whole=self._whole):
            for part in step.parts:
                # A stand-in only exists to take a rank through backward() and the optimiser's step.
                if part.size or torch.is_grad_enabled():
                    if train:
                        part_sizes[self._trial] = part.size
                    yield part.batch
        if train:
            part_sizes.pop(self._trial, None)
