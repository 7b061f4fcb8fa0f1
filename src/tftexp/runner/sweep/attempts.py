"""The folder that a trial works in while drivers share its study.

A driver that has lost a trial may still have ranks that write. So each driver works in a folder of its own, which it
copies from the one before, and which gets the trial's plain number once the trial has ended.
"""

import shutil
import time
from contextlib import suppress
from pathlib import Path

ATTEMPT = "dir_suffix"
"""The trial's attribute with the suffix of the folder that holds its latest state."""
_MARK = ".running-"


def suffix_of(driver: str) -> str:
    return f"{_MARK}{driver}"


def with_suffix(folder: Path, suffix: str) -> Path:
    return folder.with_name(folder.name + suffix)


def plain_name(folder: Path) -> str:
    return folder.name.partition(_MARK)[0]


def in_progress(sweep: Path) -> list[Path]:
    return sorted(sweep.glob(f"*{_MARK}*"), key=lambda folder: folder.stat().st_mtime if folder.exists() else 0)


def carry_over(earlier: Path, folder: Path) -> None:
    """A copy, since a rename would not part the earlier ranks from the files that they have open."""

    def copy(source: str, target: str) -> None:
        with suppress(FileNotFoundError):  # Those ranks may be replacing it.
            shutil.copy2(source, target)

    shutil.copytree(earlier, folder, symlinks=True, copy_function=copy, dirs_exist_ok=True)


def set_aside(folder: Path) -> None:
    folder.rename(with_suffix(folder, f".before-{time.time_ns()}"))


def settle(folder: Path) -> None:
    """Give an ended trial's folder its plain name. Another driver may be doing the same."""
    plain = folder.with_name(plain_name(folder))
    with suppress(FileNotFoundError):
        try:
            folder.rename(plain)
        except OSError:
            if folder.exists():
                set_aside(plain)
                folder.rename(plain)
