"""`trial.shard`: a loader for a plain training or evaluation loop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import DataLoader

from tftexp.runner.rank.batches import Batches
from tftexp.runner.rank.context import RankContext


class ShardedLoader:
    """Yields this rank's micro-batch of each of `source`'s batches."""

    def __init__(self, trial: RankContext, source: DataLoader, train: bool) -> None:
        self._batches = Batches(trial, source, shards=trial.world_size, train=train)
        self.source = source
        self.dataset = source.dataset
        self._trial, self._epoch = trial, 0
        state = trial._helper_state
        state.sharded_loaders += train
        if train and state.sharded_loaders == 1:
            register_optimizer_step_pre_hook(state.noise.before_step)
            register_optimizer_step_post_hook(state.noise.after_step)
        state.replicas.divides_data |= train
        self._stream = trial.seed, "loop", state.sharded_loaders

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order, as after a resume. Left alone, passes count up from 0."""
        self._epoch = epoch

    def __len__(self) -> int:
        if self._batches.train:
            return len(self.source)
        # Exact when ranks take whole batches in turn. When batches are cut, a rank may get fewer.
        dealt = range(self._trial.rank, len(self.source), self._trial.world_size)
        return len(dealt) if self._whole else len(self.source)

    @property
    def _whole(self) -> bool:
        return not self._batches.train and len(self.source) >= self._trial.world_size

    def __iter__(self) -> Iterator[Any]:
        trial, train, epoch = self._trial, self._batches.train, self._epoch
        self._epoch += train
        # All ranks start from one seed, and would otherwise add the same noise to their different samples.
        own_noise = train and trial.world_size > 1
        try:
            for global_batch in self._batches.global_batches(epoch, whole=self._whole):
                for micro_batch in global_batch.micro_batches:
                    # A dummy batch only exists to take a rank through backward() and the optimiser's step.
                    if micro_batch.size or torch.is_grad_enabled():
                        if train:
                            trial._helper_state.micro_batch_size = micro_batch.size
                        if own_noise:
                            trial._helper_state.noise.own(*self._stream, epoch, global_batch.number, trial.rank)
                        yield micro_batch.batch
        finally:
            if own_noise:
                trial._helper_state.noise.share()
        if train:
            trial._helper_state.micro_batch_size = 1
