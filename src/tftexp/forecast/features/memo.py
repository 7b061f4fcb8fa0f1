"""Compute a model's inputs once for all the trials, epochs and ranks of a node that meet them."""

from __future__ import annotations

import hashlib
import os
import pickle
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tftexp.files import locked

T = TypeVar("T")
_MOST_BYTES, _MOST_OF_FREE_SPACE = 1 << 30, 0.25
_UNPICKLABLE = (AttributeError, TypeError, pickle.PicklingError)


@dataclass(frozen=True)
class Memo:
    """A file in `Trial.cache_dir`, or None to keep nothing. What is missing or does not fit is computed again."""

    file: Path | None = None

    def of(self, *key: Any) -> Memo:
        """The memo of something that depends on all that this one does, and on `key`."""
        with suppress(*_UNPICKLABLE):
            if self.file is not None:
                return Memo(self.file.with_name(hashlib.sha256(pickle.dumps((self.file.name, key))).hexdigest()))
        return Memo()

    def value(self, compute: Callable[[], T], about_bytes: int = 0) -> T:
        if self.file is None or 2 * about_bytes > _MOST_BYTES:
            return compute()
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads(self.file.read_bytes())
        value = compute()
        with suppress(OSError, *_UNPICKLABLE):
            content = pickle.dumps(value)
            with locked(self.file.with_name("lock")):
                if _made_room(self.file.parent, len(content)):
                    (scratch := self.file.with_name("partial")).write_bytes(content)
                    scratch.replace(self.file)
        return value

    def records(
        self, rows: np.ndarray, count: int, dtype: np.dtype, compute: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """One record for each of `rows`, which lie below `count`. `compute` gets the places in `rows` of those missing.

        Ranks write side by side and may be killed, so a record counts only if its checksum is right.
        """
        size, descriptor = dtype.itemsize + 4, None
        with suppress(OSError):
            if self.file is not None and not self.file.exists():
                with locked(self.file.with_name("lock")):
                    if not self.file.exists() and _made_room(self.file.parent, count * size):
                        self.file.touch()
                        os.truncate(self.file, count * size)
            descriptor = None if self.file is None else os.open(self.file, os.O_RDWR)
        if descriptor is None:
            return compute(np.arange(len(rows)))
        try:
            records, missing = np.empty(len(rows), dtype), []
            contents = records.view(np.uint8).reshape(len(rows), dtype.itemsize)
            for place, row in enumerate(rows.tolist()):
                found = os.pread(descriptor, size, row * size)
                if found[:4] == _checksum(found[4:]) and len(found) == size:
                    contents[place] = np.frombuffer(found, np.uint8, offset=4)
                else:
                    missing.append(place)
            if missing:
                records[missing] = compute(np.array(missing))
            with suppress(OSError):
                for place in missing:
                    content = contents[place].tobytes()
                    os.pwrite(descriptor, _checksum(content) + content, int(rows[place]) * size)
            return records
        finally:
            os.close(descriptor)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _made_room(folder: Path, size: int) -> bool:
    """The oldest files go. One may take half of the room: a larger table seldom meets a window twice."""
    room = min(_MOST_BYTES, _MOST_OF_FREE_SPACE * shutil.disk_usage(folder).free)
    if 2 * size > room:
        return False
    for file in sorted(folder.iterdir(), key=lambda file: -file.stat().st_mtime):
        if (size := size + file.stat().st_size) > room and file.name != "lock":
            file.unlink()
    return True
