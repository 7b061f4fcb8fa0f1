"""Lightning's training loops, changed so that a rank may hold several micro-batches of a global batch, or none."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from typing_extensions import override

from tftexp.errors import InputError
from tftexp.runner.rank.batches import GlobalBatch, MicroBatch
from tftexp.runner.rank.context import STOCK_ROUTE
from tftexp.runner.rank.lightning import internals
from tftexp.runner.rank.lightning.base import RankTrainer
from tftexp.runner.rank.lightning.checkpoint import TrialCheckpoint
from tftexp.runner.rank.lightning.evaluation import EvaluationLoop
from tftexp.runner.rank.lightning.internals import Closure, ClosureResult, call_strategy_hook
from tftexp.runner.rank.lightning.results import LoggedValues
from tftexp.runner.rank.overlap import Weight
from tftexp.runner.rank.seeding import reseed, reseed_gpu

_ONE_SAMPLE = (
    "Batch norm cannot train on the one sample that this rank has of a batch. Set drop_last=True, and make batch_size, "
    "which is that of all ranks together, at least twice their number."
)


def install(trainer: RankTrainer, trial_checkpoint: TrialCheckpoint) -> None:
    """Change the class of the trainer's loops in place, since its constructor has already stored settings in them."""
    fit, epoch = trainer.fit_loop, trainer.fit_loop.epoch_loop
    fit.__class__, epoch.__class__, epoch.automatic_optimization.__class__ = FitLoop, EpochLoop, Optimization
    assert isinstance(fit, FitLoop)
    fit.trial_checkpoint = trial_checkpoint
    progress_bar = trainer.progress_bar_callback is not None
    internals.set_results(epoch, LoggedValues(trainer.trial, training=True, progress_bar=progress_bar))
    for loop in (epoch.val_loop, trainer.validate_loop, trainer.test_loop):
        loop.__class__ = EvaluationLoop
        internals.set_results(loop, LoggedValues(trainer.trial, training=False, progress_bar=progress_bar))


class FitLoop(internals.FitLoop):
    trainer: RankTrainer
    trial_checkpoint: TrialCheckpoint

    @override
    def setup_data(self) -> None:
        super().setup_data()
        if (
            self._combined_loader is not None
            and self._combined_loader.iterables is not self.trainer.strategy.train_loader
        ):
            raise InputError(f"trial.trainer() trains on one DataLoader. Join the datasets into one, or {STOCK_ROUTE}.")

    @override
    def on_advance_start(self) -> None:
        trial, epoch = self.trainer.trial, self.trainer.current_epoch
        reseed(trial.seed, "epoch", epoch, device=trial.device)
        super().on_advance_start()
        if self.trainer.strategy.train_loader.reseeded != trial.device:
            reseed_gpu(trial.seed, "epoch", epoch, trial.rank, device=trial.device)

    @override
    def advance(self) -> None:
        trainer, logged = self.trainer, self.trainer.logged_values
        samples = trainer.trial.processed["samples"]
        super().advance()
        if self._needs_final_validation():
            self._validate()
        logged.weight = trainer.trial.processed["samples"] - samples
        logged.sync(trainer.lightning_module)
        trainer.strategy.reducer.share_buffers()

    @override
    def on_advance_end(self) -> None:
        super().on_advance_end()
        self.trainer.agree_to_stop()
        # Lightning's own checkpoints precede the step of a plateau scheduler, which a resume then loses.
        self.trial_checkpoint.save_last(self.trainer)

    @override
    def on_run_end(self) -> None:
        super().on_run_end()
        trainer = self.trainer
        averaging = trainer.weight_averaging
        if averaging is None or self.trial_checkpoint.monitor is None or not trainer.enable_validation:
            return
        # Unless the fit stopped early, StochasticWeightAveraging has just put its average into the module.
        if averaging.n_averaged is not None and (trainer.max_epochs == -1 or trainer.current_epoch > averaging.swa_end):
            self._validate()

    def _needs_final_validation(self) -> bool:
        """Collective: whether this epoch ends the fit on weights that Lightning would leave without a validation.

        A fit that runs all its epochs keeps Lightning's schedule, unless that has had no validation at all.
        """
        trainer = self.trainer
        validated = trainer.validated_batch == self.epoch_loop.total_batch_idx
        if validated or self.trial_checkpoint.monitor is None or not trainer.enable_validation:
            return False
        trainer.agree_to_stop()
        epochs, steps = trainer.current_epoch + 1, trainer.global_step
        stops = trainer.should_stop and epochs >= (trainer.min_epochs or 0) and steps >= (trainer.min_steps or 0)
        return (
            stops
            or 0 <= trainer.max_steps <= steps
            or (epochs == trainer.max_epochs and self.trial_checkpoint.best_value is None)
        )

    def _validate(self) -> None:
        self.trainer.validating = True
        self.epoch_loop.val_loop.run()
        self.trainer.training = True

    @override
    def _iteration_based_training(self) -> bool:
        """With max_steps, Lightning would take a checkpoint from an epoch's end for one from its middle."""
        return False


