"""Random streams named by what they are for, so that no draw depends on the rank that makes it or on earlier draws."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def reseed(*key: int | str, device: torch.device = CPU) -> None:
    """Start the global generators of Python, NumPy and torch on the stream named `key`."""
    digest = _digest(key)
    # NumPy and torch share an algorithm, so one seed would give both the same draws.
    random.seed(int.from_bytes(digest[:4]))
    np.random.seed(int.from_bytes(digest[4:8]))
    # Not torch.manual_seed, which visits every backend and is too slow to call for each sample.
    torch.default_generator.manual_seed(int.from_bytes(digest[8:]))
    reseed_gpu(*key, device=device)


def reseeded_device(module: torch.nn.Module, device: torch.device) -> torch.device:
    """The device whose generator may be reseeded at each step of this module.

    After every reseeding, cuDNN builds an RNN's dropout state again and waits for the GPU. So for such a module the
    answer is the CPU, and the caller seeds the GPU only now and then.
    """
    has_state = any(isinstance(layer, torch.nn.RNNBase) and layer.dropout > 0 for layer in module.modules())
    return CPU if has_state else device


def reseed_gpu(*key: int | str, device: torch.device) -> None:
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(int.from_bytes(_digest(key)[8:]))


def _digest(key: tuple[int | str, ...]) -> bytes:
    return hashlib.blake2b("/".join(map(str, key)).encode(), digest_size=16).digest()


@contextmanager
def seeded(*key: int | str, device: torch.device = CPU) -> Iterator[None]:
    """Draw from the stream named `key` inside the block, and leave the global generators as they were."""
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    cuda_state = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    reseed(*key, device=device)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
        if cuda_state is not None:
            torch.cuda.set_rng_state(cuda_state, device)


class RankNoise:
    """Switches torch's generators between the stream that all ranks share and one that is this rank's own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._shared: tuple[torch.Tensor, torch.Tensor | None] | None = None
        self._key: tuple[int | str, ...] = ()
        self._paused = False

    def own(self, *key: int | str) -> None:
        if self._shared is None:
            cuda_state = torch.cuda.get_rng_state(self._device) if self._device.type == "cuda" else None
            self._shared = torch.get_rng_state(), cuda_state
            reseed_gpu(*key, device=self._device)  # Only now, since that can be slow.
        torch.default_generator.manual_seed(int.from_bytes(_digest(key)[8:]))
        self._key = key

    def share(self) -> None:
        """Go on with the shared stream where it was left."""
        if self._shared is not None:
            (cpu_state, cuda_state), self._shared = self._shared, None
            torch.set_rng_state(cpu_state)
            if cuda_state is not None:
                torch.cuda.set_rng_state(cuda_state, self._device)

    def before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """An optimiser that draws, as SGLD does, must make the same step on all ranks. None of torch's own draws."""
        if self._shared is not None and not type(optimizer).__module__.startswith("torch.optim"):
            self.share()
            self._paused = True

    def after_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if self._paused and not type(optimizer).__module__.startswith("torch.optim"):
            self._paused = False
            self.own(*self._key, "stepped")
