"""Checksums of the weights that should be the same on all ranks.

A checksum is the wrapping sum of a tensor's bits. It is exact, costs one pass over memory, and stays on the device.
"""

from __future__ import annotations

import weakref
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tftexp import torch_internals

_LARGE = 1 << 14
"""Tensors with fewer elements are summed together, since a call for each would cost more than the copy."""
Named = dict[str, Tensor]


@dataclass(eq=False)
class _Model:
    label: str
    module: weakref.ref[nn.Module]
    ignored: Collection[str]
    has_optimizer: bool = False

    def weights(self) -> Named:
        module = self.module()
        pairs = () if module is None else module.named_parameters()
        return {f"{self.label} {name}": one for name, one in pairs if name not in self.ignored and _is_whole(one)}


@dataclass(eq=False)
class _Training:
    """What one optimiser trains. Another rank's optimiser with the same `key` trains the same weights."""

    key: str
    models: list[_Model]
    loose: list[weakref.ref[Tensor]]
    """Its parameters outside any model that was declared replicated."""
    steps: int = 0
    compared_at: int = 0
    rates: list[Any] = field(default_factory=list)
    samples: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    """The checksums of its declared and its loose weights before steps 2, 4, 8 and so on."""


class Replicas:
    """One rank's view. A model is declared by what keeps it in step: `trial.wrap`, `trial.trainer` or torch's DDP."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.divides_data = False
        """Whether the task has had a training loader divided, and so means the ranks to train one model."""
        self._models: list[_Model] = []
        self._trainings: list[_Training] = []
        self._by_optimizer: weakref.WeakKeyDictionary[Optimizer, _Training] = weakref.WeakKeyDictionary()
        self._layouts: Counter[int] = Counter()

    def declare(self, module: nn.Module, ignored: Collection[str] = ()) -> None:
        if self.enabled and not any(model.module() is module for model in self._models):
            self._models.append(_Model(f"model {len(self._models) + 1}:", weakref.ref(module), frozenset(ignored)))

    def before_step(self, optimizer: Optimizer, *_: object) -> None:
        """A hook of every optimiser."""
        if (training := self._by_optimizer.get(optimizer)) is None:
            training = self._by_optimizer[optimizer] = self._describe(optimizer)
            # An inner loop may make an optimiser for each batch.
            living = set(self._by_optimizer.values())
            self._trainings = [*(one for one in self._trainings if one.models or one in living), training]
        training.steps += 1
        training.rates = [group.get("lr") for group in optimizer.param_groups]
        # A task may never report, and by its end one rank may have loaded other weights, as it is free to.
        if training.steps > 1 and training.steps.bit_count() == 1 and not _is_capturing():
            loose = _alive(training.loose)
            outside = set(map(id, loose))
            declared = [one for one in _parameters(optimizer) if id(one) not in outside]
            training.samples[training.steps] = _checksum(declared), _checksum(loose)

    def trained_lately(self) -> tuple[Named, Named]:
        """The declared and the loose weights that have been trained since the last call."""
        stepped = [training for training in self._trainings if training.steps > training.compared_at]
        models = [model for training in stepped for model in training.models]
        models += [model for model in self._models[-1:] if not model.has_optimizer]  # It may be updated by hand.
        loose: Named = {}
        for training in stepped:
            training.compared_at = training.steps
            loose |= {f"{training.key} {place}": one for place, one in enumerate(_alive(training.loose))}
        return {name: one for model in dict.fromkeys(models) for name, one in model.weights().items()}, loose

    def details(self, declared: Named, loose: Named) -> dict[str, Any]:
        """What `divergence.compare` needs from each rank."""
        return {
            "declared": {name: int(_checksum([one])) for name, one in declared.items()},
            "loose": {name: int(_checksum([one])) for name, one in loose.items()},
            **self._circumstances(),
        }

    def history(self) -> dict[str, Any]:
        """Likewise, from the checksums that were taken during training."""
        found: dict[str, Any] = {"declared": {}, "loose": {}, **self._circumstances()}
        for training in self._trainings:
            for step, (declared, loose) in training.samples.items():
                # With the total in the name, ranks that took different numbers of steps are not compared.
                name = f"{training.key}/{training.steps}: optimiser step {step}"
                found["declared"][name], found["loose"][name] = int(declared), int(loose)
        return found

    def _circumstances(self) -> dict[str, Any]:
        return {
            "unwrapped": self.divides_data and not self._models,
            "steps": {training.key: training.steps for training in self._trainings},
            "rates": {training.key: repr(training.rates) for training in self._trainings},
        }

    def _describe(self, optimizer: Optimizer) -> _Training:
        parameters = _parameters(optimizer)
        own, models = set(map(id, parameters)), []
        names: dict[int, str] = {}
        for model in self._models:
            if trained := {id(one): name for name, one in model.weights().items() if id(one) in own}:
                names |= trained
                models.append(model)
                model.has_optimizer = True
        layout = zlib.crc32(repr([(names.get(id(one)), one.shape) for one in parameters]).encode())
        self._layouts[layout] += 1
        loose = [weakref.ref(one) for one in parameters if id(one) not in names]
        return _Training(f"{layout}/{self._layouts[layout]}", models, loose)


def digest(*groups: Named) -> float:
    """One number for all the weights, which a float64 holds exactly."""
    return float(_checksum([one for weights in groups for one in weights.values()]))


def _is_whole(tensor: Tensor) -> bool:
    """Whether this is a dense parameter and no rank's shard of one, as under FSDP or DeepSpeed."""
    plain = type(tensor) is nn.Parameter and tensor.layout == torch.strided and not tensor.is_meta
    return plain and not torch_internals.is_fsdp_shard(tensor)


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [one for group in optimizer.param_groups for one in group["params"] if _is_whole(one)]


def _alive(references: Iterable[weakref.ref[Tensor]]) -> list[Tensor]:
    return [one for reference in references if (one := reference()) is not None]


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


@torch.no_grad()
def _checksum(tensors: Sequence[Tensor]) -> Tensor:
    small: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
    parts = []
    for tensor in tensors:
        if tensor.numel() < _LARGE:
            small.setdefault((tensor.device, tensor.dtype), []).append(tensor)
        else:
            parts.append(tensor)
    parts += map(torch_internals.flatten, small.values())
    sums = [_bits(part).sum(dtype=torch.int32) for part in parts]
    if not sums:
        return torch.zeros((), dtype=torch.int32, device="cpu")
    return torch.stack([one.to(sums[0].device) for one in sums]).sum(dtype=torch.int32)


def _bits(tensor: Tensor) -> Tensor:
    size = tensor.element_size()
    whole = tensor.detach() if size <= 4 else tensor.detach().reshape(-1)
    return whole.view({1: torch.int8, 2: torch.int16}.get(size, torch.int32))
