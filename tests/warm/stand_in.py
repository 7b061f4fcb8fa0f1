"""`stand_in.py SOCKET ARGUMENTS`: to its caller, this process is `python ARGUMENTS`."""

import contextlib
import json
import os
import signal
import socket
import sys


def is_open(descriptor):
    with contextlib.suppress(OSError):
        return os.fstat(descriptor)


descriptors = [number for number in range(1024) if is_open(number)]
with socket.socket(socket.AF_UNIX) as parent:
    parent.connect(sys.argv[1])
    socket.send_fds(parent, [b"!"], descriptors)
    request = {"words": sys.argv[2:], "descriptors": descriptors, "env": dict(os.environ), "cwd": os.getcwd()}  # noqa: PTH109
    parent.sendall(json.dumps(request).encode() + b"\n")
    for descriptor in descriptors[3:]:
        os.close(descriptor)
    replies = parent.makefile()
    pid = int(replies.readline())
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda signum, _: os.kill(pid, signum))
    code = int(replies.readline())
if code < 0:
    with contextlib.suppress(OSError):
        signal.signal(-code, signal.SIG_DFL)
    signal.raise_signal(-code)
os._exit(code)
