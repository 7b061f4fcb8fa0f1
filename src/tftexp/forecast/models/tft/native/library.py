"""Compile the C++ source once for each kind of CPU, and keep the result in the user's cache folder."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import warnings
from pathlib import Path

from tftexp.files import atomic, locked

_SOURCE = Path(__file__).with_name("tft.cpp")
_OPTIONS = "-std=c++17 -O3 -fno-math-errno -ffp-contract=fast -fPIC -shared"
_INSTRUCTIONS = {"AVX512": "-mavx512f -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512", "AVX2": "-mavx2 -mfma"}
SLOWER = "On a CPU, the TFT trains several times as fast with a C++17 compiler, such as g++. CXX can name one."


def compiler() -> list[str]:
    """Its command; empty if there is none."""
    command = shlex.split(os.environ.get("CXX", "c++"))
    return command if command and shutil.which(command[0]) else []


@functools.cache
def library(capability: str) -> ctypes.CDLL | None:
    """For a CPU that torch describes so. None where it cannot be built."""
    if not compiler():
        return None
    options = f"{_OPTIONS} {_INSTRUCTIONS.get(capability, '')}".split()
    sources = [file.read_bytes() for file in (_SOURCE, *sorted(_SOURCE.parent.glob("*.h")))]
    # Unlike machines may share a home folder.
    key = hashlib.sha256(repr([sources, compiler(), options, platform.machine(), platform.libc_ver()]).encode())
    try:
        file = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tftexp", f"{key.hexdigest()[:16]}.so")
        if not file.exists():
            with locked(file.with_suffix(".lock")):
                if not file.exists():
                    with atomic(file) as scratch:
                        subprocess.run([*compiler(), *options, _SOURCE, "-o", scratch], check=True)
        return ctypes.CDLL(str(file))
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        warnings.warn(f"{SLOWER} Here it could not be compiled: {error}", stacklevel=2)
        return None
