"""What a driver holds while it runs: its folder's lock, the console, the nodes, and the handling of signals."""

import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tftexp.errors import InputError, SweepError
from tftexp.files import lock_file
from tftexp.redaction import MASK, redact
from tftexp.runner.ipc.machine_faults import NO_ROOM
from tftexp.runner.launch.nodes import Topology
from tftexp.runner.launch.pool import Pool
from tftexp.runner.sweep.console import Console
from tftexp.runner.sweep.folder import SESSION_FILES, open_folder
from tftexp.runner.sweep.marker import DRIVER_LOCK
from tftexp.runner.sweep.plan import Plan
from tftexp.runner.sweep.snapshot import scrub
from tftexp.runner.sweep.storage import RESTORE, STORAGE_ERRORS, is_damage

_LEAST_OPEN_FILES = 64


class Interrupts:
    """SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt anywhere. That is safe, as a sweep must survive SIGKILL."""

    def __init__(self) -> None:
        self.signum: int | None = None

    @contextmanager
    def installed(self) -> Iterator[None]:
        in_main = threading.current_thread() is threading.main_thread()
        wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if in_main else ()
        # Under nohup, SIGHUP stays ignored.
        signums = [s for s in wanted if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN]
        earlier = {signum: signal.signal(signum, self._handle) for signum in signums}
        try:
            yield
        finally:
            for signum, handler in earlier.items():
                signal.signal(signum, handler)

    def check(self) -> None:
        """Raise again, in case a finaliser or a broad `except` swallowed the first."""
        if self.signum is not None:
            raise KeyboardInterrupt

    def _handle(self, signum: int, _frame: object) -> None:
        # Schedulers send a signal to the group and to the process; only a person's second Ctrl-C cuts clean-up short.
        first, self.signum = self.signum is None, self.signum or signum
        if first or signum == signal.SIGINT:
            raise KeyboardInterrupt


@dataclass(frozen=True)
class Session:
    console: Console
    pool: Pool
    interrupts: Interrupts
    logs: set[Path]
    """Those of the jobs that have not ended. Their secrets are taken out when the session closes."""


def _allow_open_files() -> None:
    """Libraries that run out of file descriptors blame the database, or a missing module."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < _LEAST_OPEN_FILES:
        raise InputError(
            f"This process may open only {hard} files, and needs {_LEAST_OPEN_FILES} or more. Raise the limit, as with "
            "`ulimit -n 1024`."
        )
    if 0 <= soft < _LEAST_OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024 if hard < 0 else min(hard, 1024), hard))


def _resume_hint(plan: Plan) -> str:
    command = plan.resume({}, None)
    return f"To resume{f' (with the secret in place of {MASK})' if MASK in command else ''}:\n  {command}"


@contextmanager
def open_session(plan: Plan, topology: Topology, shared: bool = False) -> Iterator[Session]:
    interrupts, logs = Interrupts(), set[Path]()
    with ExitStack() as stack:
        stack.enter_context(interrupts.installed())
        _allow_open_files()
        open_folder(plan.dir).claim(SESSION_FILES)
        try:
            stack.enter_context(lock_file(plan.dir / DRIVER_LOCK, f"a sweep in {plan.dir}", shared=shared))
        except InputError as error:
            sharing = "" if plan.single else " Commands can share a sweep if all of them have hydra.sweeper.join=true."
            raise InputError(f"{error}{sharing}") from None
        except OSError as error:
            raise InputError(f"Cannot lock {plan.dir}: {error.strerror}. Choose another folder.") from error
        console = Console(plan.dir / "sweep.log", plan.verbose)
        stack.callback(console.close)
        pool, succeeded = None, False
        try:
            if topology.nnodes > 1:
                console.print(f"Waiting for {topology.nnodes - 1} more node(s) to join.")
            pool = Pool(plan.ddp, topology, plan.dir, plan.task.preload, console.warn)
            yield Session(console, pool, interrupts, logs)
            succeeded = True
        except KeyboardInterrupt:
            console.print(f"Interrupted. Everything finished is kept. {_resume_hint(plan)}")
            if interrupts.signum not in (None, signal.SIGINT):
                sys.exit(128 + int(interrupts.signum or 0))
            raise
        except (OSError, *STORAGE_ERRORS) as error:
            if not (plan.dir / DRIVER_LOCK).exists():
                raise SweepError(f"{plan.dir} was deleted or moved while in use. Restore it, or start again.") from None
            if isinstance(error, OSError) and error.errno not in NO_ROOM:
                raise
            cause = redact(str(error.__cause__ or error).splitlines()[0])
            if is_damage(cause) or ("readonly database" in cause and not (plan.dir / "study.db").exists()):
                raise SweepError(f"The study's database is damaged or gone ({cause}). {RESTORE}") from None
            raise SweepError(
                f"Results cannot be stored: {cause}. Everything finished is kept. Make room on the disk, "
                f"or bring the database back. {_resume_hint(plan)}"
            ) from None
        finally:
            if pool is not None:
                pool.close(succeeded)
                with suppress(OSError):
                    scrub([*plan.dir.glob("logs/node*.log"), *logs])
