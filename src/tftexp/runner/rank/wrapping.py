"""`trial.wrap`: a model whose `backward()` ends with the gradients of the global batch."""

from __future__ import annotations

import operator
from typing import Any

from torch import nn

from tftexp.errors import InputError
from tftexp.runner.rank.context import RankContext
from tftexp.runner.rank.reduction import ReducerOnBackward
from tftexp.runner.rank.seeding import reseed_gpu, reseeded_device, seeded


class DataParallelModule(nn.Module):
    """`module`, with gradients that are those of the global batch when `backward()` returns."""

    def __init__(self, trial: RankContext, module: nn.Module) -> None:
        if trial.shards is not None:
            raise InputError(
                "ddp.shards runs a step several times on a rank, which a plain loop does not. "
                "Train with trial.trainer(), or leave ddp.shards unset."
            )
        super().__init__()
        self.module = module.to(trial.device)
        self._trial, self._calls = trial, 0
        self._reducer = ReducerOnBackward(trial, module, lambda: trial._helper_state.micro_batch_size)
        self._reseeded = reseeded_device(module, trial.device)
        if self._reseeded != trial.device and trial.world_size > 1:
            reseed_gpu(trial.seed, "forward", trial.rank, device=trial.device)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not self.training or self._trial.world_size == 1:
            return self.module(*args, **kwargs)
        # All ranks start from one seed, and would otherwise drop the same units.
        self._calls += 1
        with seeded(self._trial.seed, "forward", self._calls, self._trial.rank, device=self._reseeded):
            return self.module(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy or pickle is the plain model, which needs no process group."""
        return operator.getitem, ([self.module], 0)
