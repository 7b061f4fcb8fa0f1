"""tftexp replaces or deletes only what it wrote. A ledger in each folder that it fills says what that is.

The ledger has a JSON line `[path, digest]` for each version of a result, such as forecast.csv, so a result that someone
has edited is no longer tftexp's. A working name, such as study.db, logs/rank*.log or a trial's folder, has no digest:
all that is under it is tftexp's. A line is written before its file, so a kill cannot leave a file unlisted.
"""

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tftexp import files
from tftexp.errors import InputError
from tftexp.text import format_list

LEDGER = ".tftexp-files"
"""Its version is that of the folder."""
_FURTHER_LOOKS = 2
KEPT = "kept"
"""The subfolder for what had to make way, and may not be lost."""


class OwnedFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._digests: dict[str, set[str | None]] = {}
        self._read_ledger()

    def _read_ledger(self) -> None:
        for line in (self.folder / LEDGER).read_text("utf-8", "replace").splitlines() if self.has_ledger else ():
            with suppress(ValueError):  # Cut short by a kill or a full disk.
                name, digest = json.loads(line)
                self._digests.setdefault(name, set()).add(digest)

    @property
    def has_ledger(self) -> bool:
        return (self.folder / LEDGER).is_file()

    def holds(self, name: str) -> bool:
        """Whether something is there under this name, and all of it is tftexp's."""
        return os.path.lexists(self.folder / name) and not self._foreign(name)

    def is_claimed(self, name: str) -> bool:
        return None in self._digests.get(name, ())

    def check(self, names: Iterable[str]) -> None:
        """Refuse to start work that would write over something that is not tftexp's."""
        names = list(names)
        for _ in range(_FURTHER_LOOKS):  # Another driver may have listed and written them since the ledger was read.
            names = [name for name in names if self._foreign(name)]
            if names:
                self._read_ledger()
        if foreign := [file for name in names for file in self._foreign(name)]:
            them = "it" if len(foreign) == 1 else "them"
            raise InputError(
                f"{self.folder} holds {format_list(foreign)}, which tftexp did not write, or which someone has "
                f"changed since. This command would replace {them}. Move {them} away, or choose another folder."
            )

    def claim(self, names: Iterable[str]) -> None:
        """Take working names, unless they are someone else's."""
        self.check(names := list(names))
        self.adopt(names, by_content=False)

    def adopt(self, names: Iterable[str], *, by_content: bool) -> None:
        """List as tftexp's what is known to be so."""
        if by_content:
            self._record((file, _digest(self.folder / file)) for name in names for file in self.files_in(name))
        else:
            self._record((name, None) for name in names)

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """`files.atomic` for a result. A file that was saved under its name since the `check` moves to kept/."""
        with files.atomic(self.folder / name) as scratch:
            yield scratch
            parts = [part.relative_to(scratch) for part in _files(scratch)]
            replaced = [f"{name}/{part.name}" for part in scratch.iterdir()] if scratch.is_dir() else [name]
            self.set_aside(sorted({file for part in replaced for file in self._foreign(part)}))
            self._record((str(name / part), _digest(scratch / part)) for part in parts)
            if scratch.is_dir():  # The user's own files in the folder go along into the new one.
                for file in self._foreign(name):
                    copy = scratch / Path(file).relative_to(name)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(self.folder / file, copy, follow_symlinks=False)

    def write_text(self, name: str, text: str) -> Path:
        with self.replacing(name) as scratch:
            scratch.write_text(text, encoding="utf-8", newline="")
        return self.folder / name

    def remove(self, name: str) -> None:
        """Delete tftexp's files under this name, and the folders that this leaves empty."""
        path = self.folder / name
        for file in set(self.files_in(name)) - set(self._foreign(name)):
            (self.folder / file).unlink()
        for folder in sorted([path, *path.rglob("*")], reverse=True):
            with suppress(OSError):
                folder.rmdir()

    def set_aside(self, names: list[str]) -> Path | None:
        """Move these into a new subfolder of kept/, and return that."""
        if not names:
            return None
        places = (self.folder / KEPT / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        for name in names:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).rename(place / name)
        return place

    def files_in(self, name: str) -> list[str]:
        paths = self.folder.glob(name) if "*" in name else [self.folder / name]
        return [str(file.relative_to(self.folder)) for path in paths for file in _files(path)]

    def _foreign(self, name: str) -> list[str]:
        above = [str(parent) for parent in Path(name).parents[:-1]]
        if any(map(self.is_claimed, (name, *above))):
            return []
        in_the_way = [parent for parent in above if (self.folder / parent).is_file()]
        return in_the_way or [file for file in self.files_in(name) if not self._is_listed(file)]

    def _is_listed(self, file: str) -> bool:
        digests, path = self._digests.get(file), self.folder / file
        return bool(digests and (None in digests or (path.is_file() and _digest(path) in digests)))

    def _record(self, entries: Iterable[tuple[str, str | None]]) -> None:
        new = [(name, digest) for name, digest in entries if digest not in self._digests.get(name, ())]
        if not new:
            return
        # Drivers on several machines may share the folder, and NFS does not keep their appends apart.
        path = self.folder / LEDGER
        with files.locked(path, patience_s=10), path.open("a", encoding="utf-8") as ledger:
            ledger.write("".join(f"\n{json.dumps(entry)}" for entry in new))
            ledger.flush()
            os.fsync(ledger.fileno())
        for name, digest in new:
            self._digests.setdefault(name, set()).add(digest)


def owner_of(path: Path) -> Path | None:
    """The folder above a path whose ledger lists it as tftexp's, if there is one."""
    for folder in path.resolve().parents:
        owned, name = OwnedFolder(folder), str(path.resolve().relative_to(folder))
        if owned.has_ledger and owned.holds(name):
            return folder
    return None


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_symlink() or not file.is_dir())
    return [path] if os.path.lexists(path) else []


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
