"""The driver's side of all nodes: start launches in slots, and receive their ranks' messages."""

import itertools
import os
import queue
import shutil
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tftexp.errors import SweepError
from tftexp.processes import kill_groups
from tftexp.runner.ipc.messages import (
    Exited,
    FromRank,
    Launch,
    Notice,
    Placement,
    PruneDecision,
    Ready,
    Shutdown,
    Spec,
    TaskEvent,
)
from tftexp.runner.launch import network, nodes
from tftexp.runner.launch.attempt import Attempt, Outcome
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.launch.devices import count_slots, plan_slots

Event = TaskEvent | Outcome


class Pool:
    """Returns from its constructor while the fork servers still import, so the driver can prepare meanwhile."""

    def __init__(
        self,
        ddp: DDPConfig,
        topology: nodes.Topology,
        folder: Path,
        preload: Sequence[str],
        warn: Callable[[str], None],
    ) -> None:
        self._ddp, self._topology, self._folder, self._preload = ddp, topology, folder, preload
        self._warn = warn
        self._inbox: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._connections: dict[int, Connection] = {}
        self._readers: list[threading.Thread] = []
        self._ready: dict[int, Ready] = {}
        self._attempts: dict[int, Attempt] = {}
        self._launches = itertools.count()
        self._address = "127.0.0.1"
        self._loss: SweepError | None = None
        if topology.endpoint is not None:
            others, self._address = network.accept_nodes(topology.endpoint, topology.nnodes, folder)
            for node, connection in enumerate(others, start=1):
                self._attach(node, connection)
        self._start_server()

    def devices(self) -> list[Ready]:
        """Wait until every node has reported its devices."""
        while len(self._ready) < self._topology.nnodes:
            list(self.events())
        return list(self._ready.values())

    def slots(self, count: int) -> list[Placement]:
        """Divide the devices for `count` launches at a time."""
        return plan_slots(self._ddp, self.devices(), count, self._topology.endpoint)

    def count_slots(self) -> int:
        return count_slots(self._ddp, self.devices())

    def start(self, spec: Spec, placement: Placement) -> int:
        if self._loss is not None:  # A task's `finish` may have caught it the first time.
            raise self._loss
        launch = next(self._launches)
        self._attempts[launch] = Attempt(launch, placement, self._ddp.timeout, self._ddp.check_ranks)
        self._send(Launch(launch, spec, placement, self._ddp.check_ranks))
        return launch

    def answer(self, launch: int, prune: bool) -> None:
        self._send(PruneDecision(launch, prune))

    def abandon(self) -> None:
        """Kill every launch, and wait until its processes are gone."""
        for attempt in self._attempts.values():
            attempt.kill()
        while self._attempts and self._loss is None:
            list(self.events())

    def events(self) -> Iterator[tuple[int, Event]]:
        """Wait a moment, then yield what happened to which launch. An `Outcome` is a launch's last event."""
        with suppress(queue.Empty):
            yield from self._receive(*self._inbox.get(timeout=0.1))
        if not self._inbox.empty():
            return  # A waiting message may show progress, so deadlines are checked only when there is none.
        for launch, attempt in list(self._attempts.items()):
            if command := attempt.next_command():
                self._send(command)
            if outcome := attempt.outcome():
                del self._attempts[launch]
                if outcome.warning:
                    self._warn(outcome.warning)
                yield launch, outcome

    def close(self, succeeded: bool) -> None:
        """End every process on every node."""
        self._send(Shutdown(0 if succeeded else 1))
        self._stop_server()
        for connection in self._connections.values():
            with suppress(OSError), socket.socket(fileno=os.dup(connection.fileno())) as peer:
                peer.shutdown(socket.SHUT_RDWR)  # Wakes its reader.
        for reader in self._readers:
            reader.join()
        for connection in self._connections.values():
            connection.close()

    def _receive(self, node: int, message: Ready | FromRank | Exited | None) -> Iterator[tuple[int, Event]]:
        if message is None:
            yield from self._recover(node)
        elif isinstance(message, Ready):
            self._ready[node] = message
            if message.gpus.warning:
                self._warn(f"{message.gpus.warning} Training falls to the CPU; ddp.accelerator=cpu chooses that.")
        elif (attempt := self._attempts.get(message.launch)) is None:
            return
        elif isinstance(message, Exited):
            attempt.on_exit(message)
        elif isinstance(message.message, Notice):
            self._warn(message.message.text)
        elif isinstance(message.message, TaskEvent):
            yield message.launch, message.message
        else:
            attempt.on_message(message.rank, message.message)

    def _recover(self, node: int) -> Iterator[tuple[int, Event]]:
        """Replace a lone node's dead fork server. Among several nodes, only the user or Slurm can bring one back."""
        log = nodes.server_log(self._folder, node)
        self._stop_server()
        if node not in self._ready and (node or self._server.returncode > 0):
            last = "".join(log.read_text(errors="replace").strip().splitlines()[-1:]) if log.exists() else ""
            raise SweepError(f"The fork server of node {node} did not start: {last} (see {log})")
        if self._topology.nnodes > 1:
            self._loss = SweepError(f"Node {node} was lost. All that finished is kept: run the same commands again.")
            raise self._loss
        if self._ready.pop(0, None) is None and len(self._readers) > 3:
            raise SweepError(f"The fork server keeps being killed as it starts, perhaps for lack of memory (see {log})")
        lost, self._attempts = self._attempts, {}
        self._connections[0].close()
        self._start_server()
        for launch in lost:
            yield launch, Outcome("lost", "the fork server died")

    def _start_server(self) -> None:
        ours, self._server = nodes.start_own_server(self._ddp, self._address, self._folder, self._preload)
        self._attach(0, ours)

    def _stop_server(self) -> None:
        nodes.stop_server(self._server)
        # A server that was killed could not end what its ranks had started.
        kill_groups(pid for attempt in self._attempts.values() for pid in attempt.local_pids)
        if 0 in self._ready and (scratch := self._ready[0].scratch):
            shutil.rmtree(scratch, ignore_errors=True)

    def _attach(self, node: int, connection: Connection) -> None:
        def read() -> None:
            with suppress(EOFError, OSError):
                while True:
                    self._inbox.put((node, connection.recv()))
            self._inbox.put((node, None))

        self._connections[node] = connection
        self._readers.append(threading.Thread(target=read, name=f"tftexp-node{node}", daemon=True))
        self._readers[-1].start()

    def _send(self, command: object) -> None:
        for connection in self._connections.values():
            with suppress(OSError):  # Its reader reports the loss.
                connection.send(command)
