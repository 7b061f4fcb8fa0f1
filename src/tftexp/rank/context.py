"""What the helpers of a trial need from it. `Trial` creates the helpers, so they cannot import it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch
from omegaconf import DictConfig


@dataclass(eq=False)
class FitRecord:
    """What a later fit in the same trial must know of this one."""

    saves_checkpoints: bool
    next_report_step: int = 0


@dataclass
class HelperState:
    """What the helpers of one trial tell each other."""

    micro_batch_size: int = 1
    """The samples that `trial.shard` gave this rank last, by which `trial.wrap` weights the rank's gradient."""
    fits: list[FitRecord] = field(default_factory=list)
    """The fits that `trial.trainer` has started, in order."""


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
