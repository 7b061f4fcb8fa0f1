"""A node's fork server. It imports the stack once, forks an agent for each launch, relays messages, and reaps.

It starts no thread and never touches CUDA, so forking it is safe. It and its descendants end when the driver does.
"""

import gc
import importlib
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path

from tftexp.processes import adopt_orphans, die_with_parent, kill_groups, reap_children
from tftexp.runner.ipc.messages import (
    Exited,
    Failed,
    FromRank,
    Hello,
    Kill,
    Launch,
    PruneDecision,
    Ready,
    Release,
    Shutdown,
)
from tftexp.runner.launch.devices import count_cores
from tftexp.runner.launch.last_words import last_words
from tftexp.runner.launch.preload import collector_paused
from tftexp.runner.rank.collective_log import read_log

_AGENT_GRACE_S = 2.0
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)


@dataclass
class _Running:
    launch: Launch
    agent: int
    scratch: Path
    logs: Path
    log_sizes: dict[str, int]
    """At the start, since a retry adds to the logs of the attempt before it."""
    pids: list[int] = field(default_factory=list)
    closing: bool = False
    kill_agent_at: float | None = None


class Server:
    def __init__(self, driver: Connection, node_rank: int, start: str, scratch: Path) -> None:
        self._driver, self._node_rank, self._start, self._scratch = driver, node_rank, start, scratch
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(scratch / "socket"))
        self._listener.listen(1024)
        self._running: dict[int, _Running] = {}
        self._ranks: dict[Connection, Hello | None] = {}

    def serve(self) -> int:
        while True:
            closing = any(running.closing for running in self._running.values())
            for source in wait([self._driver, self._listener, *self._ranks], timeout=0.01 if closing else 0.25):
                if source is self._listener:
                    self._ranks[Connection(self._listener.accept()[0].detach())] = None
                elif source is not self._driver:
                    assert isinstance(source, Connection)
                    self._relay(source)
                elif isinstance(command := self._driver.recv(), Shutdown):
                    return command.exit_code
                else:
                    self._dispatch(command)
            for launch in list(self._running):
                self._collect(launch)

    def _dispatch(self, command: Launch | PruneDecision | Release | Kill) -> None:
        if isinstance(command, Launch):
            self._running[command.launch] = self._fork_agent(command)
        elif (running := self._running.get(command.launch)) is None:
            return
        elif isinstance(command, Kill):
            self._kill(running, command.dump_stacks)
        else:
            running.closing |= isinstance(command, Release)
            for connection, hello in self._ranks.items():
                if hello and hello.launch == command.launch and (isinstance(command, Release) or hello.rank == 0):
                    with suppress(OSError):
                        connection.send(command)

    def _fork_agent(self, launch: Launch) -> _Running:
        from tftexp.runner.launch.agent import run_agent

        scratch = self._scratch / str(launch.launch)
        scratch.mkdir()
        logs, sizes = launch.spec.dir / "logs", {}
        with suppress(OSError):
            sizes = {path.name: path.stat().st_size for path in logs.iterdir()}
        if agent := os.fork():
            return _Running(launch, agent, scratch, logs, sizes)
        try:
            die_with_parent(signal.SIGKILL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._listener.close()
            for inherited in (self._driver, *self._ranks):
                inherited.close()
            run_agent(launch.placement, self._node_rank, self._start, scratch)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _relay(self, connection: Connection) -> None:
        hello = self._ranks[connection]
        try:
            message = connection.recv()
        except (EOFError, OSError):
            del self._ranks[connection]
            connection.close()
            message = Failed(time.time(), "died", "died")
        if isinstance(message, Hello):
            hello = self._ranks[connection] = message
        running = self._running.get(hello.launch) if hello else None
        if hello is None or running is None:
            return
        if isinstance(message, Hello):
            running.pids.append(message.pid)
            with suppress(OSError):  # It may hold secrets, so it is never put into a file.
                connection.send(running.launch)
        if not running.closing:
            self._driver.send(FromRank(hello.launch, hello.rank, message))

    def _kill(self, running: _Running, dump_stacks: bool) -> None:
        if dump_stacks:
            for pid in running.pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGUSR2)
            time.sleep(0.5)
        kill_groups(running.pids)
        # The agent gets a moment to write down how the first rank died.
        running.closing, running.kill_agent_at = True, time.monotonic() + (_AGENT_GRACE_S if running.pids else 0)

    def _collect(self, launch: int) -> None:
        running = self._running[launch]
        ended, status = os.waitpid(running.agent, os.WNOHANG)
        if not ended:
            if running.kill_agent_at is None or time.monotonic() < running.kill_agent_at:
                return
            os.kill(running.agent, signal.SIGKILL)
            os.waitpid(running.agent, 0)
        del self._running[launch]
        kill_groups(running.pids)
        # With no other launch running, whatever is left is this one's, even if it left its rank's process group.
        reap_children(running.pids if self._running else None)
        codes = {}
        with suppress(OSError, ValueError):
            codes = {int(rank): code for rank, code in json.loads((running.scratch / "exit_codes").read_text()).items()}
        logs = running.scratch.glob("collectives*")
        histories = {int(path.name.removeprefix("collectives")): read_log(path) for path in logs}
        shutil.rmtree(running.scratch, ignore_errors=True)
        files = {rank: running.logs / f"rank{rank}.log" for rank, code in codes.items() if code not in _FROM_OUTSIDE}
        words = {rank: last_words(file, running.log_sizes.get(file.name, 0)) for rank, file in files.items()}
        self._driver.send(Exited(launch, status != 0, codes, histories, words))


def main(descriptor: int) -> int:
    die_with_parent(signal.SIGTERM)
    adopt_orphans()
    driver = Connection(descriptor)
    with collector_paused():
        importlib.import_module("tftexp.runner.launch.agent")
        if not wait([sys.stdin.fileno()], timeout=0):  # It has a head start.
            importlib.import_module("tftexp.torch_internals").preload_for_optimizers()
        node_rank, start, preload, variables, log = json.loads(sys.stdin.readline())
        os.environ.update(variables)
        with Path(log).open("ab") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        gpus = importlib.import_module("tftexp.runner.launch.gpus").probe_gpus()
        # On macOS, system libraries abort a process that uses them after a fork.
        if not gpus.survives_fork or sys.platform == "darwin":
            start = "exec"
        if start == "warm":
            importlib.import_module("tftexp.torch_internals").preload_for_optimizers()
            for module in preload:
                importlib.import_module(module)
        gc.freeze()  # The ranks' garbage collector then does not copy the memory pages that they share.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # A socket's path holds about 100 bytes, and some systems' temporary folders take most of that.
    scratch = Path(tempfile.mkdtemp(prefix="tftexp-", dir=None if len(tempfile.gettempdir()) < 70 else "/tmp"))
    try:
        server = Server(driver, node_rank, start, scratch)
        driver.send(Ready(gpus, count_cores(), scratch))
        return server.serve()
    except (EOFError, ConnectionError, TimeoutError):
        print("The connection to the driver was lost.", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        reap_children()
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    # Through the import system, so that `__main__` is free for the definitions of the user's script.
    from tftexp.runner.launch.server import main as imported_main

    code = 1
    try:
        code = imported_main(int(sys.argv[1]))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(code)  # Tearing the stack down takes a second and serves nothing.
