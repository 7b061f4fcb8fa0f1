"""Lightning's DDP strategy inside a trial: the ranks exist already, loaders are divided, and `Reducer` joins them."""

from __future__ import annotations

import inspect
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.utils.data import DataLoader
from typing_extensions import override

from tftexp.errors import InputError
from tftexp.files import atomic
from tftexp.runner.rank.batches import Batches, GlobalBatch
from tftexp.runner.rank.context import STOCK_ROUTE, RankContext
from tftexp.runner.rank.lightning.gathering import UNEVEN_STEP, gather_rows
from tftexp.runner.rank.lightning.per_device_batch import global_loader
from tftexp.runner.rank.loaders import check_loader
from tftexp.runner.rank.reduction import Reducer, ReducerOnBackward
from tftexp.runner.rank.seeding import reseed, reseeded_device
from tftexp.runner.rank.sharding import ShardedLoader


class LightningLoader:
    """A divided loader as Lightning sees it: one item for each global batch, on every rank."""

    def __init__(self, trial: RankContext, trainer: Trainer, source: Any) -> None:
        self.batches = Batches(trial, source, shards=trial.shards or trial.world_size, train=trainer.training)
        self.whole = False
        self.current = GlobalBatch(0, 0, [])
        self._trial, self._trainer = trial, trainer
        # Shards must have the same dropout masks on any rank, whatever that costs.
        self.reseeded = trial.device if trial.shards else reseeded_device(trainer.lightning_module, trial.device)

    def __len__(self) -> int:
        return len(self.batches.source)

    def __getattr__(self, name: str) -> Any:
        """Modules read `trainer.train_dataloader.dataset` and the like."""
        if name == "batches":
            raise AttributeError(name)
        return getattr(self.batches.source, name)

    def __iter__(self) -> Iterator[Any]:
        if not self.batches.train:
            # Always epoch 0: any random windows are then the same in each validation, and values can be compared.
            yield from self.batches.global_batches(0, whole=self.whole)
            return
        for global_batch in self.batches.global_batches(self._trainer.current_epoch):
            self.current = global_batch
            # The batch hooks get the first micro-batch; the training loop takes the others from `current`.
            self.reseed("transfer", global_batch.micro_batches[0].shard)
            yield global_batch.micro_batches[0].batch

    def reseed(self, *purpose: int | str) -> None:
        trial = self._trial
        reseed(trial.seed, self._trainer.current_epoch, self.current.number, *purpose, device=self.reseeded)


