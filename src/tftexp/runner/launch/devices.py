"""Count a node's devices and divide them into slots, one for each trial that runs at a time."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tftexp.errors import InputError
from tftexp.runner.ipc.messages import Placement, Ready
from tftexp.runner.launch.config import DDPConfig

# Beyond this, each CPU rank's share of a usual batch is too small to pay for the reduction; threads do better.
_MOST_AUTO_CPU_RANKS = 4
_MOST_AUTO_TRIALS_A_GPU = 8
_AUTO_BYTES_A_TRIAL = 4 << 30
"""Of GPU memory: a small model's activations, and a CUDA context of about half a gigabyte."""
_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""Of cgroup versions 2 and 1. Together, each one's files hold the quota and its period."""


def visible_devices(gpus: Sequence[int]) -> dict[str, str]:
    """The environment variables that leave only these of the devices that this process sees."""
    # ROCm reads CUDA's variable only if its own is not set.
    variables = [name for name in ("HIP_VISIBLE_DEVICES",) if name in os.environ] + ["CUDA_VISIBLE_DEVICES"]
    names = os.environ.get(variables[0])
    chosen = (names.split(",")[gpu].strip() if names else str(gpu) for gpu in dict.fromkeys(gpus))
    return dict.fromkeys(variables, ",".join(chosen))


def count_cores(cgroup: Path = _CGROUP) -> int:
    """The cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No quota is written as "max" or -1.
            quota, period = map(int, " ".join((cgroup / file).read_text() for file in files).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def count_slots(ddp: DDPConfig, nodes: Sequence[Ready]) -> int:
    """`n_jobs=auto`: how many trials of a small model the devices can train side by side."""
    nproc, gpus = 1 if ddp.nproc == "auto" else ddp.nproc, _usable_gpus(ddp, nodes)
    by_cores = max(1, min(node.cores for node in nodes) // nproc)
    if not gpus:
        return by_cores
    # Each rank of a small model keeps one core busy with launching operations, and its GPU mostly idle.
    sharing = min(_MOST_AUTO_TRIALS_A_GPU, min(node.gpus.memory for node in nodes) // _AUTO_BYTES_A_TRIAL)
    groups = max(1, len(gpus) // nproc)
    return groups * max(1, min(sharing, by_cores // groups))


def plan_slots(ddp: DDPConfig, nodes: Sequence[Ready], count: int, endpoint: tuple[str, int] | None) -> list[Placement]:
    """`count` placements, which share GPUs only if there are too few. Every node gives as much as the smallest has."""
    gpus, mig = _usable_gpus(ddp, nodes), any(node.gpus.mig for node in nodes)
    cores = min(node.cores for node in nodes)
    nproc = ddp.nproc
    if nproc == "auto":
        most = max(1, len(gpus) // count if gpus else min(cores // count, _MOST_AUTO_CPU_RANKS))
        nproc = next((n for n in range(most, 0, -1) if not ddp.shards or ddp.shards % (n * len(nodes)) == 0), 1)
    if gpus and nproc > len(gpus):
        raise InputError(
            f"ddp.nproc={nproc} needs {nproc} GPUs, but there are {len(gpus)}. Lower it, or set ddp.accelerator=cpu."
        )
    if ddp.shards and ddp.shards % (nproc * len(nodes)):
        raise InputError(
            f"ddp.shards={ddp.shards} cannot be divided among {nproc * len(nodes)} ranks. "
            "Set ddp.nproc to a divisor of it."
        )
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(asked) if asked.isdigit() and int(asked) else max(1, cores // (nproc * count))
    host, port = endpoint or ("127.0.0.1", 0)
    groups = [tuple(gpus[first : first + nproc]) for first in range(0, len(gpus) - nproc + 1, nproc)] or [()]
    return [
        Placement(
            nproc,
            len(nodes),
            threads=1 if ddp.shards else threads,  # The thread count changes the order of sums, and so the bits.
            gpus=(own := groups[slot % len(groups)]),
            # NCCL refuses two ranks on one card, and MIG instances are parts of one card.
            nccl=len(set(own)) == nproc and not (mig and nproc > 1),
            store_host=host,
            store_port=port and port + 1 + slot,
        )
        for slot in range(count)
    ]


def _usable_gpus(ddp: DDPConfig, nodes: Sequence[Ready]) -> list[int]:
    if ddp.accelerator == "cpu":
        return []
    visible = min(node.gpus.count for node in nodes)
    chosen = list(ddp.gpus or range(visible))
    errors = [error for node in nodes for error in (node.gpus.error, *map(node.gpus.unfit.get, chosen)) if error]
    if errors:
        raise InputError(f"{errors[0]} To train without them, set ddp.accelerator=cpu.")
    if ddp.accelerator == "cuda" and not visible:
        raise InputError("ddp.accelerator=cuda, but torch finds no GPU. Use ddp.accelerator=auto or cpu.")
    if ddp.gpus and max(ddp.gpus) >= visible:
        raise InputError(f"ddp.gpus={ddp.gpus}, but torch finds {visible} GPU(s). Remove it, or name those it finds.")
    return chosen
