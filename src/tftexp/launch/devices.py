"""Count a node's devices and divide them into slots, one for each trial that runs at a time."""

import math
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from tftexp.errors import InputError
from tftexp.ipc.messages import Placement, Ready
from tftexp.launch.config import DDPConfig

# Beyond this, each CPU rank's share of a usual batch is too small to pay for the reduction; threads do better.
_MOST_AUTO_CPU_RANKS = 4


def has_gpus() -> bool:
    """Whether torch is likely to find a GPU, without importing it. The fork server makes the real count."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    driver = any(Path(path).exists() for path in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))
    return driver and not hidden and "+cpu" not in version("torch")


def visible_devices(gpus: Sequence[int]) -> str:
    """The CUDA_VISIBLE_DEVICES that leaves only these of the devices that this process sees."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    return ",".join(names.split(",")[gpu].strip() if names else str(gpu) for gpu in gpus)


def survives_fork() -> bool:
    """torch cannot count MIG instances without starting CUDA, which forked ranks then cannot use."""
    return "MIG-" not in os.environ.get("CUDA_VISIBLE_DEVICES", "")


def count_cores() -> int:
    """The cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def plan_slots(ddp: DDPConfig, nodes: Sequence[Ready], count: int, endpoint: tuple[str, int] | None) -> list[Placement]:
    """`count` placements that share no GPU. Every node gives as much as the smallest has."""
    gpus = _usable_gpus(ddp, min(node.gpus for node in nodes))
    cores = min(node.cores for node in nodes)
    nproc = ddp.nproc
    if nproc == "auto":
        most = max(1, len(gpus) // count if gpus else min(cores // count, _MOST_AUTO_CPU_RANKS))
        nproc = next((n for n in range(most, 0, -1) if not ddp.shards or ddp.shards % (n * len(nodes)) == 0), 1)
    if gpus and nproc * count > len(gpus):
        raise InputError(
            f"{count} trial(s) at a time with ddp.nproc={nproc} need {nproc * count} GPUs, but there are {len(gpus)}. "
            "Lower ddp.nproc or n_jobs, or set ddp.accelerator=cpu."
        )
    if ddp.shards and ddp.shards % (nproc * len(nodes)):
        raise InputError(
            f"ddp.shards={ddp.shards} cannot be divided among {nproc * len(nodes)} ranks. "
            "Set ddp.nproc to a divisor of it."
        )
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(asked) if asked.isdigit() and int(asked) else max(1, cores // (nproc * count))
    host, port = endpoint or ("127.0.0.1", 0)
    return [
        Placement(
            nproc,
            len(nodes),
            threads=1 if ddp.shards else threads,  # The thread count changes the order of sums, and so the bits.
            gpus=tuple(gpus[slot * nproc : (slot + 1) * nproc]),
            store_host=host,
            store_port=port and port + 1 + slot,
        )
        for slot in range(count)
    ]


def _usable_gpus(ddp: DDPConfig, visible: int) -> list[int]:
    if ddp.accelerator == "cpu":
        return []
    if ddp.accelerator == "cuda" and not visible:
        raise InputError("ddp.accelerator=cuda, but torch finds no GPU. Use ddp.accelerator=auto or cpu.")
    if ddp.gpus and max(ddp.gpus) >= visible:
        raise InputError(f"ddp.gpus={ddp.gpus}, but torch finds {visible} GPU(s). Remove it, or name those it finds.")
    return list(ddp.gpus or range(visible))
