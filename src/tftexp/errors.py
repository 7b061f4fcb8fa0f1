"""The errors that commands print as one message, without a traceback."""

import errno
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tftexp.redaction import redact

_FIXES: dict[int | None, str] = {
    **dict.fromkeys((errno.EACCES, errno.EROFS), "Change the permissions, or work in another folder."),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Make room on the disk."),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), "Raise the limit on open files, as with `ulimit -n 1024`."),
}


class InputError(ValueError):
    """A setting, file or argument cannot be used. The message names the cause and the fix.

    Commands print the message without a traceback, and exit with code 2.

    Example:
        >>> try:
        ...     tftexp.run(lambda cfg, trial: None, nproc=0)
        ... except tftexp.InputError as error:
        ...     print("ddp.nproc" in str(error))
        True
    """


class SweepError(RuntimeError):
    """A sweep or run ended without a result. The message gives the first cause.

    Commands print the message without a traceback, and exit with code 1.

    Example:
        >>> try:
        ...     tftexp.run(lambda cfg, trial: 1 / 0, nproc=1, mlflow={"enabled": False}, verbose=False)
        ... except tftexp.SweepError as error:
        ...     print("ZeroDivisionError" in str(error))
        True
    """


@contextmanager
def exit_on_error() -> Iterator[None]:
    """For commands: exit with 2 on bad input, 1 on a failed sweep, and the shell's usual code on a signal."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # A reader such as `head` has had enough. Python's own last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (InputError, SweepError, OSError) as error:
        fix = _FIXES.get(error.errno) if isinstance(error, OSError) else ""
        if fix is None or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"Error: {redact(str(error))}{fix and f'. {fix}'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def brief(error: Exception) -> str:
    """A library's error as one sentence, without secrets."""
    return redact(" ".join(str(error).split()))[:200].rstrip(".") + "."
