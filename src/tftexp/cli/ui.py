"""`tftexp ui`: MLflow's UI on loopback, over the store that sweeps write."""

import argparse
import os
import socket
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

from tftexp.errors import InputError
from tftexp.redaction import redact
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.tracking.store import check_store, follow_store, is_server, quiet_mlflow, tracking_uri

_HOST, _USUAL_PORT = "127.0.0.1", 5000


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="tftexp ui", description="Open the MLflow UI on the sweeps' store.")
    parser.add_argument("store", nargs="?", help="a tracking URI, a SQLite file or its folder (default: ./mlflow.db)")
    parser.add_argument("--port", type=int, help=f"default: {_USUAL_PORT}, or a free one if that is taken")
    options = parser.parse_args(arguments)
    uri = tracking_uri(MLflowConfig(tracking_uri=options.store and options.store.removeprefix("mlflow.tracking_uri=")))
    if is_server(uri):
        print(f"That store has a UI of its own: {redact(uri)}")
        return 0
    if uri.startswith("sqlite:///") and not Path(uri.removeprefix("sqlite:///")).is_file():
        raise InputError(f"There is no MLflow store at {uri}. Run this where you ran the sweep, or name the store.")
    port = _free_port(options.port)
    quiet_mlflow()
    print(f"In a few seconds the runs are at http://{_HOST}:{port}/{_page_of_runs(uri)}\nCtrl-C stops the UI.")
    print(f"From another machine, first run there: ssh -L {port}:{_HOST}:{port} {socket.gethostname()}", flush=True)
    # The URI goes through the environment, where other users cannot read a password in it.
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ, "MLFLOW_BACKEND_STORE_URI": uri}
    command = [sys.executable, "-m", "mlflow", "ui", "--host", _HOST, "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, command, env)


def _page_of_runs(uri: str) -> str:
    """The newest experiment's table of runs, which is several clicks from the UI's front page."""
    from mlflow import MlflowClient

    try:
        check_store(uri, may_be_empty=False)
        newest = MlflowClient(uri).search_experiments(max_results=1, order_by=["creation_time DESC"])
        with suppress(sqlite3.OperationalError):  # A store that is read-only can still be shown.
            if notice := follow_store(uri):
                print(notice)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot open the MLflow store {redact(uri)}: {str(error).splitlines()[0]}") from None
    return f"#/experiments/{newest[0].experiment_id}/runs?workflowType=machine_learning" if newest else ""


def _free_port(asked: int | None) -> int:
    try:
        with socket.create_server((_HOST, _USUAL_PORT if asked is None else asked)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        if asked is not None:
            raise InputError(f"Cannot listen on port {asked}: {error}. Choose another with --port.") from error
        return _free_port(0)
