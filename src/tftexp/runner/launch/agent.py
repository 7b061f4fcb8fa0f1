"""One launch's torch elastic agent. The fork server forks it, and it starts this node's ranks."""

import json
import os
from pathlib import Path

from torch.distributed import TCPStore
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher import elastic_launch

from tftexp.runner.ipc.messages import Placement
from tftexp.runner.launch.devices import visible_devices
from tftexp.runner.launch.network import listen
from tftexp.runner.rank.main import main as rank_main

_POLL_S = 0.025


def run_agent(placement: Placement, node_rank: int, start: str, scratch: Path) -> None:
    os.environ["OMP_NUM_THREADS"] = str(placement.threads)
    # A task's own trainer takes cuda:LOCAL_RANK, so the slot's devices must be the only ones.
    os.environ.update(visible_devices(placement.gpus))
    # The c10d rendezvous listens on every interface. The static one joins this store, which listens where we say.
    store = _open_store(placement) if node_rank == 0 else None
    endpoint = f"{placement.store_host}:{placement.store_port if store is None else store.port}"
    try:
        _start_ranks(placement, node_rank, endpoint, start, scratch)
    except ChildFailedError as error:
        codes = {rank: failure.exitcode for rank, failure in error.failures.items()}
        (scratch / "exit_codes").write_text(json.dumps(codes))


def _open_store(placement: Placement) -> TCPStore:
    listener = listen(placement.store_host, placement.store_port)
    port = listener.getsockname()[1]
    return TCPStore(placement.store_host, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())


def _start_ranks(placement: Placement, node_rank: int, endpoint: str, start: str, scratch: Path) -> None:
    options = {
        "nnodes": placement.nnodes,
        "nproc-per-node": placement.nproc,
        "node-rank": node_rank,
        "rdzv-id": "tftexp",
        "rdzv-backend": "static",
        "rdzv-endpoint": endpoint,
        "max-restarts": 0,  # Only the driver knows whether a failed trial should be retried.
        "monitor-interval": _POLL_S,
        "start-method": "fork",
        "log-dir": scratch / "elastic",
    }
    arguments = [*(f"--{key}={value}" for key, value in options.items()), "-m", rank_main.__module__, str(scratch)]
    if start == "exec":
        torchrun.main(arguments)
    else:
        config, _, _ = torchrun.config_from_args(torchrun.parse_args(arguments))
        elastic_launch(config, rank_main)(str(scratch))
