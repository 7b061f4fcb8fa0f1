"""Stored files: written whole or not at all, and marked with a format version."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tftexp.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to fill with a file or a folder; it becomes `path` only if the block succeeds.

    The scratch name is fixed, so the next write clears what a killed one left. One process writes a path at a time.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    _remove(scratch)
    try:
        yield scratch
        for written in [*scratch.rglob("*"), scratch]:
            _sync(written)
        if path.is_dir():
            # A folder cannot be renamed over another. Readers find the old one, none or the new one: never a part.
            old = path.with_name(f".{path.name}.old")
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


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any], *, version: int) -> None:
    write_text(path, json.dumps({"format_version": version, **content}, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """Read what `write_json` wrote, and refuse a format newer than `version`."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        found = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged or was not written by tftexp. Restore it from a copy.") from error
    check_version(str(path), found, version)
    return content


def check_version(what: str, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, but this tftexp reads versions up to {supported}. Upgrade tftexp."
        )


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
