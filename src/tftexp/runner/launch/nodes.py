"""Which node this is, and how its fork server starts."""

import ipaddress
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

from tftexp.errors import InputError, SweepError
from tftexp.runner.launch import network
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.launch.devices import visible_devices

_ALWAYS_PRELOADED = ("tftexp.runner.rank.trial", "tftexp.runner.rank.watchdog", "tftexp.runner.rank.patches")
_PRELOADED_IF_USED = (
    *("lightning", "pytorch_lightning", "pytorch_forecasting", "sklearn", "pandas", "torchvision"),
    *("tftexp.runner.hydra.config", "tftexp.runner.hydra.hydra_app"),
)
_WITH_LIGHTNING = (
    "tftexp.runner.rank.lightning.trainer",
    "tftexp.runner.rank.lightning.stock",
    "torch.distributed.algorithms.ddp_comm_hooks",
)
_PYTORCH_JOB = ("WORLD_SIZE", "RANK", "MASTER_ADDR", "MASTER_PORT")
_TRAIN_JOB = ("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")
_SERVER_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # The numbers that nvidia-smi shows. CUDA would put the fastest GPU first.
    # Keeps glibc from returning each large tensor to the kernel, only to fault it in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}
_SERVER_NEEDS = {
    "OMP_NUM_THREADS": "1",  # No thread pool may exist at a fork; each rank sets its own count.
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # Counts GPUs without starting CUDA, which forks cannot use.
    "PYTHONUNBUFFERED": "1",
    "PYTHONSAFEPATH": "1",  # A user's `queue.py` in the working folder must not shadow the library's.
}


@dataclass(frozen=True)
class Topology:
    nnodes: int = 1
    node_rank: int = 0
    endpoint: tuple[str, int] | None = None


def find_topology(ddp: DDPConfig) -> Topology:
    """From the config, and for what it leaves open from the Kubeflow job or the Slurm step that this process is in."""
    env = dict(os.environ)
    if "SLURM_PTY_PORT" in env:  # `srun --pty` gives the terminal to one task, and the step's others run nothing.
        env = {name: value for name, value in env.items() if not name.startswith("SLURM_STEP_NUM")}
    if "TORCHELASTIC_RUN_ID" in env:
        raise InputError(
            "tftexp starts its own ranks, but this process is one already. Run it with python, not torchrun, "
            "and do not start a sweep from a task or at the top of a module that a task imports."
        )
    if int(env.get("SLURM_STEP_NUM_TASKS", "1")) > int(env.get("SLURM_STEP_NUM_NODES", "1")) and ddp.nnodes is None:
        raise InputError("tftexp starts its own ranks, so it needs one Slurm task a node. Use --ntasks-per-node=1.")
    job = _kubeflow_job(env)
    nnodes = ddp.nnodes or job.nnodes or int(env.get("SLURM_STEP_NUM_NODES", "1"))
    node_rank = job.node_rank if ddp.node_rank is None and nnodes > 1 else ddp.node_rank
    if node_rank is None and nnodes > 1:
        if "SLURM_NODEID" not in env:
            raise InputError(f"ddp.nnodes={nnodes} needs ddp.node_rank, from 0 to {nnodes - 1}, on each node.")
        node_rank = int(env["SLURM_NODEID"])
    if (node_rank or 0) >= nnodes:
        raise InputError(f"ddp.node_rank={node_rank} must be below ddp.nnodes={nnodes}.")
    if nnodes == 1:
        return Topology()
    host, _, port = (ddp.rdzv_endpoint or job.rdzv_endpoint or _slurm_endpoint()).rpartition(":")
    if not host or not port.isdigit() or not 0 < int(port) < 65000:
        raise InputError(f"ddp.nnodes={nnodes} needs ddp.rdzv_endpoint=HOST:PORT, with node 0's host and a free port.")
    return Topology(nnodes, node_rank or 0, (host, int(port)))


def _kubeflow_job(env: Mapping[str, str]) -> DDPConfig:
    """A TrainJob sets torchrun's own variables, and a PyTorchJob those of torch.distributed, with one process a pod."""
    is_pytorch_job = "KUBERNETES_SERVICE_HOST" in env and "PET_NNODES" not in env
    names = _PYTORCH_JOB if is_pytorch_job else _TRAIN_JOB
    nnodes, node_rank = (env.get(name) for name in names[:2])
    host, port = (env.get(name) or env.get(name.removeprefix("PET_")) for name in names[2:])
    if nnodes is None:
        return DDPConfig()
    if not (nnodes.isdecimal() and (node_rank or "").isdecimal()) and nnodes != "1":
        raise InputError(
            f"{names[0]}={nnodes} and {names[1]}={node_rank} do not describe a fixed set of nodes. "
            "Remove the job's elastic policy: a resume takes its place."
        )
    endpoint = f"{host}:{port}" if host and port else None
    return DDPConfig(nnodes=int(nnodes), node_rank=int(node_rank or 0), rdzv_endpoint=endpoint)


