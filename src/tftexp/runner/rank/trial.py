"""The handle that a task holds on every rank."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from omegaconf import DictConfig, OmegaConf
from optuna.exceptions import TrialPruned

from tftexp.errors import InputError
from tftexp.runner.ipc.divergence import compare
from tftexp.runner.ipc.messages import Attribute, Metrics, Notice, Report, Spec, Status, TaskEvent
from tftexp.runner.rank.context import HelperState, launched_trial
from tftexp.runner.rank.group import Group
from tftexp.runner.rank.mean import weighted_mean
from tftexp.runner.rank.replicas import Named, Replicas, digest
from tftexp.runner.rank.sharding import ShardedLoader
from tftexp.runner.rank.wrapping import DataParallelModule

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

    from tftexp.runner.rank.connection import Connection
    from tftexp.runner.rank.lightning.trainer import TrialTrainer
    from tftexp.runner.rank.watchdog import Watchdog

# The user attributes that the driver sets. New ones must start with `tftexp.`, so that none clashes with a user's.
_DRIVER_ATTRIBUTES = ("dir", "dir_suffix", "failure", "pruned_at", "ranks", "seconds", "world_size")


class NonFinite(ArithmeticError):
    """A reported value is NaN or infinite. Every rank raises it at the same step."""


class RanksDisagree(RuntimeError):
    """The ranks' weights differ. Every rank raises it at the same step."""


class ReportSteps:
    """Optuna keeps one value for each step, so a step that is reported again with another value moves to the end."""

    def __init__(self) -> None:
        self._values: dict[int, float] = {}
        self._shift = 0

    def place(self, step: int, value: float) -> int:
        if (placed := step + self._shift) in self._values:
            last = max(self._values)
            if (placed, value) != (last, self._values[last]):
                self._shift = last + 1 - step
        self._values[step + self._shift] = value
        return step + self._shift