class TrialStrategy(DDPStrategy):
    def __init__(self, trial: RankContext) -> None:
        per_node = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if trial.world_size > 1 else 1
        super().__init__(parallel_devices=[trial.device] * per_node, cluster_environment=_Environment(trial))
        self.trial = trial
        self.nodes = trial.world_size // per_node
        self.reducer: Reducer
        self.train_loader: LightningLoader
        """The training loader, once a fit has set it up."""
        self.draws_to_replay: list[list[int]] = []
        self.data_reads_world_size = False
        self.declared_batch_size: Any = None
        """The data's own `batch_size` from before its hooks ran."""
        self._in_step = False

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """The rank is at work on a batch, and not in a hook around an epoch."""
        earlier, self._in_step = self._in_step, True
        try:
            yield
        finally:
            self._in_step = earlier

    @property
    @override
    def checkpoint_io(self) -> Any:
        if self._checkpoint_io is None:
            self._checkpoint_io = _AtomicIO()
        return self._checkpoint_io

    @checkpoint_io.setter
    @override
    def checkpoint_io(self, plugin: Any) -> None:
        self._checkpoint_io = plugin

    @override
    def _configure_launcher(self) -> None:
        self._launcher = None

    @override
    def configure_ddp(self) -> None:
        module = self.lightning_module
        assert module is not None
        if "dataloader_iter" in inspect.signature(module.training_step).parameters:
            raise InputError(
                "training_step must take a batch, not dataloader_iter, for tftexp to weight its gradient. "
                f"Otherwise, {STOCK_ROUTE}."
            )
        if self.trial.shards is not None and not module.automatic_optimization:
            raise InputError(
                "ddp.shards needs automatic optimization, since it runs training_step once for each shard."
            )
        if self.trial.shards is not None and any(isinstance(m, torch.nn.SyncBatchNorm) for m in module.modules()):
            raise InputError("ddp.shards cannot work with sync_batchnorm, which pools over ranks. Drop one of them.")
        if module.automatic_optimization:
            self.reducer = Reducer(self.trial, module)
        else:
            self.reducer = ReducerOnBackward(
                self.trial, module, lambda: self.train_loader.current.micro_batches[0].size
            )

    @override
    def all_gather(self, tensor: Tensor, group: Any = None, sync_grads: bool = False) -> Tensor:
        assert self.lightning_module is not None
        gather = partial(super().all_gather, group=group, sync_grads=sync_grads)
        ranks, training = self.trial.world_size, self._in_step and self.lightning_module.trainer.training
        if ranks == 1 or (group is not None and group.size() < ranks):
            return gather(tensor)
        if training and 0 in self.train_loader.current.sizes:  # A rank without samples makes no step.
            raise InputError(UNEVEN_STEP)
        if training and len(self.train_loader.current.sizes) == 1:
            return gather(tensor)
        # Code in a step may look its own rows up by rank, so they cannot be dealt out again.
        return gather_rows(self.trial, tensor, gather, deal=not self._in_step)

    @override
    def teardown(self) -> None:
        if hasattr(self, "reducer"):
            self.reducer.close()
        super().teardown()

    @override
    def process_dataloader(self, dataloader: object) -> object:
        assert self.lightning_module is not None
        trainer = self.lightning_module.trainer
        source = dataloader.source if isinstance(dataloader, ShardedLoader) else dataloader
        if trainer.predicting:  # Every rank predicts everything, so that what `predict` returns is whole.
            return source
        try:
            check_loader(source)
        except InputError as error:
            raise InputError(f"{error} To keep the loader as it is, {STOCK_ROUTE}.") from None
        if trainer.training and self.trial.world_size > 1:
            source = global_loader(
                self.trial, cast("DataLoader", source), self.declared_batch_size, self.data_reads_world_size
            )
        loader = LightningLoader(self.trial, trainer, source)
        if trainer.training:
            self.train_loader = loader
            loader.batches.replay(self.draws_to_replay)
            self.draws_to_replay = []
        return loader

    @override
    def backward(
        self, closure_loss: Tensor, optimizer: Any, *args: Any, reduce: Callable[[], None] | None = None, **kwargs: Any
    ) -> Tensor:
        """The gradients are reduced before `on_after_backward` sees them, as under DistributedDataParallel."""
        module, plugin, reducer = self.lightning_module, self.precision_plugin, self.reducer
        assert module is not None
        before = reducer.reductions if isinstance(reducer, ReducerOnBackward) else None
        scaled = plugin.pre_backward(closure_loss, module)
        plugin.backward(scaled, module, optimizer, *args, **kwargs)
        if reduce is not None:
            reduce()
        elif isinstance(reducer, ReducerOnBackward) and reducer.reductions == before and self.trial.world_size > 1:
            reducer.reduce()  # This rank's loss reached no weight, but the others' may have.
        return plugin.post_backward(scaled, module)

    @override
    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        """A trial's own checkpoints come from rank 0, which wrote them: other machines may not share its disk."""
        path = Path(checkpoint_path)
        if not path.is_relative_to(self.trial.checkpoint_dir):
            return super().load_checkpoint(checkpoint_path, weights_only)
        content = self.broadcast(path.read_bytes() if self.is_global_zero else b"")
        checkpoint: dict[str, Any] = torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)
        return checkpoint


class _AtomicIO(TorchCheckpointIO):
    @override
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        # A file object, because torch names the archive's folder after a path and reports a full disk obscurely.
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)


class _Environment(TorchElasticEnvironment):
    """Answers from the trial, so that a lone rank outside any launch needs no environment variables."""

    def __init__(self, trial: RankContext) -> None:
        self._trial = trial

    @override
    def world_size(self) -> int:
        return self._trial.world_size

    @override
    def global_rank(self) -> int:
        return self._trial.rank

    @override
    def local_rank(self) -> int:
        return self._trial.local_rank
