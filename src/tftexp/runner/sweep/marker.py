"""sweep.json, which says which study a folder belongs to, and what `tftexp status` needs to know of the search."""

from pathlib import Path
from typing import Any

from tftexp import files

FORMAT_VERSION = 1
"""Of sweep.json, and of the study's user attribute `tftexp`."""
DRIVER_LOCK = ".driver.lock"
"""The file in the folder that a running driver keeps locked."""


def read_marker(folder: Path) -> dict[str, Any]:
    path = folder / "sweep.json"
    return files.read_json(path, version=FORMAT_VERSION) if path.exists() else {}


def update_marker(folder: Path, **entries: Any) -> None:
    known = read_marker(folder)
    if known | entries != known:
        files.write_json(folder / "sweep.json", known | entries, version=FORMAT_VERSION)
