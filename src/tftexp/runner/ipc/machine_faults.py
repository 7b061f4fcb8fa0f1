"""Tell a full disk from a task's own error."""

import errno
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FAILED_WRITE = re.compile(
    "|".join(
        [
            *(re.escape(os.strerror(code)) for code in NO_ROOM),
            # These writers drop the system's own error: torch.save, NumPy and SQLite.
            r"PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+",
            r"\d+ requested and \d+ written",
            "database or disk is full",
        ]
    )
)
# A container's small /dev/shm gives the same error, and making room on the disk would not help.
_SHARED_MEMORY = re.compile(r"/dev/shm/nccl|shared memory|</torch_", re.IGNORECASE)
_LEAST_FREE_BYTES = 1 << 16


def names_a_full_disk(text: str) -> bool:
    return bool(_FAILED_WRITE.search(text)) and not _SHARED_MEMORY.search(text)


def came_from_a_full_disk(error: BaseException | None) -> bool:
    """The task may have caught the failed write, removed its file and raised something else."""
    seen = set()
    while error is not None and id(error) not in seen:
        if names_a_full_disk(str(error)):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def is_full(folder: Path) -> bool:
    with suppress(OSError):
        usage = shutil.disk_usage(folder)
        return usage.free < _LEAST_FREE_BYTES < usage.total  # Some network file systems report no size at all.
    return False
