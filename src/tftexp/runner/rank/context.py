"""What the helpers of a trial need from it. `Trial` creates the helpers, so they cannot import it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch
from omegaconf import DictConfig

from tftexp.runner.rank.group import Group
from tftexp.runner.rank.optional_settings import SettingsInUse
from tftexp.runner.rank.replicas import Replicas
from tftexp.runner.rank.seeding import RankNoise

STOCK_ROUTE = "use Lightning's own Trainer with tftexp.PruningCallback(METRIC)"
"""The way to run what `trial.trainer` refuses."""


@dataclass(eq=False)
class FitRecord:
    """What a later fit in the same trial must know of this one."""

    saves_checkpoints: bool
    next_report_step: int = 0


@dataclass
class HelperState:
    """What the helpers of one trial tell each other."""

    group: Group
    replicas: Replicas
    micro_batch_size: int = 1
    """The samples that `trial.shard` gave this rank last, by which `trial.wrap` weights the rank's gradient."""
    fits: list[FitRecord] = field(default_factory=list)
    """The Lightning fits that have started, in order."""
    has_batch_norm: bool = False
    """Whether a model normalises each micro-batch, which then needs two samples."""
    sharded_loaders: int = 0
    lone_fits: int = 0
    """Those of a stock Trainer that ran on this rank alone."""

    settings: SettingsInUse | None = None
    """Where the config has settings that a task may ignore."""

    def __post_init__(self) -> None:
        self.noise = RankNoise(self.group.device)

    def add_fit(self, fit: FitRecord) -> int:
        """Return its first step. Several fits in a trial, such as folds, must not report the same steps."""
        fit.next_report_step = max((earlier.next_report_step for earlier in self.fits), default=0)
        self.fits.append(fit)
        return fit.next_report_step


class RankContext(Protocol):
    """One rank of a trial. `Trial` implements it, and documents the members."""

    number: int | None
    rank: int
    local_rank: int
    world_size: int
    device: torch.device
    seed: int
    shards: int | None
    dir: Path
    checkpoint_dir: Path
    config: DictConfig
    direction: str
    processed: Counter[str]
    _helper_state: HelperState

    def mean(self, value: Any, weight: Any = 1.0) -> float: ...

    def gather(self, tensor: Any) -> torch.Tensor: ...

    def report(self, value: Any, step: int, weight: Any = 1.0) -> float: ...

    def log(self, metrics: Mapping[str, Any], step: int) -> None: ...

    def set_user_attr(self, key: str, value: Any) -> None: ...

    def _check_weights(self, when: str) -> None: ...

    def _warn(self, text: str) -> None: ...


_launched: RankContext | None = None


def set_launched_trial(trial: RankContext) -> None:
    global _launched
    _launched = trial


def launched_trial() -> RankContext | None:
    """The trial that this process was launched for, if any."""
    return _launched
