"""`tftexp ui`: MLflow's UI on loopback, over the store that sweeps write."""

import argparse
import os
import socket
import sys
from pathlib import Path

from tftexp.errors import InputError
from tftexp.redaction import is_redacted, redact
from tftexp.runner.sweep.marker import read_marker
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.tracking.runs import sweep_query
from tftexp.runner.sweep.tracking.store import existing_store, is_missing, is_server, tracking_uri

_HOST, _USUAL_PORT = "127.0.0.1", 5000


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="tftexp ui", description="Open the MLflow UI on the sweeps' store.")
    parser.add_argument("store", nargs="?", help="a sweep's folder, a tracking URI or a SQLite file (./mlflow.db)")
    parser.add_argument("--port", type=int, help=f"default: {_USUAL_PORT}, or a free one if that is taken")
    options = parser.parse_args(arguments)
    store = options.store and options.store.removeprefix("mlflow.tracking_uri=")
    if sweep := store and os.path.isdir(store) and read_marker(Path(store)):  # noqa: PTH112  It never raises.
        store = sweep.get("mlflow", "")
        store = None if is_redacted(store) or is_missing(store) else store
    uri = tracking_uri(MLflowConfig(tracking_uri=store))
    page = _page(uri, sweep["id"] if sweep else None)
    if is_server(uri):
        print(f"That store has a UI of its own: {redact(uri).rstrip('/')}{page if uri.startswith('http') else ''}")
        return 0
    port = _free_port(options.port)
    print(f"In a few seconds the runs are at http://{_HOST}:{port}{page}\nCtrl-C stops the UI.")
    print(f"From another machine, first run there: ssh -L {port}:{_HOST}:{port} {socket.gethostname()}", flush=True)
    # The URI goes through the environment, where other users cannot read a password in it.
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ, "MLFLOW_BACKEND_STORE_URI": uri}
    command = [sys.executable, "-m", "mlflow", "ui", "--host", _HOST, "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, command, env)


def _page(uri: str, sweep_id: str | None) -> str:
    """A sweep's run, or the newest experiment's table of runs. Both are several clicks from the UI's front page."""
    with existing_store(uri, "find the runs") as client:
        experiments = [each.experiment_id for each in client.search_experiments(order_by=["creation_time DESC"])]
        if sweep_id is None:
            return f"/#/experiments/{experiments[0]}/runs?workflowType=machine_learning" if experiments else "/"
        for run in client.search_runs(experiments, sweep_query(sweep_id), order_by=["start_time ASC"]):
            if "mlflow.parentRunId" not in run.data.tags:
                return f"/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}?workflowType=machine_learning"
        raise InputError("It has none of that sweep. Set MLFLOW_TRACKING_URI to the store that it used.")


def _free_port(asked: int | None) -> int:
    try:
        with socket.create_server((_HOST, _USUAL_PORT if asked is None else asked)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        if asked is not None:
            raise InputError(f"Cannot listen on port {asked}: {error}. Choose another with --port.") from error
        return _free_port(0)
