"""A record of each rank's latest collectives, from which the driver tells where they stopped matching.

It is a file rather than a message because gloo may abort the process at the very call that matters.
"""

import functools
import os
import sys
import sysconfig
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar

import tftexp.runner.rank
from tftexp.errors import InputError
from tftexp.runner.ipc.messages import CollectiveHistory

_SLOTS, _SLOT_BYTES = 256, 512
_PACKAGE_FOLDERS = [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
_LIBRARIES = (sysconfig.get_path("stdlib"), *_PACKAGE_FOLDERS, "<frozen")
_OURS = tftexp.__path__[0] + os.sep
_RUNNER = tftexp.runner.rank.__path__[0] + os.sep
_OPERATIONS = (
    *("allgather", "allreduce", "alltoall", "alltoall_base", "barrier", "broadcast", "gather", "reduce"),
    *("reduce_scatter", "scatter"),
)
_task_callers: set[CodeType] = set()
Function = TypeVar("Function", bound=Callable[..., Any])


def calls_the_task(function: Function) -> Function:
    """Mark the function that calls the task. `user_line` ignores the frames outside it, which are the launcher's."""
    _task_callers.add(function.__code__)
    return function


def is_users_file(file: str) -> bool:
    return not file.startswith((*_LIBRARIES, _OURS))


def user_line(frame: FrameType | None) -> str:
    """The innermost file and line of the user's own code. For a built-in task, which has none, the task's line."""
    fallback = "an unknown line"
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users_file(file):
            return f"{file}:{frame.f_lineno}"
        if frame.f_code in _task_callers:
            break
        if not file.startswith(_RUNNER):
            fallback = f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return fallback


class CollectiveLog:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        self._count, self._task_thread = 0, threading.get_ident()
        self._checksum = 0
        self.latest = "nothing"
        self.after_collective: Callable[[], None] = lambda: None
        self.refusal: str | None = None
        """While other ranks are known not to be there, the message for a collective that would wait for them."""

    @property
    def summary(self) -> tuple[int, int]:
        return self._count, self._checksum

    def note(self, operation: str) -> None:
        if self.refusal is not None:
            raise InputError(self.refusal)
        self._count += 1
        self._checksum = zlib.crc32(operation.encode(), self._checksum)
        self.latest = f"{operation} #{self._count}"
        # On a GPU, gradient hooks run in a thread of autograd's, while the task stands at its backward() call.
        line = user_line(sys._current_frames().get(self._task_thread))
        entry = f"{self._count}\t{operation}\t{line}".encode(errors="replace")
        slot = entry[: _SLOT_BYTES - 1].ljust(_SLOT_BYTES - 1) + b"\n"
        os.pwrite(self._descriptor, slot, (self._count - 1) % _SLOTS * _SLOT_BYTES)

    def record_torch_collectives(self, world_size: int) -> None:
        """Note the collectives over all ranks. Each `torch.distributed` function ends in one of these methods."""
        import torch.distributed as dist

        from tftexp.torch_internals import DDP_JOIN_SHADOW, DDP_PARAMETER_CHECK, SINGLE_TENSOR_COLLECTIVES

        def noting(original: Callable[..., Any], operation: str) -> Callable[..., Any]:
            @functools.wraps(original)
            def noted(group: Any, *args: Any, **kwargs: Any) -> Any:
                if group.size() == world_size and sys._getframe(1).f_code.co_name != DDP_JOIN_SHADOW:
                    self.note(operation)
                work = original(group, *args, **kwargs)
                self.after_collective()
                return work

            return noted

        for name in (*_OPERATIONS, *SINGLE_TENSOR_COLLECTIVES):
            if hasattr(dist.ProcessGroup, name):
                setattr(dist.ProcessGroup, name, noting(getattr(dist.ProcessGroup, name), name.lstrip("_")))
        if hasattr(dist, DDP_PARAMETER_CHECK):
            setattr(dist, DDP_PARAMETER_CHECK, noting(getattr(dist, DDP_PARAMETER_CHECK), "DDP's parameter check"))


def read_log(path: Path) -> CollectiveHistory:
    entries = (line.rstrip().split("\t", 2) for line in path.read_text(errors="replace").splitlines())
    return {int(entry[0]): (entry[1], entry[2]) for entry in entries if len(entry) == 3}
