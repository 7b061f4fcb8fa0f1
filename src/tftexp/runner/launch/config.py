"""The `ddp` config group."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tftexp.config import require


@dataclass
class DDPConfig:
    nproc: Any = "auto"
    """Ranks of one trial on each node. `auto` is one a GPU, or else one a CPU core up to 4."""
    accelerator: str = "auto"
    """`auto`, `cpu` or `cuda`."""
    gpus: list[int] | None = None
    """The CUDA devices to use; null for all that are visible. One that is named twice gets two ranks."""
    shards: int | None = None
    """Cut each batch into this many logical shards, so that any rank count that divides it gives the same bits."""
    start: str = "warm"
    """`warm` forks ranks from a preloaded server; `exec` starts new interpreters through torchrun's entry point."""
    timeout: float = 1800.0
    """Seconds without an optimiser step, report or log call on any rank after which a trial counts as hung."""
    check_ranks: bool = True
    """Fail a trial whose ranks have different weights or made different collective calls."""
    nnodes: int | None = None
    """Nodes of one trial; null reads Slurm's or Kubeflow's environment, and is 1 outside them."""
    node_rank: int | None = None
    """This node's number. Node 0 drives the sweep."""
    rdzv_endpoint: str | None = None
    """`host:port` of node 0."""

    def __post_init__(self) -> None:
        check = partial(require, "ddp", self)
        check("nproc", self.nproc == "auto" or (type(self.nproc) is int and self.nproc > 0), "auto, or 1 or more")
        check("accelerator", self.accelerator in ("auto", "cpu", "cuda"), "auto, cpu or cuda")
        check("gpus", self.gpus is None or min(self.gpus, default=-1) >= 0, "a list of device numbers, such as [0,1]")
        check("shards", self.shards is None or self.shards > 0, "null, or 1 or more")
        check("start", self.start in ("warm", "exec"), "warm or exec")
        check("timeout", self.timeout > 0, "a positive number of seconds")
        check("nnodes", self.nnodes is None or self.nnodes > 0, "null, or 1 or more")
        check("node_rank", self.node_rank is None or self.node_rank >= 0, "0 to ddp.nnodes - 1")
