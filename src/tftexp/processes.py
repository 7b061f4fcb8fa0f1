"""Tie processes' lives together, so that a kill anywhere leaves none behind."""

import ctypes
import os
import signal
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def die_with_parent(signum: signal.Signals) -> None:
    """Have the kernel signal this process when its parent dies. That also ends one stuck in native code."""
    _prctl(_PR_SET_PDEATHSIG, signum)


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that it can be found, killed and reaped."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_groups(leaders: Iterable[int]) -> None:
    for leader in leaders:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def reap_children(groups: Collection[int] | None = None) -> None:
    """Kill and reap this process's children, and the orphans they leave: all, or those in some process groups."""
    while children := [child.pid for child in psutil.Process().children() if _belongs(child.pid, groups)]:
        for pid in children:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _belongs(pid: int, groups: Collection[int] | None) -> bool:
    try:
        return groups is None or os.getpgid(pid) in groups
    except ProcessLookupError:
        return False


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
