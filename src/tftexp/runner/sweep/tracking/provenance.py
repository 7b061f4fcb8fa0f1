"""Where a run came from: its user, its program, the code's commit and the data."""

import getpass
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Dataset:
    name: str
    digest: str
    source: str
    """A path, or the name of a built-in set."""
    profile: Mapping[str, Any]


def source_tags() -> dict[str, str]:
    """Under MLflow's own names. The commit is the script's, or for an installed command the working folder's."""
    script = Path(sys.argv[0] if sys.argv else "")
    is_own = script.suffix == ".py" and script.is_file() and not script.absolute().is_relative_to(sys.prefix)
    is_own &= script.name != "__main__.py"
    tags = {
        "mlflow.source.name": str(script.absolute())
        if is_own
        else script.parent.name
        if script.stem == "__main__"
        else script.name,
        "mlflow.source.type": "LOCAL",
        "mlflow.source.git.commit": _git_commit(script.absolute().parent if is_own else Path.cwd()),
    }
    with suppress(KeyError, OSError):  # A container's user may have no name.
        tags["mlflow.user"] = getpass.getuser()
    return {key: value for key, value in tags.items() if value}


def _git_commit(folder: Path) -> str | None:
    """None if no repository tracks the folder. MLflow's own function leaves a git process running."""

    def git(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["git", *words], cwd=folder, capture_output=True, text=True, errors="replace", check=False
        )

    with suppress(OSError):  # Git need not be installed.
        if git("check-ignore", "--quiet", str(folder)).returncode:
            return git("rev-parse", "--verify", "--quiet", "HEAD").stdout.strip()
    return None