def _slurm_endpoint() -> str:
    if "SLURM_STEP_NODELIST" not in os.environ:
        return ""
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    try:
        first = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"Slurm's scontrol did not give node 0's name ({error}). Set ddp.rdzv_endpoint=HOST:PORT, with the first "
            f"host of {os.environ['SLURM_STEP_NODELIST']} and a free port."
        ) from None
    return f"{first}:{20000 + int(os.environ['SLURM_JOB_ID']) % 1000 * 10}"


def server_log(folder: Path, node_rank: int) -> Path:
    return folder / "logs" / f"node{node_rank}.log"


class _Early(NamedTuple):
    connection: Connection
    server: subprocess.Popen[bytes]
    environment: dict[str, str]


_early: list[_Early] = []


@contextmanager
def head_start() -> Iterator[None]:
    """Let a fork server import torch while the block still composes its config."""
    ours, theirs = Pipe()
    _early.append(_Early(ours, _spawn(theirs, subprocess.DEVNULL), dict(os.environ)))
    try:
        yield
    finally:
        _drop_early()


def _drop_early() -> None:
    while _early:
        connection, server, _ = _early.pop()
        with connection, server:
            server.kill()


def start_own_server(
    ddp: DDPConfig, address: str, folder: Path, preload: Sequence[str]
) -> tuple[Connection, subprocess.Popen[bytes]]:
    """Node 0's. One with a head start is used unless a variable has changed, which torch may have read by now."""
    if _early and _early[0].server.poll() is None and _early[0].environment == os.environ:
        ours, server, _ = _early.pop()
        return ours, _instructed(server, ddp, 0, address, folder, preload)
    ours, theirs = Pipe()
    return ours, start_server(theirs, ddp, 0, address, folder, preload)


def start_server(
    driver: Connection, ddp: DDPConfig, node_rank: int, address: str, folder: Path, preload: Sequence[str]
) -> subprocess.Popen[bytes]:
    """Start a fork server that takes its commands from `driver`, and whose ranks listen at `address` only."""
    _drop_early()
    log = server_log(folder, node_rank)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        return _instructed(_spawn(driver, output), ddp, node_rank, address, folder, preload)


def _spawn(driver: Connection, output: Any) -> subprocess.Popen[bytes]:
    # A job's variables describe its nodes, and torch and Lightning would read them as if they described the ranks.
    inherited = {name: os.environ[name] for name in os.environ if name not in _PYTORCH_JOB and name[:4] != "PET_"}
    with driver:
        return subprocess.Popen(
            [sys.executable, "-m", "tftexp.runner.launch.server", str(driver.fileno())],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**_SERVER_DEFAULTS, **inherited, **_SERVER_NEEDS},
            pass_fds=[driver.fileno()],
            start_new_session=True,  # Ctrl-C then reaches the driver alone, which stops the rest in order.
        )


def _instructed(
    server: subprocess.Popen[bytes], ddp: DDPConfig, node_rank: int, address: str, folder: Path, preload: Sequence[str]
) -> subprocess.Popen[bytes]:
    modules = [*_ALWAYS_PRELOADED, *(name for name in _PRELOADED_IF_USED if name in sys.modules), *preload]
    if any(module.startswith("lightning") for module in modules):
        modules += _WITH_LIGHTNING
    variables = {name: value for name, value in interfaces(address).items() if name not in os.environ}
    variables |= visible_devices([]) if ddp.accelerator == "cpu" else {}
    log = server_log(folder, node_rank).absolute()
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    assert server.stdin is not None
    with suppress(BrokenPipeError), server.stdin:
        server.stdin.write(json.dumps([node_rank, ddp.start, modules, variables, str(log)]).encode())
    return server


def interfaces(address: str) -> dict[str, str]:
    """Between nodes, NCCL is left to its own choice: it prefers InfiniBand, and reads the site's nccl.conf."""
    interface = network.interface_of(address)
    if interface is None:
        return {}
    # Without the "=", NCCL takes every interface whose name starts so.
    on_loopback = {"NCCL_SOCKET_IFNAME": f"={interface}"} if ipaddress.ip_address(address).is_loopback else {}
    return {"GLOO_SOCKET_IFNAME": interface, **on_loopback}


def stop_server(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(5)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


def follow(ddp: DDPConfig, topology: Topology, folder: Path, preload: Sequence[str]) -> None:
    """Lend this node's devices to node 0 until its sweep ends."""
    assert topology.endpoint is not None
    connection, address = network.join(topology.endpoint, topology.node_rank, folder)
    server = start_server(connection, ddp, topology.node_rank, address, folder, preload)
    try:
        code = server.wait()
    finally:
        stop_server(server)
    if code:
        raise SweepError(
            f"The sweep stopped before its end: see node 0's output and {server_log(folder, topology.node_rank)}. "
            "Run the same command on every node to resume."
        )
