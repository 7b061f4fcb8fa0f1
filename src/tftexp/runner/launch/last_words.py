"""What a dead rank's log says about its death. A native library that aborts can tell nobody else."""

import re
from pathlib import Path

from tftexp.redaction import redact
from tftexp.runner.rank.collective_log import is_users_file

_TAIL_BYTES, _LONGEST = 1 << 18, 300
_FRAME = re.compile(r'File "(.+)", line (\d+) in ')
_NATIVE_FRAME = re.compile(r"frame #\d+|Exception raised from |<omitting python frames>")


def last_words(log: Path, start: int) -> str:
    """Text to follow "killed by SIGABRT", from what the log has gained since the byte `start`."""
    try:
        with log.open("rb") as file:
            file.seek(max(start, log.stat().st_size - _TAIL_BYTES))
            output, _, stacks = file.read().decode(errors="replace").partition("Fatal Python error: ")
    except OSError:
        return ""
    # If a native thread has crashed, none is the current one, and the task's is among the others.
    frames = _FRAME.findall(stacks.partition("Current thread")[2] or stacks)
    text = next((f" at {file}:{line}" for file, line in frames if is_users_file(file)), "")
    lines = [line.strip() for line in output.splitlines() if line.strip() and not _NATIVE_FRAME.match(line)]
    if thrown := [line.removeprefix("what():").strip() for line in lines if line.startswith("what():")]:
        return f"{text}: {redact(thrown[-1])[:_LONGEST]}"
    return f"{text}. Its log ends with: {redact(lines[-1])[:_LONGEST]}" if lines else text
