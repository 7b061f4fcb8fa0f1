"""Lightning's loops, changed where a global batch reaches a rank as several parts or as none.

This module, `logged` and `strategy` are what relies on Lightning's private names.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from lightning.pytorch.loops import _EvaluationLoop, _FitLoop, _TrainingEpochLoop
from lightning.pytorch.loops.optimization.automatic import Closure, ClosureResult, _AutomaticOptimization
from lightning.pytorch.trainer import call
from torch import Tensor
from torch.optim import Optimizer

from tftexp.errors import InputError
from tftexp.rank.batches import Part, Step
from tftexp.rank.lightning.checkpoint import holds_averaged_weights
from tftexp.rank.lightning.results import LoggedValues
from tftexp.rank.seeding import reseed, seeded

if TYPE_CHECKING:
    from tftexp.rank.lightning.trainer import TrialTrainer


def install(trainer: TrialTrainer) -> None:
    """Change the class of the trainer's loops in place, since its constructor has spread settings over them."""
    fit, epoch = trainer.fit_loop, trainer.fit_loop.epoch_loop
    fit.__class__, epoch.__class__, epoch.automatic_optimization.__class__ = FitLoop, EpochLoop, Optimization
    progress_bar = trainer.progress_bar_callback is not None
    epoch._results = LoggedValues(trainer.trial, training=True, progress_bar=progress_bar)
    for loop in (epoch.val_loop, trainer.validate_loop, trainer.test_loop):
        loop.__class__ = EvaluationLoop
        loop._results = LoggedValues(trainer.trial, training=False, progress_bar=progress_bar)


def agree_to_stop(trainer: TrialTrainer) -> None:
    """If a callback on one rank has asked to stop, all do."""
    trainer.should_stop, trainer.stop_held = trainer.should_stop or trainer.stop_held, False
    if trainer.world_size > 1:
        flag = torch.tensor([int(trainer.should_stop)], device="cpu" if "gloo" in dist.get_backend() else "cuda")
        dist.all_reduce(flag)
        trainer.should_stop = bool(flag)


class FitLoop(_FitLoop):
    trainer: Any

    def setup_data(self) -> None:
        super().setup_data()
        if self._combined_loader is not None and self._combined_loader.iterables is not self.trainer.strategy.feed:
            raise InputError("trial.trainer() trains on one DataLoader. Join the datasets into one.")

    def on_advance_start(self) -> None:
        reseed(self.trainer.trial.seed, "epoch", self.trainer.current_epoch, device=self.trainer.trial.device)
        super().on_advance_start()

    def advance(self) -> None:
        trainer, logged = self.trainer, self.trainer._results
        samples = trainer.trial.processed["samples"]
        super().advance()
        if self._needs_final_validation():
            self._validate()
        logged.weight = trainer.trial.processed["samples"] - samples
        logged.settle(trainer.lightning_module)
        trainer.strategy.reducer.share_buffers()

    def on_advance_end(self) -> None:
        super().on_advance_end()
        agree_to_stop(self.trainer)
        # Lightning's own checkpoints precede the step of a plateau scheduler, which a resume then loses.
        self.trainer.keeper.save_last(self.trainer)

    def on_run_end(self) -> None:
        super().on_run_end()
        trainer = self.trainer
        # StochasticWeightAveraging has only now put its average into the module. That is the fit's result.
        if trainer.keeper.monitor is not None and trainer.enable_validation and holds_averaged_weights(trainer):
            trainer.keeper.best_value = None
            self._validate()

    def _needs_final_validation(self) -> bool:
        """Collective: whether this epoch ends the fit on weights that Lightning would leave without a validation.

        A fit that runs all its epochs keeps Lightning's schedule, unless that has had no validation at all.
        """
        trainer = self.trainer
        validated = trainer.validated_batch == self.epoch_loop.total_batch_idx
        if validated or trainer.keeper.monitor is None or not trainer.enable_validation:
            return False
        agree_to_stop(trainer)
        epochs, steps = trainer.current_epoch + 1, trainer.global_step
        stops = trainer.should_stop and epochs >= (trainer.min_epochs or 0) and steps >= (trainer.min_steps or 0)
        return stops or 0 <= trainer.max_steps <= steps or (epochs == trainer.max_epochs and trainer.best_value is None)

    def _validate(self) -> None:
        self.trainer.validating = True
        self.epoch_loop.val_loop.run()
        self.trainer.training = True

    def _iteration_based_training(self) -> bool:
        """With max_steps, Lightning would take a checkpoint from an epoch's end for one from its middle."""
        return False


