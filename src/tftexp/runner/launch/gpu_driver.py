"""What NVIDIA's driver says of a host's GPUs, and which torch build suits them. It needs no torch."""

import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

_CUDA_13_DRIVER, _CUDA_13_CAPABILITY = 580, 7.5
"""The least that a CUDA 13 build of torch, such as PyPI's, needs."""


def is_loaded() -> bool:
    return Path("/dev/nvidiactl").exists()


def is_installed() -> bool:
    """Also true under WSL, and where an update has left the kernel without the driver's module."""
    return is_loaded() or shutil.which("nvidia-smi") is not None


def advice() -> str:
    """What to do when torch cannot use the GPUs."""
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        rows = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout.splitlines()
        driver = int(rows[0].partition(".")[0])
        capability = min(float(row.partition(",")[2]) for row in rows)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return (
            "nvidia-smi does not describe the GPUs either. After a driver update, restart the machine. In a container, "
            "start it with --gpus all."
        )
    build = "cu130" if driver >= _CUDA_13_DRIVER and capability >= _CUDA_13_CAPABILITY else "cu126"
    release = version("torch").partition("+")[0]
    return (
        f"The build for driver {driver} and compute capability {capability} is installed by `pip install "
        f"torch=={release}+{build} --index-url https://download.pytorch.org/whl/{build}`. If you have it, update the "
        "driver."
    )
