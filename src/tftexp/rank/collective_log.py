"""A record of each rank's latest collectives, from which the driver tells where ranks parted ways.

It is a file rather than a message because gloo may abort the process at the very call that matters.
"""

import functools
import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from tftexp.ipc.messages import Trail

_SLOTS, _SLOT_BYTES = 256, 512
_LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<frozen")
_OURS = str(Path(__file__).parents[1]) + os.sep
_RUNNER = str(Path(__file__).parent) + os.sep
_OPERATIONS = ("allgather", "allreduce", "alltoall", "barrier", "broadcast", "gather", "reduce", "scatter")


def user_line(frame: FrameType | None) -> str:
    """The innermost file and line of the user's own code; failing that, of the task's."""
    fallback = "an unknown line"
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith((*_LIBRARIES, _OURS)):
            return f"{file}:{frame.f_lineno}"
        if file.startswith(_RUNNER) and frame.f_code.co_name == "_call_task":
            break
        if not file.startswith(_RUNNER):
            fallback = f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return fallback


class CollectiveLog:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        self._count = 0
        self.latest = "nothing"

    def note(self, operation: str) -> None:
        self._count += 1
        self.latest = f"{operation} #{self._count}"
        entry = f"{self._count}\t{operation}\t{user_line(sys._getframe(1))}".encode(errors="replace")
        slot = entry[: _SLOT_BYTES - 1].ljust(_SLOT_BYTES - 1) + b"\n"
        os.pwrite(self._descriptor, slot, (self._count - 1) % _SLOTS * _SLOT_BYTES)

    def follow_torch(self, world_size: int) -> None:
        """Note the collectives over all ranks. Each `torch.distributed` function ends in one of these methods."""
        import torch.distributed as dist

        def noting(original: Callable[..., Any], operation: str) -> Callable[..., Any]:
            @functools.wraps(original)
            def noted(group: Any, *args: Any, **kwargs: Any) -> Any:
                if group.size() == world_size:
                    self.note(operation)
                return original(group, *args, **kwargs)

            return noted

        for name in _OPERATIONS:
            setattr(dist.ProcessGroup, name, noting(getattr(dist.ProcessGroup, name), name))
        check = "_verify_params_across_processes"
        if hasattr(dist, check):
            setattr(dist, check, noting(getattr(dist, check), "DDP's parameter check"))


def read_trail(path: Path) -> Trail:
    entries = (line.rstrip().split("\t", 2) for line in path.read_text(errors="replace").splitlines())
    return {int(entry[0]): (entry[1], entry[2]) for entry in entries if len(entry) == 3}