class EpochLoop(_TrainingEpochLoop):
    trainer: Any

    def advance(self, data_fetcher: Any) -> None:
        trainer, agreed = self.trainer, self.trainer.should_stop
        trainer._results.start_step()
        super().advance(data_fetcher)
        if trainer.stop_within_epoch or trainer.has_time_limit:
            agree_to_stop(trainer)
        elif trainer.should_stop != agreed:
            trainer.stop_held, trainer.should_stop = trainer.should_stop, agreed

    def _broadcast_sigterm_tensor(self) -> None:
        """The driver stops ranks, so Lightning's poll for a signal is a collective wasted."""

    def _build_kwargs(self, kwargs: OrderedDict, batch: Any, batch_idx: int) -> OrderedDict:
        """Lightning's last call before the training step, under automatic and manual optimization alike."""
        trainer = self.trainer
        feed = trainer.strategy.feed
        first = feed.step.parts[0]
        trainer._results.weight, trainer._results.muted = first.size, not first.size
        feed.reseed("step", first.shard)
        return super()._build_kwargs(kwargs, batch, batch_idx)

    def update_lr_schedulers(self, interval: str, update_plateau_schedulers: bool) -> None:
        """Lightning's first call after the training step is for the schedulers that step with it."""
        if interval == "step" and not update_plateau_schedulers:
            trainer = self.trainer
            trainer._results.muted = False
            trainer.strategy.feed.reseed("after")  # From here the global generators agree on all ranks again.
            if self._step_values_are_read():
                trainer._results.settle(trainer.lightning_module, on_step=True)
        super().update_lr_schedulers(interval, update_plateau_schedulers)

    def _step_values_are_read(self) -> bool:
        """Combining them takes a collective, so it is left out for steps whose values go nowhere."""
        trainer = self.trainer
        every = trainer.log_every_n_steps if trainer.loggers else 0
        return (
            self._num_ready_batches_reached()
            or trainer.global_step == trainer.max_steps
            or (every > 0 and (self._batches_that_stepped + 1) % every == 0)
            or any(config.reduce_on_plateau and config.interval == "step" for config in trainer.lr_scheduler_configs)
        )


