"""A thread in each rank that tells the driver whether the rank makes progress, and if not, at which line."""

import linecache
import os
import sys
import threading
import time
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tftexp.runner.ipc.messages import Heartbeat
from tftexp.runner.rank import collective_log, group
from tftexp.runner.rank.collective_log import CollectiveLog, user_line
from tftexp.runner.rank.connection import Connection

_INTERVAL_S = 1.0
# Asking CUDA anything from this thread would break the capture of a CUDA graph, which never stands still this long.
_LOOKS_BEFORE_ASKING_CUDA = 5
_COLLECTIVE_FOLDERS = tuple(package.__path__[0] + os.sep for package in (torch.distributed, torch.nn.parallel))
_AUTOGRAD_FOLDER = torch.autograd.__path__[0] + os.sep


def is_collective(file: str) -> bool:
    """Whether a rank that stands still in this source file is inside a collective."""
    return file.startswith(_COLLECTIVE_FOLDERS) or file in (group.__file__, collective_log.__file__)


class Watchdog:
    def __init__(self, connection: Connection, log: CollectiveLog, device: torch.device) -> None:
        self.progress = 0
        self.optimizer_steps = 0
        self._connection, self._log, self._device = connection, log, device
        self._marker: Any = None
        self._still_looks = 0
        self._task_thread = threading.get_ident()
        log.after_collective = self._mark_stream
        register_optimizer_step_post_hook(self._count_step)
        threading.Thread(target=self._run, name="tftexp-watchdog", daemon=True).start()

    def _count_step(self, *_: object) -> None:
        self.optimizer_steps += 1
        self.progress += 1
        self._mark_stream()  # DDP sums its gradients in native code, which the log does not see.

    def _run(self) -> None:
        sent: Heartbeat | None = None
        position: object = None
        cpu_s = time.process_time()
        while True:
            time.sleep(_INTERVAL_S)
            frame = sys._current_frames().get(self._task_thread)
            if frame is None:
                return
            earlier, position = position, (frame.f_code, frame.f_lasti, self.progress, self._log.latest)
            idle = time.process_time() - cpu_s < 0.03 * _INTERVAL_S
            cpu_s = time.process_time()
            heartbeat = Heartbeat(self.progress, None, None)
            self._still_looks = self._still_looks + 1 if position == earlier else 0
            if self._still_looks:
                heartbeat = Heartbeat(
                    self.progress, user_line(frame), self._log.latest if self._waits(frame, idle) else None
                )
            del frame
            if heartbeat != sent:
                try:
                    self._connection.send(sent := heartbeat)
                except OSError:
                    os._exit(1)

    def _waits(self, frame: FrameType, idle: bool) -> bool:
        file = frame.f_code.co_filename
        if is_collective(file):
            return True
        # DDP waits for its gradients inside backward(), where only the CPU time tells waiting from working.
        if idle and (file.startswith(_AUTOGRAD_FOLDER) or ".wait()" in linecache.getline(file, frame.f_lineno)):
            return file != threading.__file__
        # NCCL's calls return at once, and the rank stands at whatever next needs the stream.
        marker = self._marker if self._still_looks >= _LOOKS_BEFORE_ASKING_CUDA else None
        return marker is not None and not marker.query()

    def _mark_stream(self) -> None:
        """Work that is queued after this, however long, is the rank's own, and no wait for the others."""
        if self._device.type == "cuda" and not torch.cuda.is_current_stream_capturing():
            self._marker = torch.cuda.current_stream(self._device).record_event()
