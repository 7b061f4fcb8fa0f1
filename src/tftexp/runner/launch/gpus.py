"""Find out which GPUs a node's ranks can really use, without starting CUDA in the process that asks."""

import multiprocessing
import os
from collections.abc import Callable
from dataclasses import replace

import torch

from tftexp.runner.ipc.messages import Gpus


def probe_gpus() -> Gpus:
    """Torch's own count comes from the driver's management library, which also counts GPUs that CUDA cannot start."""
    if not torch.backends.cuda.is_built() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Gpus()
    return _in_fork(_probe)


def _probe() -> Gpus:
    # Torch elastic's agent counts too, before it forks the ranks. Without the management library, as under MIG,
    # counting starts CUDA, and CUDA does not survive a fork.
    if torch.cuda.device_count() == 0:
        return Gpus()
    forked = _in_fork(_start_cuda)
    return forked if forked.count else replace(_start_cuda(), survives_fork=False)


def _start_cuda() -> Gpus:
    try:
        torch.cuda.init()
        cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    except RuntimeError as error:
        return Gpus(error=" ".join(str(error).split())[:300])
    return Gpus(len(cards), min(card.total_memory for card in cards), mig=any("MIG" in card.name for card in cards))


def _in_fork(function: Callable[[], Gpus]) -> Gpus:
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=lambda: writer.send(function()))
    with reader:
        with writer:
            process.start()
        try:
            found: Gpus = reader.recv()
        except EOFError:
            found = Gpus(error="the process that started CUDA crashed")
    process.join()
    return found
