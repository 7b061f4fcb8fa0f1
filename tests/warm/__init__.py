"""Start the tests' Python commands from a process that has already imported the libraries.

Importing them takes most of a short command. `install` has `subprocess` start stand_in.py in place of such a command.
The stand-in hands its arguments, environment and open files to parent.py, which forks a real process for them, and
it passes on signals and the exit status. A test with the mark `cold` starts its commands as a user does.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

is_wanted = True
_INITIALISE, _SCRIPT = subprocess.Popen.__init__, str(Path(sys.executable).with_name("tftexp"))


@contextlib.contextmanager
def cold():
    """For a test of which only some commands must start as a user's do."""
    global is_wanted
    earlier, is_wanted = is_wanted, False
    try:
        yield
    finally:
        is_wanted = earlier


def install(sockets, set_attribute=setattr):
    """`sockets` is the folder in which the two parents listen. Only the ranks' parent has imported torch."""

    def initialise(process, args, *rest, **options):
        # A server starts cold, so that its workers are descendants of the test and can be ended with it.
        if (
            is_wanted
            and isinstance(args, list)
            and not {"server", "ui"} & set(args)
            and str(args[0]) in (sys.executable, _SCRIPT)
        ):
            words = [str(word) for word in args[str(args[0]) == sys.executable :]]
            needs_torch = any(word.endswith("launch.server") or word == "forecast" for word in words)
            needs_torch |= Path(words[0]).parent.name == "examples"
            socket = Path(sockets, "ranks" if needs_torch else "driver")
            args = [sys.executable, "-I", "-S", Path(__file__).with_name("stand_in.py"), socket, *words]
        _INITIALISE(process, args, *rest, **options)

    set_attribute(subprocess.Popen, "__init__", initialise)
