"""Lightning's evaluation loop, changed so that each sample is scored once, on whichever rank holds it."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from typing_extensions import override

from tftexp.errors import InputError
from tftexp.runner.rank.batches import GlobalBatch
from tftexp.runner.rank.context import STOCK_ROUTE
from tftexp.runner.rank.lightning import internals
from tftexp.runner.rank.lightning.base import RankTrainer
from tftexp.runner.rank.lightning.gathering import end_of_gathering
from tftexp.runner.rank.lightning.results import LoggedValues
from tftexp.runner.rank.seeding import seeded

_UNEVEN_EVALUATION = (
    "An evaluation step makes a collective call, such as self.all_gather, but some ranks have no batch left: tftexp "
    f"does not pad the data. Keep the step's outputs and gather them at the epoch's end, or {STOCK_ROUTE}."
)


class EvaluationLoop(internals.EvaluationLoop):
    trainer: RankTrainer
    _results: LoggedValues

    @override
    def reset(self) -> None:
        assert self._combined_loader is not None
        if not self._is_sequential:
            raise InputError(
                f"trial.trainer() validates on a DataLoader or a list of them, one after another. Or {STOCK_ROUTE}."
            )
        # Whole batches score exactly as in one process. They are cut only if there are fewer batches than shards.
        for loader, count in zip(self._combined_loader.flattened, self.max_batches, strict=True):
            loader.whole = count >= loader.batches.shards
        self._samples = 0
        if self.trainer.state.fn == "fit":
            self.trainer.strategy.reducer.share_buffers()
        super().reset()

    @override
    def _evaluation_step(self, batch: Any, batch_idx: int, dataloader_idx: int, dataloader_iter: Any) -> None:
        trial = self.trainer.trial
        alone = not self._all_ranks_step(batch, dataloader_idx)
        for micro_batch in batch.micro_batches:
            self._results.start_step()
            self._results.weight = micro_batch.size
            self._samples += micro_batch.size
            with (
                seeded(trial.seed, "evaluate", dataloader_idx, batch_idx, micro_batch.shard, device=trial.device),
                self.trainer.strategy.stepping(),
                trial._helper_state.group.refusing(_UNEVEN_EVALUATION) if alone else nullcontext(),
            ):
                super()._evaluation_step(micro_batch.batch, batch_idx, dataloader_idx, dataloader_iter)

    def _all_ranks_step(self, batch: GlobalBatch, dataloader_idx: int) -> bool:
        """Whether the other ranks have a step to match this one."""
        assert self._combined_loader is not None
        loader, count = self._combined_loader.flattened[dataloader_idx], self.max_batches[dataloader_idx]
        shards = loader.batches.shards
        if self.trainer.world_size == 1:
            return True
        return batch.number < count - count % shards if loader.whole else 0 not in batch.sizes

    @override
    def _on_evaluation_epoch_end(self) -> None:
        trainer = self.trainer
        self._results.weight = self._samples
        self._results.sync(trainer.lightning_module)
        super()._on_evaluation_epoch_end()
        end_of_gathering(trainer.trial)
        self._results.sync(trainer.lightning_module)
        internals.publish_epoch_metrics(trainer)

    @override
    def _on_evaluation_end(self, *args: Any, **kwargs: Any) -> None:
        super()._on_evaluation_end(*args, **kwargs)
        if self.trainer.validating:
            self.trainer.validated_batch = self.trainer.fit_loop.epoch_loop.total_batch_idx
        self.trainer.agree_to_stop()
