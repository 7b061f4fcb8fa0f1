"""What the user sees: lines that stay, and a live status under them on a terminal. All of it goes to sweep.log too."""

import time
from contextlib import suppress
from pathlib import Path

import rich.console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.table import Column

from tftexp.redaction import redact
from tftexp.text import printable

_PLAIN_STATUS_EVERY_S = 10.0


class Console:
    def __init__(self, log: Path, verbose: bool) -> None:
        self._log, self._verbose = log, verbose
        self._console = rich.console.Console(
            force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._progress: Progress | None = None
        self.warnings: list[str] = []
        self.holds_warnings = False
        """The last screen, which shows them all, is about to follow."""
        self._printed_at = -_PLAIN_STATUS_EVERY_S
        # A notebook claims to be a terminal for the sake of colours, but cannot redraw.
        if verbose and self._console.is_interactive and self._console.file.isatty():
            text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
            self._progress = Progress(SpinnerColumn(), BarColumn(12), text, console=self._console, transient=True)
            self._bar = self._progress.add_task("starting", total=None)
            self._progress.start()

    def print(self, text: str) -> None:
        text = _clean(text)
        with suppress(OSError), self._log.open("a", encoding="utf-8") as file:
            file.write(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {text}\n")
        if self._verbose:
            self._write(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            if not self.holds_warnings:
                self.print(f"Warning: {text}")

    def status(self, text: str, done: int = 0, total: int | None = None, *, news: bool = False) -> None:
        """Without a terminal, only `news` is printed, and at most every few seconds."""
        if self._progress is not None:
            self._progress.update(self._bar, description=_clean(text), completed=done, total=total)
        elif news and self._verbose and time.monotonic() - self._printed_at > _PLAIN_STATUS_EVERY_S:
            self._printed_at = time.monotonic()
            self._write(f"  {_clean(text)}")

    def close(self) -> None:
        if self._progress is not None:
            with suppress(OSError):
                self._progress.stop()
            self._progress = None

    def _write(self, text: str) -> None:
        with suppress(OSError):  # A closed terminal must not end a sweep.
            if self._progress is None:
                print(text, flush=True)
            else:
                self._console.print(text)


def _clean(text: str) -> str:
    return printable(redact(text).expandtabs())
