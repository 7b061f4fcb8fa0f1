"""Find out which GPUs a node's ranks can really use, without starting CUDA in the process that asks."""

import multiprocessing
import os
import re
from collections.abc import Callable
from dataclasses import replace

import torch

from tftexp.runner.ipc.messages import Gpus
from tftexp.runner.launch import gpu_driver

_NO_DEVICE = "No CUDA GPUs are available"
"""Torch's words when the driver works and this process is given no GPU, as in a Slurm job that asked for none."""


def probe_gpus() -> Gpus:
    """Torch's own count comes from the driver's management library, which also counts GPUs that CUDA cannot start."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Gpus()
    if not torch.backends.cuda.is_built():
        return Gpus(warning=_explained("it is a CPU build")) if gpu_driver.is_installed() else Gpus()
    return _in_fork(_probe)


def _probe() -> Gpus:
    # Torch elastic's agent counts too, before it forks the ranks. Without the management library, as under MIG,
    # counting starts CUDA, and CUDA does not survive a fork.
    if torch.cuda.device_count() == 0:
        return _explain_absence() if gpu_driver.is_installed() else Gpus()
    forked = _in_fork(_start_cuda)
    return forked if forked.count else replace(_start_cuda(), survives_fork=False)


def _explain_absence() -> Gpus:
    """A broken driver also gives a count of 0. A cluster's CPU nodes often have the driver's files and no GPU."""
    error = _start_cuda().error or _explained(_NO_DEVICE)
    is_broken = gpu_driver.is_loaded() and _NO_DEVICE not in error
    return Gpus(error=error) if is_broken else Gpus(warning=error)


def _start_cuda() -> Gpus:
    try:
        torch.cuda.init()
        cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    except RuntimeError as error:
        return Gpus(error=_explained(" ".join(str(error).split())[:300]))
    unfit = {
        index: _explained(f"it has no kernels for GPU {index}, a {card.name}")
        for index, card in enumerate(cards)
        if not _has_kernels(card.major, card.minor)
    }
    memory = min((card.total_memory for card in cards), default=0)
    return Gpus(len(cards), memory, mig=any("MIG" in card.name for card in cards), unfit=unfit)


def _has_kernels(major: int, minor: int) -> bool:
    """Torch only warns. Machine code (sm) runs on later cards of its generation, and PTX (compute) on all later."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for kind, built_major, built_minor in targets:
        if (int(built_major), int(built_minor)) <= (major, minor) and (kind == "compute" or int(built_major) == major):
            return True
    return not targets  # ROCm names its targets in another way.


def _explained(cause: str) -> str:
    return f"torch {torch.__version__} cannot use the GPUs: {cause.rstrip('.')}. {gpu_driver.advice()}"


def _in_fork(function: Callable[[], Gpus]) -> Gpus:
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=lambda: writer.send(function()))
    with reader:
        with writer:
            process.start()
        try:
            gpus: Gpus = reader.recv()
        except EOFError:
            gpus = Gpus(error=_explained("the process that started CUDA crashed"))
    process.join()
    return gpus
