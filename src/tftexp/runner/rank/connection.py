"""A rank's connection to its node's fork server, and through it to the driver."""

import os
import threading
from multiprocessing.connection import Client
from typing import Any

from tftexp.runner.ipc.messages import Hello


class Connection:
    def __init__(self, address: str, launch: int, rank: int) -> None:
        self._connection = Client(address, family="AF_UNIX")
        self._sending = threading.Lock()
        # The server learns of this rank's death when the socket closes, so loader workers must not hold it open.
        os.register_at_fork(after_in_child=self._connection.close)
        self.send(Hello(launch, rank, os.getpid()))

    def send(self, message: object) -> None:
        with self._sending:
            self._connection.send(message)

    def receive(self) -> Any:
        return self._connection.recv()
