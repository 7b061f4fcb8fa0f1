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
from tftexp.ipc.messages import Attribute, Metrics, Report, Spec
from tftexp.rank.group import Group
from tftexp.rank.mean import weighted_mean
from tftexp.rank.reduction import DataParallelModule
from tftexp.rank.sharding import ShardedLoader

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

    from tftexp.rank.connection import Link
    from tftexp.rank.lightning.trainer import TrialTrainer
    from tftexp.rank.watchdog import Watch

# Any that a later version adds go under `tftexp.`.
_DRIVER_ATTRIBUTES = ("dir", "failure", "pruned_at", "ranks", "seconds", "world_size")


class NonFinite(ArithmeticError):
    """A reported value is NaN or infinite. Every rank raises it at the same step."""


class Trial:
    """One trial, as one rank sees it. tftexp creates it; `mean`, `gather` and `report` need every rank to call."""

    def __init__(
        self, spec: Spec, config: DictConfig, group: Group, local_rank: int, link: Link | None, watch: Watch | None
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
        self.params = spec.params
        self.config = config
        """The resolved config without passwords, for saving."""
        self.direction = spec.direction
        self.processed: Counter[str] = Counter()
        """What this rank has worked through, such as `samples`; the driver logs it."""
        self._group, self._link, self._watch = group, link, watch
        self.checkpoint_dir.mkdir(parents=True, exist_ok=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> Trial:
        """A copy of a module that holds the trial, as weight averaging makes, belongs to the same trial."""
        return self

    def mean(self, value: Any, weight: Any = 1.0) -> float:
        """The weighted mean over ranks, in float64. A rank abstains with None or weight 0.

        A value that is already global, and so the same wherever it is given, comes back unchanged.
        """
        return self._mean(value, weight, 0, "trial.mean")

    def gather(self, tensor: Any) -> torch.Tensor:
        """All ranks' tensors, joined along the first axis in rank order, on the CPU. A rank's may be empty."""
        parts = self._group.gather(torch.atleast_1d(torch.as_tensor(tensor).detach().cpu()))
        self._note_progress()
        return torch.cat([part for part in parts if len(part)] or parts[:1])

    def report(self, value: Any, step: int, weight: Any = 1.0) -> float:
        """Give the pruner the `mean` at this step and return it, or raise `optuna.TrialPruned` on every rank."""
        if int(step) != step or step < 0:
            raise InputError(f"trial.report needs a whole step of 0 or more, such as the epoch; got {step!r}.")
        mean = self._mean(value, weight, step, "trial.report")
        if not math.isfinite(mean):
            raise NonFinite(f"training diverged: the value at step {step} is {mean}")
        prune = False
        if self.rank == 0 and self._link is not None:
            self._link.send(Report(int(step), mean))
            prune = self._link.receive().prune
        if self._group.broadcast(prune):
            raise TrialPruned(f"pruned at step {step}")
        return mean

    def log(self, metrics: Mapping[str, Any], step: int) -> None:
        """Add rank 0's values to the trial's curves in MLflow. It waits for nothing."""
        self._tell(Metrics(int(step), {str(key): _number(value) for key, value in metrics.items()}))

    def set_user_attr(self, key: str, value: Any) -> None:
        """Store rank 0's JSON value with the trial in the study."""
        if key in _DRIVER_ATTRIBUTES or key.partition(".")[0] == "tftexp":
            raise InputError(f"The user attribute {key!r} is tftexp's own. Choose another name.")
        self._tell(Attribute(key, json.loads(json.dumps(value))))

    def set_param(self, name: str, value: float) -> None:
        """Store a number that training chose, such as a found learning rate, among the trial's parameters."""
        self._tell(Attribute(name, _number(value), is_param=True))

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
        """A Lightning Trainer that divides its loaders, and reports, keeps and stops by the global value of `monitor`.

        `mode` is "min" or "max", by default the study's direction. `patience` counts validations without improvement.
        `loggers` are names from csv, tensorboard and wandb. Without `stop_within_epoch`, `should_stop` takes effect at
        the next validation or epoch's end, which saves a collective a step. Other options go to Lightning's Trainer.
        """
        from tftexp.rank.lightning.trainer import make_trainer

        return make_trainer(self, monitor, mode, patience, loggers, stop_within_epoch, options)

    def shard(self, loader: DataLoader, *, train: bool = True) -> ShardedLoader:
        """This rank's part of each of `loader`'s batches, which are those of all ranks together.

        In training every rank gets as many batches as the loader has. With `train=False` each sample goes to exactly
        one rank, so ranks may get different numbers of batches, or none.
        """
        return ShardedLoader(self, loader, train)

    def wrap(self, model: torch.nn.Module) -> DataParallelModule:
        """The model on this rank's device, with its gradients reduced over the parts that `shard` gave all ranks."""
        return DataParallelModule(self, model)

    def _mean(self, value: Any, weight: Any, step: int, operation: str) -> float:
        row = [0.0, 0.0, step] if value is None else [_number(value), _number(weight), step]
        if not 0 <= row[1] < math.inf:
            raise InputError(f"{operation} needs a weight of 0 or more, such as a sample count; got {weight!r}.")
        rows = [part.tolist() for part in self._group.exchange(torch.tensor(row, dtype=torch.float64), operation)]
        self._note_progress()
        if len({part[2] for part in rows}) > 1:
            raise RuntimeError(f"the ranks reported different steps: {[int(part[2]) for part in rows]}")
        return weighted_mean([(part[0], part[1]) for part in rows])

    def _tell(self, message: Metrics | Attribute) -> None:
        self._note_progress()
        if self.rank == 0 and self._link is not None:
            self._link.send(message)

    def _note_progress(self) -> None:
        if self._watch is not None:
            self._watch.progress += 1


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, torch.Tensor) else value)


_current: Trial | None = None


def set_current(trial: Trial) -> None:
    global _current
    _current = trial


def current_trial() -> Trial:
    """The trial that this process is a rank of, for a Hydra app's own `main(cfg)`.

    Outside a launch it is a lone rank that is never pruned, so the same app also runs without `-m`.
    """
    if _current is not None:
        return _current
    from hydra.core.hydra_config import HydraConfig

    folder = Path(HydraConfig.get().runtime.output_dir) if HydraConfig.initialized() else Path.cwd()
    spec = Spec(b"", None, {}, folder, seed=0, shards=None, direction="minimize", cwd="", sys_path=[], env={})
    group = Group(0, 1, torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu"), trail=None)
    if not torch.distributed.is_initialized():
        group.open_default()
    return Trial(spec, OmegaConf.create(), group, local_rank=0, link=None, watch=None)