class Optimization(_AutomaticOptimization):
    trainer: Any

    def _make_closure(self, kwargs: OrderedDict, optimizer: Optimizer, batch_idx: int) -> Closure:
        zero_grad = self._make_zero_grad_fn(batch_idx, optimizer)
        calls = itertools.count()

        def step() -> ClosureResult:
            if next(calls):  # A line search evaluates the batch again, and the latest values count.
                self.trainer._results.start_step()
            if zero_grad is not None:
                zero_grad()
            return self._run_parts(kwargs, optimizer)

        return Closure(step)

    def _run_parts(self, kwargs: OrderedDict, optimizer: Optimizer) -> ClosureResult:
        """Forward and backward on each of this rank's parts, then one reduction. It returns the global loss."""
        trainer = self.trainer
        strategy, trial = trainer.strategy, trainer.trial
        feed, reducer = strategy.feed, strategy.reducer
        alone = trial.world_size == 1 and trial.shards is None
        self._check_sync_batchnorm(feed.step)
        if (scaler := getattr(trainer.precision_plugin, "scaler", None)) is not None:
            # fp16's scaler starts on its first use, and a rank with an empty part would not use it.
            scaler.scale(torch.zeros((), device=trial.device))
        earlier = [] if alone else reducer.set_aside()
        result = ClosureResult(None)
        for position, part in enumerate(self._parts(feed.step)):
            arguments = kwargs.copy()
            if position:
                feed.reseed("transfer", part.shard)
                arguments["batch"] = _to_device(trainer, part.batch)
                feed.reseed("step", part.shard)
            trainer._results.weight = part.size
            output = call._call_strategy_hook(trainer, "training_step", *arguments.values())
            result = ClosureResult.from_training_step_output(output, trainer.accumulate_grad_batches)
            weight = float(result.extra.get("loss_count", part.size))
            if result.closure_loss is not None and weight > 0:
                if not self._skip_backward:  # StochasticWeightAveraging's last epoch only updates batch norm.
                    call._call_strategy_hook(trainer, "backward", result.closure_loss, optimizer)
                if not alone:
                    reducer.take(part.shard, weight, result.closure_loss.detach())
        return result if alone else ClosureResult(reducer.finish(earlier), extra=result.extra)

    def _parts(self, step: Step) -> Iterator[Part]:
        """Under ddp.shards, each shard starts from the same buffers, and only shard 0's changes to them last."""
        trainer = self.trainer
        parts = [part for part in step.parts if part.size]
        buffers = trainer.strategy.reducer.buffers() if trainer.trial.shards else []
        before = after = [buffer.clone() for buffer in buffers]
        for part in parts:
            yield part
            if part.shard == 0:
                after = [buffer.clone() for buffer in buffers]
            _copy(buffers, before)
        if buffers:
            _copy(buffers, after)
            trainer.strategy.reducer.share_buffers()

    def _check_sync_batchnorm(self, step: Step) -> None:
        modules = self.trainer.lightning_module.modules() if step.size < self.trainer.world_size else ()
        if any(isinstance(module, torch.nn.SyncBatchNorm) for module in modules):
            raise InputError(
                f"sync_batchnorm needs a sample for each rank, but a batch has {step.size}. Use drop_last."
            )


class EvaluationLoop(_EvaluationLoop):
    trainer: Any
    _results: LoggedValues

    def reset(self) -> None:
        assert self._combined_loader is not None
        if not self._is_sequential:
            raise InputError("trial.trainer() validates on a DataLoader or a list of them, one after another.")
        # Whole batches score just as in one process. Only too few to go round are cut, so that no rank sits idle.
        for feed, count in zip(self._combined_loader.flattened, self.max_batches, strict=True):
            feed.whole = count >= feed.batches.shards
        self._samples = 0
        if self.trainer.state.fn == "fit":
            self.trainer.strategy.reducer.share_buffers()
        super().reset()

    def _evaluation_step(self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Any) -> None:
        trial = self.trainer.trial
        for part in batch.parts:
            self._results.start_step()
            self._results.weight = part.size
            self._samples += part.size
            with seeded(trial.seed, "evaluate", dataloader_idx, batch_idx, part.shard, device=trial.device):
                super()._evaluation_step(part.batch, batch_idx, dataloader_idx, dataloader_iter)

    def _on_evaluation_epoch_end(self) -> None:
        trainer = self.trainer
        self._results.weight = self._samples
        self._results.settle(trainer.lightning_module)
        super()._on_evaluation_epoch_end()
        self._results.settle(trainer.lightning_module)
        trainer._logger_connector.on_epoch_end()

    def _on_evaluation_end(self, *args: Any, **kwargs: Any) -> None:
        super()._on_evaluation_end(*args, **kwargs)
        if self.trainer.validating:
            self.trainer.validated_batch = self.trainer.fit_loop.epoch_loop.total_batch_idx
        agree_to_stop(self.trainer)


def _to_device(trainer: Any, batch: Any) -> Any:
    batch = trainer.precision_plugin.convert_input(batch)
    batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
    return call._call_strategy_hook(trainer, "batch_to_device", batch, dataloader_idx=0)


@torch.no_grad()
def _copy(targets: list[Tensor], values: list[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.copy_(value)