class EpochLoop(internals.TrainingEpochLoop):
    trainer: RankTrainer

    @override
    def advance(self, data_fetcher: Any) -> None:
        trainer, agreed = self.trainer, self.trainer.should_stop
        trainer.logged_values.start_step()
        with trainer.strategy.stepping():
            super().advance(data_fetcher)
        if trainer.stop_within_epoch or trainer.has_time_limit:
            trainer.agree_to_stop()
        elif trainer.should_stop != agreed:
            trainer.stop_pending, trainer.should_stop = trainer.should_stop, agreed

    @override
    def _broadcast_sigterm_tensor(self) -> None:
        """The driver stops ranks, so Lightning's poll for a signal would be a wasted collective."""

    @override
    def _build_kwargs(self, kwargs: OrderedDict, batch: Any, batch_idx: int) -> OrderedDict:
        """Prepare the step here: this is Lightning's last call before it, under automatic and manual optimization."""
        trainer = self.trainer
        loader = trainer.strategy.train_loader
        first = loader.current.micro_batches[0]
        trainer.logged_values.weight, trainer.logged_values.disabled = first.size, not first.size
        loader.reseed("step", first.shard)
        return super()._build_kwargs(kwargs, batch, batch_idx)

    @override
    def update_lr_schedulers(self, interval: str, update_plateau_schedulers: bool) -> None:
        """Finish the step here: the call for per-step schedulers is Lightning's first after the training step."""
        if interval == "step" and not update_plateau_schedulers:
            trainer = self.trainer
            trainer.logged_values.disabled = False
            trainer.strategy.train_loader.reseed("after")  # From here the global generators agree on all ranks again.
            if self._step_values_are_read():
                trainer.logged_values.sync(trainer.lightning_module, on_step=True)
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


