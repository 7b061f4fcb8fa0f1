"""The one place where gradients are combined across shards and ranks.

Torch's DistributedDataParallel averages ranks equally and in an order that follows their number. Here each
micro-batch is weighted by its size and may be empty, a parameter may go unused, and under `ddp.shards` the order of
additions is fixed.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tftexp import torch_internals
from tftexp.errors import InputError
from tftexp.runner.rank.context import STOCK_ROUTE, RankContext
from tftexp.runner.rank.overlap import OverlappedSums, Weight, check_dense, large_parameters, on_gradient, weighted_

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class Reducer:
    """Call `begin` before each micro-batch's backward pass and `add_shard` after it, then `all_reduce` on all ranks."""

    def __init__(self, trial: RankContext, model: nn.Module) -> None:
        """Collective: it gives every rank the weights of rank 0."""
        self._trial, self._model = trial, model
        self._parameters = list(model.parameters())
        self._rows: dict[int, Tensor] = {}
        self._all_used = False
        state = [*self._parameters, *self.buffers()]
        if any(map(nn.parameter.is_lazy, state)):
            raise InputError("The model has lazy layers with no shape yet. Call it once on a batch before training.")
        layout = zlib.crc32(repr([(tensor.shape, tensor.dtype) for tensor in state]).encode())
        if len(trial.gather(layout).unique()) > 1:
            raise InputError("The ranks built different models. Build the model from cfg alone, the same on all ranks.")
        if any(parameter.is_complex() for parameter in self._parameters):
            raise InputError(
                f"The model has complex parameters. Store them as real ones with torch.view_as_real, or {STOCK_ROUTE}."
            )
        double = any(parameter.dtype == torch.float64 for parameter in self._parameters)
        self._dtype = torch.float64 if double else torch.float32
        self._broadcast(state)
        trial._helper_state.replicas.declare(model)
        trial._helper_state.has_batch_norm |= any(isinstance(module, _BATCH_NORMS) for module in model.modules())
        overlaps = trial.world_size > 1 and trial.shards is None
        self._large = OverlappedSums(trial, large_parameters(self._parameters) if overlaps else [], self._dtype)
        self._hooks = list(self._large.handles)

    def close(self) -> None:
        """Leave the model without hooks, so that it can be trained by other means."""
        for hook in self._hooks:
            hook.remove()

    def buffers(self) -> list[Tensor]:
        """Those that a checkpoint holds. The others are constants, or caches whose size may differ between ranks."""
        return [buffer for module in self._model.modules() for buffer in torch_internals.persistent_buffers(module)]

    def share_buffers(self) -> None:
        """Collective: give every rank the buffers of rank 0, such as batch norm's running statistics."""
        self._broadcast(self.buffers())

    def stash_grads(self) -> list[tuple[nn.Parameter, Tensor]]:
        """Remove the gradients accumulated from earlier batches, for `all_reduce` to add back."""
        earlier = [(parameter, parameter.grad) for parameter in self._parameters if parameter.grad is not None]
        for parameter, _ in earlier:
            parameter.grad = None
        return earlier

    def begin(self, weight: Weight) -> None:
        """Large gradients then set off as soon as they are ready."""
        self._large.begin(weight)

    @torch.no_grad()
    def add_shard(self, shard: int, weight: Weight, loss: Tensor | float = 0.0) -> None:
        """Move the gradients, apart from large ones, into one row for the shard, multiplied by `weight`.

        The row holds the gradients, a flag for each parameter that has one, the loss, and a 1 that sums the weights.
        """
        trained = self._trained()
        used = [parameter.grad is not None for parameter in trained]
        dense = []
        for parameter in (parameter for parameter in trained if parameter not in self._large):
            dense.append(torch.zeros_like(parameter) if parameter.grad is None else parameter.grad)
            check_dense(dense[-1])
            parameter.grad = None
        if not isinstance(weight, Tensor) and weight == 0:
            return
        self._all_used |= all(used)
        tail = torch.ones(len(used) + 2, dtype=self._dtype, device=self._trial.device)
        if not all(used):
            tail[:-2].copy_(torch.tensor(used, device="cpu"), non_blocking=True)
        tail[-2].fill_(loss)  # Assigning a number would wait for a GPU.
        self._rows[shard] = weighted_(torch_internals.flatten([*dense, tail]), weight)

    @torch.no_grad()
    def all_reduce(self, earlier: Iterable[tuple[nn.Parameter, Tensor]] = ()) -> Tensor:
        """Collective: give the parameters the weighted mean of all shards' gradients, and return the mean loss."""
        trained = self._trained()
        small = [parameter for parameter in trained if parameter not in self._large]
        large_sums = list(self._large.finish())
        tail = torch.empty(len(trained) + 2, dtype=self._dtype, device=self._trial.device)
        total = self._sum(sum(parameter.numel() for parameter in small) + len(tail))
        divisor = total[-1].clamp(min=torch.finfo(self._dtype).tiny)
        *grads, tail = torch_internals.unflatten(total / divisor, [*small, tail])
        means = dict(zip(small, grads, strict=True)) | {one: summed.div_(divisor) for one, summed in large_sums}
        # Reading the flags waits for a GPU, so it is skipped when this rank alone has used every parameter.
        used = [True] * len(trained) if self._all_used else tail[:-2].tolist()
        for parameter in itertools.compress(trained, used):
            grad = means[parameter]
            fits = parameter.dtype == grad.dtype and parameter.is_contiguous()
            parameter.grad = grad if fits else torch.empty_like(parameter).copy_(grad)
        for parameter, grad in earlier:
            parameter.grad = grad if parameter.grad is None else grad.add_(parameter.grad)
        self._rows, self._all_used = {}, False
        return tail[-2].clone()

    def _trained(self) -> list[nn.Parameter]:
        return [parameter for parameter in self._parameters if parameter.requires_grad]

    def _sum(self, length: int) -> Tensor:
        trial = self._trial
        per_rank = (trial.shards or trial.world_size) // trial.world_size
        rows = [
            self._rows[shard] if shard in self._rows else torch.zeros(length, dtype=self._dtype, device=trial.device)
            for shard in range(trial.rank * per_rank, (trial.rank + 1) * per_rank)
        ]
        if trial.shards is None:
            if trial.world_size > 1:
                dist.all_reduce(rows[0])
            return rows[0]
        # Rows are added pairwise in one fixed tree, whichever ranks hold them. While each rank holds an even number of
        # rows, no pair spans two ranks, so those levels need no communication.
        while len(rows) % 2 == 0:
            rows = _add_pairs(rows)
        if trial.world_size > 1:
            own = torch.stack(rows)
            gathered = [torch.empty_like(own) for _ in range(trial.world_size)]
            dist.all_gather(gathered, own)
            rows = list(itertools.chain.from_iterable(gathered))
        while len(rows) > 1:
            rows = _add_pairs(rows)
        return rows[0]

    @torch.no_grad()
    def _broadcast(self, tensors: list[Tensor]) -> None:
        if self._trial.world_size == 1:
            return
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
            alike = [tensor for tensor in tensors if tensor.dtype == dtype]
            flat = torch.cat([tensor.reshape(-1) for tensor in alike])
            dist.broadcast(flat.view(torch.uint8), src=0)
            for tensor, value in zip(alike, torch_internals.unflatten(flat, alike), strict=True):
                tensor.data.copy_(value)  # Through .data, since a graph kept for a second backward pass may hold it.


