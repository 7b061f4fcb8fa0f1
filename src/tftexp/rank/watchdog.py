"""A thread in each rank that tells the driver whether the rank moves, and where it stands if it does not."""

import linecache
import os
import sys
import threading
import time
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tftexp.ipc.messages import Heartbeat
from tftexp.rank.collective_log import CollectiveLog, user_line
from tftexp.rank.connection import Link

_INTERVAL_S = 1.0
_COLLECTIVE_CODE = ("torch/distributed/", "torch/nn/parallel/", "tftexp/rank/group.py", "tftexp/rank/collective_log.py")


def is_collective(file: str) -> bool:
    return any(part in file for part in _COLLECTIVE_CODE)


class Watch:
    def __init__(self, link: Link, trail: CollectiveLog, device: torch.device) -> None:
        self.progress = 0
        self.optimizer_steps = 0
        self._link, self._trail, self._device = link, trail, device
        self._marker: Any = None
        self._task_thread = threading.get_ident()
        register_optimizer_step_post_hook(self._count_step)
        threading.Thread(target=self._run, name="tftexp-watch", daemon=True).start()

    def _count_step(self, *_: object) -> None:
        self.optimizer_steps += 1
        self.progress += 1

    def _run(self) -> None:
        sent: Heartbeat | None = None
        position: object = None
        cpu_s = time.process_time()
        while True:
            time.sleep(_INTERVAL_S)
            frame = sys._current_frames().get(self._task_thread)
            if frame is None:
                return
            earlier, position = position, (frame.f_code, frame.f_lasti, self.progress, self._trail.latest)
            idle = time.process_time() - cpu_s < 0.03 * _INTERVAL_S
            cpu_s = time.process_time()
            pulse = Heartbeat(self.progress, None, None)
            if position == earlier:
                pulse = Heartbeat(
                    self.progress, user_line(frame), self._trail.latest if self._waits(frame, idle) else None
                )
            del frame
            if pulse != sent:
                try:
                    self._link.send(sent := pulse)
                except OSError:
                    os._exit(1)

    def _waits(self, frame: FrameType, idle: bool) -> bool:
        file = frame.f_code.co_filename
        if is_collective(file):
            return True
        # DDP waits for its gradients inside backward(), where only the CPU time tells waiting from working.
        if idle and ("torch/autograd/" in file or ".wait()" in linecache.getline(file, frame.f_lineno)):
            return "threading" not in file
        # NCCL's calls return at once, and the rank stands at whatever next needs the stream.
        return self._device.type == "cuda" and self._stream_is_stuck()

    def _stream_is_stuck(self) -> bool:
        """Whether work queued before the last look is still not done. A stream that is merely busy gets through it."""
        if self._marker is not None and not self._marker.query():
            return True
        self._marker = torch.cuda.default_stream(self._device).record_event()
        return False
