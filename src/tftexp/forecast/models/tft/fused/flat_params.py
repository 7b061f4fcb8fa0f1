"""All of a model's weights in one flat tensor, with the weights of like layers stacked.

An upstream TFT has hundreds of tiny parameters, and each adds overhead to backward, clipping, reduction and the
optimiser.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Weights = dict[str, Any]
"""Tensors nested as the upstream modules are: `weights["static_enrichment"]["fc1"]["bias"]`."""


def nested(named: Mapping[str, Tensor]) -> Weights:
    tree: Weights = {}
    for name, tensor in named.items():
        node, (*path, last) = tree, name.split(".")
        for key in path:
            node = node.setdefault(key, {})
        node[last] = tensor
    return tree


class FlatLayout:
    """Where each of a model's parameters lies in the flat tensor."""

    def __init__(self, model: nn.Module, stacks: Mapping[str, Sequence[nn.Module]]) -> None:
        """`stacks` gives a dotted name to each list of modules whose weights are wanted with a new first dimension."""
        blocks: list[tuple[str, list[nn.Parameter], tuple[int, ...]]] = []
        for stack, modules in stacks.items():
            for name, first in modules[0].named_parameters() if modules else ():
                members = [module.get_parameter(name) for module in modules]
                blocks.append((f"{stack}.{name}", members, (len(members), *first.shape)))
        stacked = {id(member) for _, members, _ in blocks for member in members}
        blocks += [(name, [one], tuple(one.shape)) for name, one in model.named_parameters() if id(one) not in stacked]

        self._blocks = [(name, shape) for name, _, shape in blocks]
        self._sizes = [len(members) * members[0].numel() for _, members, _ in blocks]
        places, start = {}, 0
        for member in (member for _, members, _ in blocks for member in members):
            places[id(member)] = slice(start, start + member.numel()), member.shape
            start += member.numel()
        self.places = {name: places[id(one)] for name, one in model.named_parameters(remove_duplicate=False)}
        self.size = start
        layout = [(name, span.start, *shape) for name, (span, shape) in self.places.items()]
        self.name = f"flat-{zlib.crc32(repr(layout).encode()):08x}"
        """The flat tensor's name in a checkpoint. Its checksum keeps a tensor with another layout from being loaded."""
        self.parameter_names = [name for name, _ in model.named_parameters()]
        """In the order of the upstream `parameters()`, which lists a shared parameter once."""

    def weights(self, flat: Tensor) -> Weights:
        """Views for a forward pass. Their gradients come back as one concatenation."""
        parts = zip(self._blocks, flat.split(self._sizes), strict=True)
        return nested({name: part.view(shape) if len(shape) > 1 else part for (name, shape), part in parts})

    def unpack(self, flat: Tensor) -> dict[str, Tensor]:
        """Views under every name of the upstream state dict. It reads gradients and optimiser moments just as well."""
        return {name: flat[span].view(shape) for name, (span, shape) in self.places.items()}

    @torch.no_grad()
    def pack(self, named: Mapping[str, Tensor]) -> Tensor:
        """The reverse of `unpack`. Parameters that `named` lacks are zero."""
        flat = next(iter(named.values())).new_zeros(self.size)
        views = self.unpack(flat)
        for name, tensor in named.items():
            views[name].copy_(tensor)
        return flat

    def unpack_optimizer(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """The state dict of an optimiser of the flat tensor, as that of an optimiser of the upstream parameters."""
        state: dict[int, dict[str, Any]] = {}
        for key, value in saved["state"].get(0, {}).items():
            # Counts go as plain numbers, which optimisers turn back into tensors and which are much quicker to save.
            shared = value.item() if isinstance(value, Tensor) and not _is_moment(value) else value
            parts = self.unpack(value) if _is_moment(value) else dict.fromkeys(self.parameter_names, shared)
            for index, name in enumerate(self.parameter_names):
                state.setdefault(index, {})[key] = parts[name]
        return {"state": state, "param_groups": _one_group(saved, len(self.parameter_names))}

    def pack_optimizer(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse of `unpack_optimizer`. A parameter that never had a gradient has no state, and gets zeros."""
        states = {self.parameter_names[index]: one for index, one in saved["state"].items()}
        merged = {
            key: self.pack({name: one[key] for name, one in states.items()}) if _is_moment(value) else value
            for key, value in next(iter(states.values()), {}).items()
        }
        return {"state": {0: merged} if merged else {}, "param_groups": _one_group(saved, 1)}


def _is_moment(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0


def _one_group(saved: Mapping[str, Any], parameters: int) -> list[dict[str, Any]]:
    (group,) = saved["param_groups"]
    return [{**group, "params": list(range(parameters))}]
