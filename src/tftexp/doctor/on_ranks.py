"""What the doctor runs on the ranks."""

from __future__ import annotations

import itertools
import statistics
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tftexp.forecast.pipeline import jobs

if TYPE_CHECKING:
    from omegaconf import DictConfig

    from tftexp import Trial

_SUMMED_NUMBERS = 1 << 22


def time_collective(cfg: DictConfig, trial: Trial) -> float:
    """The milliseconds that a sum of 16 MB over all ranks takes."""
    import torch

    for _ in range(2):  # The first sum also connects the ranks.
        numbers, start = torch.full((_SUMMED_NUMBERS,), trial.rank + 1.0, device=trial.device), time.perf_counter()
        torch.distributed.all_reduce(numbers)
        right = bool((numbers == trial.world_size * (trial.world_size + 1) / 2).all())
        if not right:
            raise RuntimeError("the sum over the ranks is wrong")
    return 1000 * (time.perf_counter() - start)


def time_fit(cfg: DictConfig, trial: Trial, *, panel_dir: Path) -> dict[str, Any]:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    # The host runs ahead of a GPU only until its queue is full, so the later steps have the GPU's pace too.
    ends: list[float] = []
    register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter()))
    with warnings.catch_warnings(record=True) as caught:
        jobs.train(cfg, trial, panel_dir=panel_dir)
    if len(ends) < 2:
        raise FloatingPointError("nearly every step overflowed, and was skipped")
    steps = [after - before for before, after in itertools.pairwise(ends)]
    fallback = next((str(one.message) for one in caught if "cannot be played back" in str(one.message)), None)
    return {"step_seconds": statistics.median(steps[len(steps) // 2 :]), "fallback": fallback}
