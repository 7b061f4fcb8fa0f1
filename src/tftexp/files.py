"""Stored files: written whole or not at all, and marked with a format version."""

import csv
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
def lock_file(path: Path, what: str) -> Iterator[None]:
    """The kernel drops the lock when its holder dies, so none is ever stale."""
    import filelock  # A served model does without it.

    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(taken(what)) from None
    try:
        yield
    finally:
        lock.release()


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
