"""The errors that commands print as one message, without a traceback."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tftexp.text import redact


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
    except (InputError, SweepError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"Error: {redact(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
