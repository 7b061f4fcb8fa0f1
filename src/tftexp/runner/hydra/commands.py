"""Write the shell commands that resume a sweep and that run one of its trials again."""

import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tftexp.redaction import redact
from tftexp.runner.hydra.groups import key_of
from tftexp.text import as_override_value


def _typed() -> tuple[list[str], list[str]]:
    """The program as the user typed it, and its arguments."""
    script = next((i for i, word in enumerate(sys.orig_argv) if i and not word.startswith("-")), 0)
    program, arguments = sys.orig_argv[: script + 1], sys.orig_argv[script + 1 :]
    if Path(program[-1]).name == "tftexp" and arguments[:1] == ["train"]:
        return [*(["tftexp"] if shutil.which("tftexp") else program), "train"], arguments[1:]
    return program, arguments


def resume_command(key: str, folder: Path, changes: Sequence[str] = ()) -> str:
    """The user's command, with the folder under `key`, and with these overrides in place of those for their keys."""
    program, arguments = _typed()
    changes = [*changes, f"{key}={as_override_value(str(folder), literal=True)}"]
    kept = [word for word in arguments if key_of(word) not in map(key_of, changes)]
    return shlex.join(map(redact, [*program, *kept, *changes]))


def single_run_command(overrides: Sequence[str], kept: Mapping[str, Any]) -> str:
    """The user's program and flags, such as --config-dir, with these overrides and without the sweep.

    `kept` has the values that a stored sweep keeps, which a new run would not get by itself.
    """
    overrides = [*overrides, *(f"++{key}={as_override_value(value)}" for key, value in kept.items())]
    program, arguments = _typed()
    flags = [w for w in arguments if w not in ("-m", "--multirun") and (w.startswith("-") or not {"=", "~"} & set(w))]
    return shlex.join(map(redact, [*program, *flags, *overrides]))
