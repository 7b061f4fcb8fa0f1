"""The winner's checkpoint, as files of the sweep's MLflow run."""

import mmap
from collections.abc import Callable
from pathlib import Path

from tftexp.redaction import known_secrets
from tftexp.runner.task import TrialRecord


def checkpoint_files(best: TrialRecord, warn: Callable[[str], None]) -> dict[Path, str]:
    """What its attribute `checkpoint` names, or else its `checkpoint_dir`; each file with its folder in the run."""
    named = Path(str(best.attrs.get("checkpoint"))).absolute()
    folder = named if named.is_dir() and best.dir.absolute() in named.parents else best.dir / "checkpoints"
    root, files = (named.parent, [named]) if named.is_file() else (folder, sorted(folder.rglob("*")))
    places = {}
    for file in (file for file in files if file.is_file()):
        if _holds_a_secret(file):
            warn(f"{file} holds a secret, so it is not sent to MLflow. Save trial.config in it, which has none.")
        else:
            places[file] = Path("checkpoint", f"trial-{best.number}", file.parent.relative_to(root)).as_posix()
    return places


def _holds_a_secret(file: Path) -> bool:
    if not file.stat().st_size:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(secret.encode(errors="surrogateescape")) >= 0 for secret in known_secrets())
