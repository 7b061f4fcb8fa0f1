"""Connections between nodes. Each side proves that it holds the sweep's key before anything is unpickled."""

import ipaddress
import os
import secrets
import socket
import struct
import time
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from pathlib import Path

import psutil

from tftexp.errors import InputError, SweepError
from tftexp.files import atomic, locked

JOIN_TIMEOUT_S = 600
_HANDSHAKE_TIMEOUT_S = 5
_SILENCE_S = 20
_KEY_FILE = ".node-key"


def listen(host: str, port: int) -> socket.socket:
    """Listen on an address, or on all of them for a host name, which on its own machine often means loopback."""
    try:
        address = str(ipaddress.IPv4Address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        address = ""
    return socket.create_server((address, port), backlog=1024)


def accept_nodes(endpoint: tuple[str, int], nnodes: int, folder: Path) -> tuple[list[Connection], str]:
    """Wait for nodes 1 and up. Return their connections in order, and the address at which they reach this node."""
    with locked(folder / f"{_KEY_FILE}.lock"):  # Several drivers may share the folder.
        if not (folder / _KEY_FILE).exists():
            with atomic(folder / _KEY_FILE) as scratch:
                scratch.touch(0o600)
                scratch.write_bytes(secrets.token_bytes(32))
    key = (folder / _KEY_FILE).read_bytes()
    try:
        listener = listen(*endpoint)
    except OSError as error:
        raise InputError(
            f"Node 0 cannot listen on {endpoint[0]}:{endpoint[1]} ({error.strerror}). "
            "Set ddp.rdzv_endpoint to node 0's address and a free port."
        ) from error
    joined: dict[int, Connection] = {}
    address, deadline = "", time.monotonic() + JOIN_TIMEOUT_S
    with listener:
        listener.settimeout(1)
        while missing := sorted(set(range(1, nnodes)) - set(joined)):
            if time.monotonic() > deadline:
                raise SweepError(f"Nodes {missing} did not join in {JOIN_TIMEOUT_S} s. Run the same command on each.")
            try:
                with listener.accept()[0] as peer:
                    connection = _shake_hands(peer, key, serving=True)
                    node_rank = int(connection.recv_bytes(16))
                    if node_rank not in missing:
                        raise InputError(f"Two nodes have ddp.node_rank={node_rank}. Give each its own.")
                    joined[node_rank], address = connection, peer.getsockname()[0]
            except (OSError, EOFError, AuthenticationError, AssertionError):
                continue  # Nobody connected, or the peer does not have the key.
    return [joined[node_rank] for node_rank in sorted(joined)], address


def join(endpoint: tuple[str, int], node_rank: int, folder: Path) -> tuple[Connection, str]:
    """Connect to node 0. Return the connection, and this node's address on it."""
    deadline = time.monotonic() + JOIN_TIMEOUT_S
    while True:
        try:
            with socket.create_connection(endpoint, timeout=_HANDSHAKE_TIMEOUT_S) as peer:
                connection = _shake_hands(peer, _read_key(folder), serving=False)
                connection.send_bytes(str(node_rank).encode())
                return connection, peer.getsockname()[0]
        except AuthenticationError as error:
            raise InputError(
                f"{endpoint[0]}:{endpoint[1]} drives another sweep than {folder}. Give every node the same folder."
            ) from error
        except (OSError, EOFError) as error:
            if time.monotonic() > deadline:
                raise SweepError(f"Node 0 did not answer at {endpoint[0]}:{endpoint[1]}: {error}") from error
            time.sleep(0.25)


def interface_of(address: str) -> str | None:
    for name, addresses in psutil.net_if_addrs().items():
        if any(own.address == address for own in addresses):
            return name
    return None


def _read_key(folder: Path) -> bytes:
    """Node 0 writes the key before it listens, so only a network disk's cache can delay it."""
    for _ in range(10):
        if folder.is_dir() and _KEY_FILE in os.listdir(folder):  # noqa: PTH208
            return (folder / _KEY_FILE).read_bytes()
        time.sleep(1)
    raise InputError(
        f"Node 0 is up, but its files are not in {folder}. "
        "Give every node the same hydra.sweep.dir (or hydra.run.dir, or dir=), on a disk that they share."
    )


def _shake_hands(peer: socket.socket, key: bytes, *, serving: bool) -> Connection:
    peer.setblocking(True)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A node that loses power or its link closes nothing; the kernel's probes find that out.
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 5, "TCP_USER_TIMEOUT": _SILENCE_S * 1000}.items():
        if hasattr(socket, option):
            peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    # Node 0 drops a silent peer quickly. A joining node waits longer, since node 0 may be busy with another.
    patience = _HANDSHAKE_TIMEOUT_S if serving else JOIN_TIMEOUT_S
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", patience, 0))
    connection = Connection(os.dup(peer.fileno()))
    for step in (deliver_challenge, answer_challenge) if serving else (answer_challenge, deliver_challenge):
        step(connection, key)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 0))
    return connection