class Trial:
    """One trial, as one rank sees it. tftexp creates it and passes it to the task as `task(cfg, trial)`.

    A rank is one of the processes that train a trial together. `mean`, `gather`, `report`, `wrap`, and the loaders and
    trainers from `shard` and `trainer` are collective: every rank must use them, in the same order.

    Example:
        The examples of this class run inside a task, on two ranks.

        >>> trial.world_size, trial.rank in (0, 1)
        (2, True)
        >>> if trial.rank == 0:
        ...     torch.save(torch.ones(3), trial.checkpoint_dir / "weights.pt")
    """

    def __init__(
        self,
        spec: Spec,
        config: DictConfig,
        group: Group,
        local_rank: int,
        connection: Connection | None,
        watchdog: Watchdog | None,
        replicas: Replicas,
    ) -> None:
        self.number = spec.number
        """Optuna's number; None in a run that is no trial."""
        self.rank = group.rank
        self.local_rank = local_rank
        self.world_size = group.world_size
        self.device = group.device
        self.seed = spec.seed
        """The same on every rank. Python, NumPy and torch start seeded with it."""
        self.shards = spec.shards
        self.dir = spec.dir
        """The trial's folder; the same one again when the trial is resumed or retried."""
        self.checkpoint_dir = spec.dir / "checkpoints"
        """Where checkpoints belong, so that `keep_checkpoints` can remove them."""
        self.cache_dir: Path | None = None
        """A temporary folder that all trials on this node share until the command ends. None if nothing launched it."""
        self.params = spec.params
        self.config = config
        """The resolved config without secrets, for saving."""
        self.direction = spec.direction
        self.processed: Counter[str] = Counter()
        """What this rank has worked through, such as `samples`; the driver logs it."""
        self._group, self._connection, self._watchdog = group, connection, watchdog
        self._helper_state = HelperState(group, replicas)
        self._steps = ReportSteps()
        self._settled_params = dict(spec.params)
        self.checkpoint_dir.mkdir(parents=True, exist_ok=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> Trial:
        """A copy of a module that holds the trial, as weight averaging makes, belongs to the same trial."""
        return self

    def mean(self, value: Any, weight: Any = 1.0) -> float:
        """The weighted mean of a value over all ranks, in float64. Every rank must call it.

        Args:
            value: This rank's number or one-element tensor. None leaves this rank out.
            weight: How much it counts, usually the number of samples behind it. 0 leaves this rank out.

        Returns:
            The same number on every rank. If all ranks give the same value, it is returned unchanged.

        Example:
            >>> loss, samples = [(1.0, 30), (3.0, 10)][trial.rank]
            >>> trial.mean(loss, weight=samples)
            1.5
        """
        return self._mean(value, weight, 0, "trial.mean")[0]

    def gather(self, tensor: Any) -> torch.Tensor:
        """Join all ranks' tensors along the first axis, in rank order. Every rank must call it.

        Args:
            tensor: This rank's tensor, or anything that `torch.as_tensor` takes. Lengths may differ, and may be 0.

        Returns:
            The same CPU tensor on every rank.

        Example:
            >>> trial.gather(torch.full((trial.rank + 1,), trial.rank))
            tensor([0, 1, 1])
        """
        parts = self._group.gather(torch.atleast_1d(torch.as_tensor(tensor).detach().cpu()))
        self._note_progress()
        return torch.cat([part for part in parts if len(part)] or parts[:1])

    def report(self, value: Any, step: int, weight: Any = 1.0) -> float:
        """Report an intermediate value to the pruner. Every rank must call it.

        Args:
            value: This rank's value. The pruner gets the mean over ranks, as from `mean`.
            step: A whole number of 0 or more, such as the epoch. It must be the same on all ranks. If the steps start
                again, as in a second fold, they are counted on from the last one.
            weight: As in `mean`.

        Returns:
            The mean that was reported. If it is not finite, the trial fails as diverged instead. It also fails if the
            ranks' weights have come apart.

        Raises:
            optuna.TrialPruned: On every rank, if the pruner stops the trial. Let it propagate.

        Example:
            >>> correct, seen = [(45, 50), (35, 50)][trial.rank]
            >>> trial.report(correct / seen, step=0, weight=seen)
            0.8
        """
        if int(step) != step or step < 0:
            raise InputError(f"trial.report needs a whole step of 0 or more, such as the epoch; got {step!r}.")
        self._helper_state.noise.share()  # The task may keep its loader's iterator and never finish it.
        weights = self._helper_state.replicas.trained_lately()
        mean, weights_agree = self._mean(value, weight, step, "trial.report", digest(*weights))
        if not math.isfinite(mean):
            raise NonFinite(f"training diverged: the value at step {step} is {mean}")
        if not weights_agree:
            self._explain_weights(weights, f"at step {step}")
        prune, step = False, self._steps.place(int(step), mean)
        if self.rank == 0 and self._connection is not None:
            self._connection.send(Report(step, mean))
            prune = self.number is not None and self._connection.receive().prune
        if self._group.broadcast(prune):
            raise TrialPruned(f"pruned at step {step}")
        return mean

    def log(self, metrics: Mapping[str, Any], step: int) -> None:
        """Add values to the trial's curves in MLflow. Only rank 0's values are kept, and the call does not block.

        Args:
            metrics: Numbers or one-element tensors, by name.
            step: The position on the curves, such as the epoch.

        Example:
            >>> trial.log({"train_loss": trial.mean(0.25), "learning_rate": 1e-3}, step=0)
        """
        self._send(Metrics(int(step), {str(key): _number(value) for key, value in metrics.items()}))

    def set_user_attr(self, key: str, value: Any) -> None:
        """Store a value in the Optuna trial's `user_attrs`. Only rank 0's value is kept.

        Args:
            key: Any name but those that tftexp sets itself, such as `dir` and `seconds`.
            value: Anything that JSON can hold.

        Example:
            >>> trial.set_user_attr("classes", ["cat", "dog"])
        """
        if key in _DRIVER_ATTRIBUTES or key.partition(".")[0] == "tftexp":
            raise InputError(f"The user attribute {key!r} is tftexp's own. Choose another name.")
        self._send(Attribute(key, json.loads(json.dumps(value))))

    def set_param(self, name: str, value: float) -> None:
        """Store a number that training chose among the Optuna trial's `params`. Only rank 0's value is kept.

        Args:
            name: The parameter's name.
            value: The number, such as a learning rate that a range test found.

        Example:
            >>> trial.set_param("learning_rate", 0.003)
        """
        if (settled := self._settled_params.setdefault(name, _number(value))) != _number(value):
            raise InputError(f"The parameter {name!r} is {settled} already, and cannot change. Choose another name.")
        self._send(Attribute(name, _number(value), is_param=True))

    def trainer(
        self,
        *,
        monitor: str | None = "val_loss",
        mode: str | None = None,
        patience: int | None = None,
        loggers: Sequence[str] = (),
        stop_within_epoch: bool = True,
        **options: Any,
    ) -> TrialTrainer:
        """Make a Lightning Trainer that trains on all ranks, reports to the pruner and keeps the best checkpoint.

        Give it ordinary DataLoaders. Their `batch_size` is the global batch size, which it divides among the ranks.

        Args:
            monitor: The logged value that is reported after each validation and decides the best checkpoint. None
                reports nothing.
            mode: "min" or "max". By default the study's direction.
            patience: Stop after this many validations without improvement.
            loggers: Any of "csv", "tensorboard" and "wandb". They write into the trial's folder.
            stop_within_epoch: Whether the ranks exchange `trainer.should_stop` after every step. If False, a stop waits
                for the next validation or the epoch's end. With `max_time` they always do.
            **options: Arguments of Lightning's Trainer, except `accelerator`, `devices`, `num_nodes`, `strategy` and
                `use_distributed_sampler`. Under `train.py`, a `trainer.*` setting that the user gives wins over these.

        Returns:
            The trainer. After `fit`, the module holds the best checkpoint's weights, and the trainer's `best_value`,
            `best_epoch` and `best_path` describe that checkpoint.

        Example:
            >>> from lightning.pytorch import LightningModule
            >>> class Mean(LightningModule):
            ...     def __init__(self):
            ...         super().__init__()
            ...         self.value = torch.nn.Parameter(torch.zeros(()))
            ...     def training_step(self, batch):
            ...         return (self.value - batch).square().mean()
            ...     def validation_step(self, batch):
            ...         self.log("val_loss", self.training_step(batch))
            ...     def configure_optimizers(self):
            ...         return torch.optim.SGD(self.parameters(), lr=0.5)
            >>> loader = torch.utils.data.DataLoader(torch.tensor([1.0, 3.0]), batch_size=2)
            >>> trainer = trial.trainer(monitor="val_loss", patience=2, max_epochs=10)
            >>> trainer.fit(Mean(), loader, loader)
            >>> trainer.best_value, trainer.best_epoch
            (1.0, 0)
        """
        from tftexp.runner.rank.lightning.trainer import make_trainer

        return make_trainer(self, monitor, mode, patience, loggers, stop_within_epoch, options)

    def shard(self, loader: DataLoader, *, train: bool = True) -> ShardedLoader:
        """Divide each batch of a DataLoader among the ranks, for a training loop of your own.

        Args:
            loader: The same loader on every rank. Its `batch_size` is the global batch size.
            train: If True, every rank gets a micro-batch of each batch. If False, each sample goes to exactly one rank,
                so ranks may get different numbers of batches, or none.

        Returns:
            An iterable of this rank's micro-batches.

        Example:
            >>> loader = torch.utils.data.DataLoader(range(8), batch_size=4)
            >>> [len(batch) for batch in trial.shard(loader)]
            [2, 2]
        """
        return ShardedLoader(self, loader, train)

    def wrap(self, model: torch.nn.Module) -> DataParallelModule:
        """Move a model to this rank's device, and make `backward()` give it the gradients of the global batch.

        Use it in place of DistributedDataParallel, with a loader from `shard`. All ranks start from rank 0's weights.
        It does not move the inputs: put them on `trial.device` yourself.

        Args:
            model: The same architecture on every rank.

        Returns:
            A module that calls `model`, which is its attribute `module`.

        Example:
            >>> model = trial.wrap(torch.nn.Linear(1, 1))
            >>> loader = torch.utils.data.DataLoader(torch.tensor([[1.0], [2.0], [6.0]]), batch_size=3)
            >>> for batch in trial.shard(loader):
            ...     model(batch.to(trial.device)).mean().backward()
            >>> model.module.weight.grad.item()
            3.0
        """
        return DataParallelModule(self, model)

    def _mean(self, value: Any, weight: Any, step: int, operation: str, checksum: float = 0) -> tuple[float, bool]:
        """Also whether all ranks have the same `checksum`, which saves that comparison a collective of its own."""
        row = [0.0, 0.0, step] if value is None else [_number(value), _number(weight), step]
        if not 0 <= row[1] < math.inf:
            raise InputError(f"{operation} needs a weight of 0 or more, such as a sample count; got {weight!r}.")
        own = torch.tensor([*row, checksum], dtype=torch.float64, device="cpu")  # The default device may be another.
        rows = [part.tolist() for part in self._group.exchange(own, operation)]
        self._note_progress()
        if len({part[2] for part in rows}) > 1:
            raise RuntimeError(f"the ranks reported different steps: {[int(part[2]) for part in rows]}")
        return weighted_mean([(part[0], part[1]) for part in rows]), len({part[3] for part in rows}) == 1

    def _check_weights(self, when: str) -> None:
        """Collective: fail unless the weights that were trained since the last check are the same on all ranks."""
        replicas = self._helper_state.replicas
        if replicas.enabled:
            weights = replicas.trained_lately()
            if not self._mean(None, 0, 0, "the comparison of weights", digest(*weights))[1]:
                self._explain_weights(weights, when)

    def _explain_weights(self, weights: tuple[Named, Named], when: str) -> None:
        """Collective: the checksums differ, which is harmless if that is due to weights that only some ranks have."""
        text = bytearray(json.dumps(self._helper_state.replicas.details(*weights)).encode())
        parts = self._group.gather(torch.frombuffer(text, dtype=torch.uint8))
        if difference := compare([json.loads(part.numpy().tobytes()) for part in parts], when):
            if difference.fatal:
                raise RanksDisagree(difference.message)
            self._warn(difference.message.replace(f" {when}", " during training", 1))

    def _warn(self, text: str) -> None:
        self._send(Notice(text))

    def status(self, text: str) -> None:
        """Name what the trial is doing, in the live status. It counts as progress, so a long step is not a hang.

        Args:
            text: A few words, such as "growing 300 trees".

        Example:
            >>> trial.status("loading the data")
        """
        self._send(Status(text))

    def _send(self, message: TaskEvent | Notice) -> None:
        self._note_progress()
        if self.rank == 0 and self._connection is not None:
            self._connection.send(message)

    def _note_progress(self) -> None:
        if self._watchdog is not None:
            self._watchdog.progress += 1


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, torch.Tensor) else value)


def current_trial() -> Trial:
    """The trial that this process is a rank of, for code that is not handed one, such as a Hydra app's `main(cfg)`.

    Returns:
        The running trial. Outside a launch it is a trial with one rank that is never pruned, so the same app also runs
        without `-m`.

    Example:
        >>> trial = tftexp.current_trial()
        >>> trial.report(0.5, step=0)
        0.5
    """
    if isinstance(launched := launched_trial(), Trial):
        return launched
    from hydra.core.hydra_config import HydraConfig

    folder = Path(HydraConfig.get().runtime.output_dir) if HydraConfig.initialized() else Path.cwd()
    spec = Spec(b"", None, {}, folder, seed=0, shards=None, direction="minimize", cwd="", sys_path=[], env={})
    group = Group(0, 1, torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu"), log=None)
    if not torch.distributed.is_initialized():
        group.open_default(nccl=group.device.type == "cuda")
    return Trial(
        spec, OmegaConf.create(), group, local_rank=0, connection=None, watchdog=None, replicas=Replicas(False)
    )
