"""sweep.json, which says which study a folder belongs to, and what `tftexp status` needs to know of the search."""

from pathlib import Path
from typing import Any

from tftexp import files
from tftexp.migrations.folders import with_direction

FORMAT_VERSION = 1
DRIVER_LOCK = ".driver.lock"
"""The file in the folder that a running driver keeps locked."""
START_LOCK, RESULTS_LOCK = ".start.lock", ".results.lock"
"""Of drivers that share the folder, one at a time prepares, and one at a time writes results."""


def read_marker(folder: Path) -> dict[str, Any]:
    path = folder / "sweep.json"
    return with_direction(files.read_json(path, version=FORMAT_VERSION), folder) if path.exists() else {}


def update_marker(folder: Path, **entries: Any) -> None:
    known = read_marker(folder)
    if known | entries != known:
        files.write_json(folder / "sweep.json", known | entries, version=FORMAT_VERSION)
