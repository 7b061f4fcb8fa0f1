"""`self.all_gather` for ranks that hold different numbers of samples.

Stock DDP pads the data set, so that all ranks' tensors have one shape. Here nothing is padded until it is gathered.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable

import torch
from torch import Tensor

from tftexp.errors import InputError
from tftexp.runner.rank.context import STOCK_ROUTE, RankContext

_SCALAR, _NO_CALL = -1, -2


def gather_rows(trial: RankContext, tensor: Tensor, all_gather: Callable[[Tensor], Tensor], deal: bool) -> Tensor:
    """Collective: all ranks' rows, in the shape `(ranks, rows, ...)`.

    Uneven rows are dealt out again if `deal`. The first few then repeat to fill the shape, as under stock DDP.
    """
    rest = zlib.crc32(repr((tensor.shape[1:], tensor.dtype)).encode())
    lengths, rests = _announce(trial, len(tensor) if tensor.ndim else _SCALAR, rest)
    if len(set(rests)) > 1 or (_SCALAR in lengths and len(set(lengths)) > 1):
        raise InputError(
            "self.all_gather got tensors that differ between the ranks in more than their length. Ranks may hold "
            "different numbers of samples, so put the samples on the first axis, as torch.cat does."
        )
    if len(set(lengths)) == 1:
        return all_gather(tensor)
    if not deal:
        raise InputError(UNEVEN_STEP)
    padded = torch.cat([tensor, tensor.new_zeros(max(lengths) - len(tensor), *tensor.shape[1:])])
    rows = torch.cat([part[:length] for part, length in zip(all_gather(padded), lengths, strict=True)])
    places = torch.arange(len(rows) + -len(rows) % trial.world_size, device=rows.device) % len(rows)
    return rows[places].unflatten(0, (trial.world_size, -1))


def end_of_gathering(trial: RankContext) -> None:
    """Collective, after hooks that may gather: refuse it if some ranks have more calls to make."""
    _announce(trial, _NO_CALL, 0)


UNEVEN_STEP = (
    "self.all_gather in a step needs as many samples on every rank, but this batch cannot be divided evenly. "
    f"Make batch_size a multiple of the number of ranks and set drop_last=True, or {STOCK_ROUTE}."
)


def _announce(trial: RankContext, length: int, rest: int) -> tuple[list[int], list[int]]:
    own = torch.tensor([length, rest], dtype=torch.float64, device="cpu")
    lengths, rests = torch.stack(trial._helper_state.group.exchange(own, "self.all_gather")).long().T.tolist()
    if _NO_CALL in lengths and len(set(lengths)) > 1:
        raise InputError(
            "The ranks called self.all_gather on different numbers of tensors. They may validate different numbers of "
            "batches, so join a list of outputs with torch.cat or torch.stack first, and gather on every rank."
        )
    return lengths, rests
