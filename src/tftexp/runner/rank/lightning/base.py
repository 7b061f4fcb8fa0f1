"""The part of the trial's trainer that its loops and its checkpoint callback use."""

import sys
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, Timer
from typing_extensions import override

from tftexp.runner.rank.context import RankContext
from tftexp.runner.rank.lightning.per_device_batch import is_data_hook
from tftexp.runner.rank.lightning.results import LoggedValues
from tftexp.runner.rank.lightning.strategy import TrialStrategy


class RankTrainer(Trainer):
    strategy: TrialStrategy
    callbacks: list[Callback]
    accumulate_grad_batches: int
    log_every_n_steps: int
    reload_dataloaders_every_n_epochs: int

    def __init__(self, trial: RankContext, stop_within_epoch: bool, **options: Any) -> None:
        self.trial, self.stop_within_epoch = trial, stop_within_epoch
        self.stop_pending = False
        """This rank has asked to stop, and the others have not been told yet."""
        self.validated_batch: int | None = None
        """The training batch, counted over all epochs, after which the latest validation ran."""
        strategy = TrialStrategy(trial)
        # Left to itself, Lightning would choose Apple's GPU where there is one, and then refuse the strategy.
        placement: dict[str, Any] = {
            "accelerator": trial.device.type,
            "strategy": strategy,
            "num_nodes": strategy.nodes,
        }
        super().__init__(use_distributed_sampler=False, **placement, **options)

    @property
    @override
    def world_size(self) -> int:
        strategy = self.strategy
        if strategy.world_size > 1 and not hasattr(strategy, "train_loader"):
            strategy.data_reads_world_size |= is_data_hook(sys._getframe(1))
        return strategy.world_size

    @property
    def logged_values(self) -> LoggedValues:
        """Those of the loop that is running."""
        assert isinstance(self._results, LoggedValues)
        return self._results

    @property
    def has_time_limit(self) -> bool:
        return any(isinstance(callback, Timer) for callback in self.callbacks)

    @property
    def weight_averaging(self) -> StochasticWeightAveraging | None:
        return next((one for one in self.callbacks if isinstance(one, StochasticWeightAveraging)), None)

    def agree_to_stop(self) -> None:
        """Collective: if a callback on one rank has asked to stop, all ranks stop."""
        self.should_stop, self.stop_pending = self.should_stop or self.stop_pending, False
        if self.world_size > 1:
            flag = torch.tensor([int(self.should_stop)], device="cpu" if "gloo" in dist.get_backend() else "cuda")
            dist.all_reduce(flag)
            self.should_stop = bool(flag)