class Optimization(internals.AutomaticOptimization):
    trainer: RankTrainer

    @override
    def _make_closure(self, kwargs: OrderedDict, optimizer: Optimizer, batch_idx: int) -> Closure:
        zero_grad = self._make_zero_grad_fn(batch_idx, optimizer)
        calls = itertools.count()

        def step() -> ClosureResult:
            if next(calls):  # A line search evaluates the batch again, and the latest values count.
                self.trainer.logged_values.start_step()
            if zero_grad is not None:
                zero_grad()
            return self._run_micro_batches(kwargs, optimizer)

        return Closure(step)

    def _run_micro_batches(self, kwargs: OrderedDict, optimizer: Optimizer) -> ClosureResult:
        """Forward and backward on each of this rank's micro-batches, then one reduction. It returns the global loss."""
        trainer = self.trainer
        trial, loader, reducer = trainer.trial, trainer.strategy.train_loader, trainer.strategy.reducer
        self._check_sync_batchnorm(loader.current)
        if (scaler := getattr(trainer.precision_plugin, "scaler", None)) is not None:
            # fp16's scaler starts on its first use, and a rank with no samples would not use it.
            scaler.scale(torch.zeros((), device=trial.device))
        alone = trial.world_size == 1 and trial.shards is None
        earlier, result, mean_loss = [] if alone else reducer.stash_grads(), ClosureResult(None), None

        def reduce(shard: int, weight: Weight, loss: Tensor) -> None:
            nonlocal mean_loss
            reducer.add_shard(shard, weight, loss.detach())
            if trial.shards is None:
                mean_loss = reducer.all_reduce(earlier)

        for position, micro_batch in enumerate(self._micro_batches(loader.current)):
            result = self._forward(kwargs, micro_batch, first=not position)
            loss, weight = result.closure_loss, _weight(result.extra.get("loss_count", micro_batch.size))
            if isinstance(weight, Tensor) and alone:  # It may be 0, and only the reducer can tell without waiting.
                alone, earlier = False, reducer.stash_grads()
            if loss is None or not (isinstance(weight, Tensor) or weight > 0):
                continue
            then = None if alone else partial(reduce, micro_batch.shard, weight, loss)
            if not self._skip_backward:
                reducer.begin(weight)
                call_strategy_hook(trainer, "backward", loss, optimizer, reduce=then)
            elif then is not None:  # StochasticWeightAveraging's last epoch only updates batch norm.
                then()
        if not alone and mean_loss is None:
            mean_loss = reducer.all_reduce(earlier)
            if trial.shards is None and _has_gradients(optimizer):
                # This rank made no backward pass, but must repeat what the others' hooks do to the gradients.
                trainer.precision_plugin.post_backward(mean_loss, trainer.lightning_module)
        if scaler is not None and not _has_gradients(optimizer):
            return ClosureResult(None, extra=result.extra)  # Only then does Lightning spare the scaler this step.
        return result if alone else ClosureResult(mean_loss, extra=result.extra)

    def _forward(self, kwargs: OrderedDict, micro_batch: MicroBatch, first: bool) -> ClosureResult:
        trainer, arguments = self.trainer, kwargs.copy()
        if not first:  # Lightning's loop has prepared the first.
            trainer.strategy.train_loader.reseed("transfer", micro_batch.shard)
            arguments["batch"] = internals.to_device(trainer, micro_batch.batch)
            trainer.strategy.train_loader.reseed("step", micro_batch.shard)
        trainer.logged_values.weight = micro_batch.size
        try:
            output = call_strategy_hook(trainer, "training_step", *arguments.values())
        except ValueError as error:
            if micro_batch.size == 1 and "more than 1 value per channel" in str(error):
                raise InputError(_ONE_SAMPLE) from error
            raise
        return ClosureResult.from_training_step_output(output, trainer.accumulate_grad_batches)

    def _micro_batches(self, batch: GlobalBatch) -> Iterator[MicroBatch]:
        """Under ddp.shards, each shard starts from the same buffers, and only shard 0's changes to them last."""
        trainer = self.trainer
        micro_batches = [micro_batch for micro_batch in batch.micro_batches if micro_batch.size]
        buffers = trainer.strategy.reducer.buffers() if trainer.trial.shards else []
        before = after = [buffer.clone() for buffer in buffers]
        for micro_batch in micro_batches:
            yield micro_batch
            if micro_batch.shard == 0:
                after = [buffer.clone() for buffer in buffers]
            _copy(buffers, before)
        if buffers:
            _copy(buffers, after)
            trainer.strategy.reducer.share_buffers()

    def _check_sync_batchnorm(self, batch: GlobalBatch) -> None:
        modules = self.trainer.lightning_module.modules() if batch.size < self.trainer.world_size else ()
        if any(isinstance(module, torch.nn.SyncBatchNorm) for module in modules):
            raise InputError(
                f"sync_batchnorm needs a sample for each rank, but a batch has {batch.size}. Use drop_last."
            )


def _weight(count: Any) -> Weight:
    return count.detach().reshape(()) if isinstance(count, Tensor) and count.is_cuda else float(count)


def _has_gradients(optimizer: Optimizer) -> bool:
    return any(parameter.grad is not None for group in optimizer.param_groups for parameter in group["params"])


@torch.no_grad()
def _copy(targets: list[Tensor], values: list[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.copy_(value)
