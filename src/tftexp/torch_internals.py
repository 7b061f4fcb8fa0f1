"""Every private name of torch that tftexp uses, apart from the hooks that its `nn.Module` subclasses override.

Each is looked up when it is called and not on import, so a change in torch cannot stop a saved model from loading.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn

DDP_PARAMETER_CHECK = "_verify_params_across_processes"
"""The function in `torch.distributed` by which DistributedDataParallel compares the ranks' models."""
DDP_JOIN_SHADOW = "_match_unused_params_allreduce"
"""The method by which a rank under DDP's `join` matches a collective that the others make from native code."""
SINGLE_TENSOR_COLLECTIVES = (
    *("_allgather_base", "_reduce_scatter_base"),
    *("all_gather_single", "reduce_scatter_single", "all_to_all_single"),
)
"""The methods of a process group behind `all_gather_into_tensor` and its kin, by their older and newer names."""


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Whether the CPU has instructions for it. oneDNN also emulates them with plain AVX-512, which is slower."""
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())


def preload_for_optimizers() -> None:
    """Import what an optimiser imports on first use, which would otherwise cost each trial over a second."""
    with suppress(ImportError):
        importlib.import_module("torch._dynamo")


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat` of the flattened tensors, in one native call however many there are."""
    return torch._utils._flatten_dense_tensors(tensors)


def unflatten(flat: Tensor, like: Sequence[Tensor]) -> Sequence[Tensor]:
    """Views of `flat` with the shapes of `like`."""
    return torch._utils._unflatten_dense_tensors(flat, like)


def persistent_buffers(module: nn.Module) -> list[Tensor]:
    """The module's own buffers that its state dict holds."""
    skipped = module._non_persistent_buffers_set
    return [buffer for name, buffer in module._buffers.items() if buffer is not None and name not in skipped]


def is_fsdp_shard(parameter: Tensor) -> bool:
    """Whether FullyShardedDataParallel has made this ordinary parameter a view of the rank's shard."""
    return getattr(parameter, "_fsdp_flattened", False)


def child_names(module: nn.Module) -> list[str]:
    """Unlike `named_children`, this gives every name of a child that has several."""
    return list(module._modules)


def call_after_backward(callback: Callable[[], None]) -> None:
    """From a gradient hook: run `callback` when the current backward pass has ended."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)
