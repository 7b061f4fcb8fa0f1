"""What the pretend devices count."""

import sys
from collections import Counter

waits = Counter()
"""By the `file:line` outside torch that caused the wait."""
operations = Counter()
"""`kernel`, `upload` for a copy to a device that does not block, and `nccl`."""


def note_wait():
    frame = sys._getframe(1)
    # GradScaler's wait is torch's own, and not that of whoever steps the optimiser.
    while frame.f_back and any(part in (file := frame.f_code.co_filename) for part in ("/torch/", "/pretend_cuda/")):
        if file.endswith("grad_scaler.py"):
            break
        frame = frame.f_back
    waits[f"{frame.f_code.co_filename}:{frame.f_lineno}"] += 1
