"""Each test that takes `devices` runs on pretend devices, and on real ones where there are any."""

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch

PRETEND = Path(__file__).with_name("pretend")
PRETENDED_TORCH = "2.13.0"


@dataclass(frozen=True)
class Devices:
    kind: str
    """`pretend`, `real`, or `cpu` in a rehearsal of `make gpu-check`."""
    ddp: dict
    """Settings that give two ranks."""
    environment: dict = field(default_factory=dict)


@pytest.fixture(scope="session")
def pretend(tmp_path_factory):
    """The environment in which a fork server has two pretend devices."""
    if torch.__version__.partition("+")[0] != PRETENDED_TORCH or torch.backends.cuda.is_built():
        pytest.skip(f"pretend devices rely on the internals of torch {PRETENDED_TORCH}'s CPU build")
    if not shutil.which("g++"):
        pytest.skip("pretend devices need g++")
    home, library = Path(torch.__file__).parent, tmp_path_factory.mktemp("pretend") / "host_memory.so"
    command = ["g++", "-std=c++20", "-shared", "-fPIC", PRETEND / "host_memory.cpp", "-o", library, f"-I{home}/include"]
    subprocess.run([*command, f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-ltorch_cpu", "-lc10"], check=True)
    path = os.pathsep.join(filter(None, [str(PRETEND), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "PRETEND_CUDA_LIBRARY": str(library), "PRETEND_CUDA_DEVICES": "2"}


@pytest.fixture(scope="module", params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def devices(request):
    if request.param == "pretend":
        return Devices("pretend", {"accelerator": "cuda"}, request.getfixturevalue("pretend"))
    if torch.cuda.is_available():  # On a single card, the two ranks share it and talk through gloo.
        return Devices("real", {"accelerator": "cuda", "gpus": [0, min(1, torch.cuda.device_count() - 1)]})
    if os.environ.get("TFTEXP_REHEARSAL"):
        return Devices("cpu", {"accelerator": "cpu", "nproc": 2})
    pytest.skip("needs a GPU")
