"""`python -m warm.parent SOCKETS KIND DESCRIPTOR`: import the libraries, and fork a process for each stand-in."""

import atexit
import contextlib
import fcntl
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from pathlib import Path

import warm

_BOTH = ["pandas", "pyarrow.parquet", "pyarrow.csv", "pyarrow.compute", "scipy.stats", "optuna", "hydra", "holidays"]
_BOTH += ["sqlalchemy.orm", "clevercsv", "optuna.importance"]
LIBRARIES = {
    "driver": [
        *_BOTH,
        "alembic.command",
        "jinja2",
        "rich.progress",
        "mlflow",
        "mlflow.store.tracking.sqlalchemy_store",
    ],
    "ranks": [*_BOTH, "torch.distributed.run", "torch._dynamo", "lightning", "pytorch_forecasting", "lightgbm"],
}
# A driver imports tftexp itself, since a stored MLflow model must be able to bring its own copy.
_OWN = ["pipeline.task", "models.training", "models.tft.network", "models.pytorch_forecasting.preload"]
LIBRARIES["ranks"] += ["tftexp.runner.launch.agent", *(f"tftexp.forecast.{name}" for name in _OWN)]


def serve(listener):
    """Return a request in each process that is to run one. End when the tests close our input."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        stand_in, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            descriptors = socket.recv_fds(stand_in, 1, 1024)[1]
            with stand_in.makefile() as lines:
                request = json.loads(lines.readline())
            if pid := os.fork():
                watch(pid, stand_in, descriptors)
            stand_in.close()
            return request, descriptors
        stand_in.close()
    os._exit(0)


def watch(pid, stand_in, descriptors):
    """The process ends with its stand-in, which gets its exit status."""
    for descriptor in descriptors:
        os.close(descriptor)

    def follow():
        with contextlib.suppress(OSError):
            stand_in.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=follow, daemon=True).start()
    with contextlib.suppress(OSError):
        stand_in.sendall(b"%d\n" % pid)
        stand_in.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def take_over(request, descriptors):
    os.setsid()
    aside = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, 512) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(aside, request["descriptors"], strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(request["env"])
    os.chdir(request["cwd"])
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(write_through=True)
    sys.path[:1] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    importlib.invalidate_caches()


def run(words):
    sys.orig_argv = [sys.executable, *words]
    is_safe = words[0] == "-P" or "PYTHONSAFEPATH" in os.environ
    first, *rest = words[words[0] == "-P" :]
    sys.path[:0] = [] if is_safe else [str(Path.cwd() if first in ("-m", "-c") else Path(first).resolve().parent)]
    main = sys.modules["__main__"] = type(sys)("__main__")
    if first == "-m":
        sys.argv = rest
        runpy._run_module_as_main(rest[0])
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(rest[0], vars(main))
    else:
        sys.argv, main.__file__ = [first, *rest], str(Path(first).absolute())
        exec(compile(Path(first).read_text(), main.__file__, "exec"), vars(main))


def main(sockets, kind, descriptor):
    gc.disable()
    for library in LIBRARIES[kind]:
        importlib.import_module(library)
    gc.freeze()
    gc.enable()
    warm.install(sockets)
    request, descriptors = serve(socket.socket(fileno=int(descriptor)))
    take_over(request, descriptors)
    code = 0
    try:
        run(request["words"])
    except SystemExit as ended:
        if isinstance(code := ended.code or 0, str):
            print(code, file=sys.stderr)
            code = 1
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        code = 130 if isinstance(error, KeyboardInterrupt) else 1
    threading._shutdown()
    atexit._run_exitfuncs()
    os._exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