def _add_pairs(rows: list[Tensor]) -> list[Tensor]:
    return [rows[i] + rows[i + 1] if i + 1 < len(rows) else rows[i] for i in range(0, len(rows), 2)]


class ReducerOnBackward(Reducer):
    """Reduces at the end of every backward pass that reaches the model, for code that calls `backward()` itself."""

    def __init__(self, trial: RankContext, model: nn.Module, weight: Callable[[], float]) -> None:
        self._weight, self._queued, self.reductions = weight, False, 0
        # These hooks come first, so that a pass has begun when its first large gradient arrives.
        hooked = [one for one in model.parameters() if one.is_floating_point() and not nn.parameter.is_lazy(one)]
        hooks = [on_gradient(parameter, self._queue) for parameter in hooked if trial.world_size > 1]
        super().__init__(trial, model)
        self._hooks += hooks
        self._has_buffers = bool(self.buffers())

    def reduce(self) -> None:
        # Gradients accumulated from earlier batches are equal on all ranks, so the mean leaves them as they are.
        if not self._queued:
            self.begin(self._weight())
        self._queued, self.reductions = False, self.reductions + 1
        self.add_shard(self._trial.rank, self._weight())
        self.all_reduce()
        if self._has_buffers:
            self.share_buffers()

    def _queue(self, _: Tensor) -> None:
        if not self._queued:
            self._queued = True
            self.begin(self._weight())
            torch_internals.call_after_backward(self.reduce)
