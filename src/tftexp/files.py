"""Stored files: written whole or not at all, and marked with a format version."""

import csv
import errno
import fcntl
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tftexp.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to fill with a file or a folder; it becomes `path` only if the block succeeds.

    The scratch name is fixed, so the next write clears what a killed one left. One process writes a path at a time.
    What is replaced passes its permissions on.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch, old = (path.with_name(f".{path.name}.{suffix}") for suffix in ("partial", "old"))
    _remove(scratch)
    if old.is_dir() and not path.exists():  # A kill came between the two renames below.
        old.replace(path)
    try:
        if path.is_file():
            scratch.touch(0o600)
        yield scratch
        if path.exists():
            shutil.copymode(path, scratch)
        for written in [*scratch.rglob("*"), scratch]:
            _sync(written)
        if path.is_dir():
            # A folder cannot be renamed over another. Readers find the old one, none or the new one: never a part.
            _remove(old)
            path.replace(old)
            scratch.replace(path)
            _remove(old)
        else:
            scratch.replace(path)
    finally:
        _remove(scratch)


def make_folder(folder: Path, fix: str = "Choose another folder.") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder.absolute()}: {error.strerror}. {fix}") from error


@contextmanager
def locked(path: Path, *, shared: bool = False, patience_s: float = math.inf, required: bool = False) -> Iterator[bool]:
    """Yield whether the lock was had in time. The kernel drops it when its holder dies, so none is ever stale.

    On a disk that has no locks, the block runs without one, unless it is `required`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + patience_s
    with path.open("a+") as file:
        while not (is_held := _try_lock(file, shared, required)) and time.monotonic() < deadline:
            time.sleep(0.05)
        try:
            yield is_held
        finally:
            with suppress(OSError):  # A forked child would otherwise keep it.
                fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def lock_file(path: Path, what: str, *, shared: bool = False, required: bool = False) -> Iterator[None]:
    with locked(path, shared=shared, patience_s=1, required=required) as is_held:
        if not is_held:
            raise InputError(taken(what))
        yield


def is_locked(path: Path) -> bool:
    """It writes nothing. Whoever asks for the lock during this probe waits for it."""
    with suppress(OSError), path.open() as file:
        if not _try_lock(file, shared=True):
            return True
        if os.access(path, os.W_OK):  # Only an exclusive lock shows a shared one, and NFS gives it only to a writer.
            fcntl.flock(file, fcntl.LOCK_UN)
            with path.open("r+") as writable:
                return not _try_lock(writable, shared=False)
    return False


def _try_lock(file: IO[str], shared: bool, required: bool = False) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        if required:
            fix = "Use another disk, or give hydra.sweeper.storage the URL of a PostgreSQL database."
            raise InputError(f"The disk of {Path(file.name).parent} has no file locks. {fix}") from error
    return True


def taken(what: str) -> str:
    return f"Another driver is running {what}. Wait for it, stop it, or choose another."


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any], *, version: int) -> None:
    write_text(path, to_json(content, version=version))


def to_json(content: dict[str, Any], *, version: int) -> str:
    return json.dumps({"format_version": version, **content}, indent=2, ensure_ascii=False) + "\n"


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """Read what `write_json` wrote, and refuse a format newer than `version`."""
    content = _read_marked(path)
    check_version(str(path), content.pop("format_version"), version)
    return content


def _read_marked(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        return content | {"format_version": int(content["format_version"])}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by tftexp. Restore it from a copy.") from error


def check_version(what: str, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, but this tftexp reads versions up to {supported}. Upgrade tftexp."
        )


@dataclass(frozen=True)
class Format:
    """A kind of stored JSON. Its readers get today's version, whichever was written."""

    what: str
    migrations: Sequence[Callable[..., dict[str, Any]]] = ()
    """The first takes version 1 to version 2, and so on. Each gets the content, and the reader's `context`."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def marked(self, content: dict[str, Any]) -> dict[str, Any]:
        return {"format_version": self.version, **content}

    def upgraded(self, marked: dict[str, Any], *context: Any, where: str | None = None) -> dict[str, Any]:
        content = dict(marked)
        found = content.pop("format_version")
        check_version(where or self.what, found, self.version)
        try:
            for migrate in self.migrations[found - 1 :]:
                content = migrate(content, *context)
        except (KeyError, TypeError) as error:
            raise InputError(f"{where or self.what} is damaged ({error!r}). Restore it from a copy.") from error
        return content

    def write(self, path: Path, content: dict[str, Any]) -> None:
        write_json(path, content, version=self.version)

    def read(self, path: Path, *context: Any) -> dict[str, Any]:
        return self.upgraded(_read_marked(path), *context, where=str(path))


def table_columns(path: Path) -> list[str]:
    """The column names of a table as tftexp writes one. Any other file has none, or makes no sense."""
    import pyarrow.parquet

    try:
        if path.suffix.lower() == ".parquet":
            return list(pyarrow.parquet.read_schema(path).names)
        with path.open(encoding="utf-8", newline="") as stream:
            return next(csv.reader(stream), [])
    except (OSError, ValueError, csv.Error):
        return []


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
