"""Sum a large model's large gradients over the ranks while the backward pass still runs.

Each is summed in place with a collective of its own, so unlike DistributedDataParallel this needs no buckets to copy
into and out of. All ranks must start those collectives in one order, which they learn from the first backward pass.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tftexp.errors import InputError
from tftexp.runner.rank.context import STOCK_ROUTE, RankContext

Weight = float | Tensor
"""How much a micro-batch counts. A tensor on a GPU is never read, since that would wait for the GPU."""

LARGE_PARAMETER, LARGE_MODEL = 1 << 17, 1 << 21
"""In weights. Below these, a further collective costs more than overlapping it saves."""


def large_parameters(parameters: list[nn.Parameter]) -> list[nn.Parameter]:
    large = [one for one in parameters if one.numel() >= LARGE_PARAMETER and one.is_floating_point()]
    return large if sum(one.numel() for one in large) >= LARGE_MODEL else []


def weighted_(gradient: Tensor, weight: Weight) -> Tensor:
    """In place. With a weight of 0, even NaN counts for nothing."""
    if isinstance(weight, Tensor):
        return gradient.mul_(weight).masked_fill_(weight == 0, 0)
    return gradient.mul_(weight) if weight else gradient.zero_()


def on_gradient(parameter: nn.Parameter, hook: Callable[[Tensor], None]) -> Any:
    trained = parameter.requires_grad  # A frozen one takes no hook, but may be thawed later.
    handle = parameter.requires_grad_(True).register_post_accumulate_grad_hook(hook)
    parameter.requires_grad_(trained)
    return handle


def check_dense(gradient: Tensor) -> None:
    if gradient.is_sparse:
        raise InputError(
            "The model has sparse gradients. Pass sparse=False to its embeddings, or train with DDP itself: "
            f"in Lightning, {STOCK_ROUTE}."
        )


class OverlappedSums:
    """Call `begin` before a backward pass and `finish` after it. A rank that makes none calls only `finish`."""

    def __init__(self, trial: RankContext, parameters: list[nn.Parameter], dtype: torch.dtype) -> None:
        self._trial, self._parameters, self._dtype = trial, parameters, dtype
        self._index = {id(parameter): index for index, parameter in enumerate(parameters)}
        self._early: list[int] | None = None
        """The parameters that may start during the backward pass, in order; None until that is learnt."""
        self._weight: Weight | None = None
        self._arrived: Counter[int] = Counter()
        self._started: dict[int, tuple[Tensor, Any]] = {}
        self._waiting: list[int] = []
        self.handles = [on_gradient(parameter, self._arrive) for parameter in parameters]

    def __contains__(self, parameter: nn.Parameter) -> bool:
        return id(parameter) in self._index

    def begin(self, weight: Weight) -> None:
        self._weight = weight
        self._waiting = [index for index in reversed(self._early or ()) if self._parameters[index].requires_grad]

    def finish(self) -> Iterator[tuple[nn.Parameter, Tensor]]:
        """Collective: each trained parameter with the weighted sum of its gradients. Its own `grad` is taken away."""
        if self._parameters:
            for index in dict.fromkeys([*(self._early or ()), *range(len(self._parameters))]):
                if index not in self._started and self._parameters[index].requires_grad:
                    self._start(index)
            if self._early is None:
                self._learn_order()
        started, self._started, self._weight = self._started, {}, None
        self._arrived.clear()
        for index, (total, work) in started.items():
            work.wait()
            self._parameters[index].grad = None
            yield self._parameters[index], total

    def _arrive(self, parameter: Tensor) -> None:
        if self._weight is None:
            return
        index = self._index[id(parameter)]
        if index in self._started:
            raise InputError(
                "A weight got a second gradient in one backward pass, which it did not in the first step. "
                "If the model uses torch.utils.checkpoint, pass use_reentrant=False."
            )
        self._arrived[index] += 1
        while self._waiting and self._waiting[-1] in self._arrived:
            self._start(self._waiting.pop())

    @torch.no_grad()
    def _start(self, index: int) -> None:
        parameter = self._parameters[index]
        if parameter.grad is None or self._weight is None:
            total = torch.zeros(parameter.shape, dtype=self._dtype, device=parameter.device)
        else:
            check_dense(parameter.grad)
            total = weighted_(parameter.grad.to(self._dtype).contiguous(), self._weight)
        self._started[index] = total, dist.all_reduce(total, async_op=True)

    def _learn_order(self) -> None:
        """A weight that several reentrant checkpoints share gets its gradient in parts, so it must wait for the end."""
        seen = torch.tensor(list(self._arrived.items()), dtype=torch.int64, device="cpu").view(-1, 2)
        if arrivals := self._trial.gather(seen).tolist():
            in_parts = {index for index, count in arrivals if count > 1}
            self._early = [index for index in dict(arrivals) if index not in in_parts]
