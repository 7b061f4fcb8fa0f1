"""The `tftexp` command. Each subcommand imports only what it needs."""

import atexit
import gc
import sys
from importlib import import_module

from tftexp import __version__
from tftexp.errors import InputError, exit_on_error

_USAGE = """\
usage: tftexp COMMAND ...

  train [-m] [overrides]            one run on all devices; with -m, a sweep
  check FILE [overrides] [--json]   show how a table is read
  forecast MODEL FILE -o OUT        forecast with a saved model
  update MODEL FILE -o DIR          train a saved model on from new rows
  score FORECAST FILE               compare an earlier forecast with what happened
  status DIR [DIR ...]              show a sweep's state, or compare several
  doctor [overrides]                check that this machine can train
  ui [DIR | STORE] [--port N]       open the MLflow UI

Each command has its own --help."""
_COMMANDS = ("check", "doctor", "forecast", "score", "status", "ui", "update")


def main() -> int:
    command, *arguments = sys.argv[1:] or ["--help"]
    code = 0
    # Imports make millions of objects that never become garbage. Walking over them takes a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with exit_on_error():
        if command == "train":
            del sys.argv[1]
            import_module("tftexp.app").main()
        elif command in _COMMANDS:
            code = int(import_module(f"tftexp.cli.{command}").main(arguments))
        elif command in ("-h", "--help", "--version"):
            print(__version__ if command == "--version" else _USAGE)
        else:
            raise InputError(f"There is no command '{command}'.\n{_USAGE}")
    return code
