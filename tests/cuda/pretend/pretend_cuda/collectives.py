"""One gloo group stands in for both backends, and is given the devices' memory as CPU tensors."""

import functools

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only

from pretend_cuda.counts import operations
from pretend_cuda.kernels import on_host


def on_host_memory(collective):
    @functools.wraps(collective)
    def call(group, *arguments, **options):
        devices = {one.device for one in tree_leaves(arguments) if isinstance(one, torch.Tensor)}
        if any(device.type == "cuda" for device in devices):
            if devices != {torch.device("cuda", torch.cuda.current_device())}:
                raise RuntimeError(f"A collective's tensors must be on this rank's GPU, but are on {devices}")
            operations["nccl"] += 1
        work = collective(group, *tree_map_only(torch.Tensor, on_host, arguments), **options)
        work.wait()  # The CPU tensors do not keep the memory alive.
        return work

    return call


def play_nccl_with_gloo():
    start = dist.init_process_group
    for module in (dist, dist.distributed_c10d):
        module.init_process_group = lambda backend=None, **options: start("gloo", **options)
    for name in ("allreduce", "allgather", "broadcast"):
        setattr(dist.ProcessGroup, name, on_host_memory(getattr(dist.ProcessGroup, name)))
