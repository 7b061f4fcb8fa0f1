"""A rank's entry point: set the process up, call the task, and tell the driver how it ended."""

import faulthandler
import functools
import multiprocessing
import os
import random
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tftexp.processes import die_with_parent
from tftexp.redaction import adopt_secrets, redact
from tftexp.runner.ipc import pickling
from tftexp.runner.ipc.machine_faults import came_from_a_full_disk
from tftexp.runner.ipc.messages import Done, Failed, Launch, Spec
from tftexp.runner.rank.collective_log import CollectiveLog, calls_the_task
from tftexp.runner.rank.connection import Connection


def main(scratch: str) -> None:
    """Run the launch whose number is the name of the folder `scratch`. Torch elastic has set RANK and LOCAL_RANK."""
    die_with_parent(signal.SIGKILL)
    with suppress(PermissionError):  # torchrun's own workers lead a session already.
        os.setsid()
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(signum, signal.SIG_DFL)  # A forked rank has inherited the agent's handlers.
    rank = int(os.environ["RANK"])
    connection = Connection(str(Path(scratch).with_name("socket")), int(Path(scratch).name), rank)
    launch: Launch = connection.receive()
    adopt_secrets(launch.spec.secrets)
    try:
        _open_log(launch.spec.dir / "logs" / f"rank{rank}.log")
        _take_over_environment(launch.spec)
        _call_task(launch, rank, connection, Path(scratch))
    except BaseException as error:
        failed = _describe(error)
        with suppress(OSError):  # The disk may be what failed.
            print(redact(traceback.format_exc()), file=sys.stderr, flush=True)
        connection.send(failed)
        # Leaving would break the peers' collectives and bury the cause under their errors. The driver ends them all.
        connection.receive()


@calls_the_task
def _call_task(launch: Launch, rank: int, connection: Connection, scratch: Path) -> None:
    import numpy as np
    import torch
    from optuna.exceptions import TrialPruned

    from tftexp.runner.rank import patches, restored_rates
    from tftexp.runner.rank.context import set_launched_trial
    from tftexp.runner.rank.group import Group
    from tftexp.runner.rank.mlflow_calls import MlflowCalls
    from tftexp.runner.rank.optional_settings import SettingsInUse
    from tftexp.runner.rank.replicas import Replicas
    from tftexp.runner.rank.trial import Trial
    from tftexp.runner.rank.watchdog import Watchdog

    spec, placement, local_rank = launch.spec, launch.placement, int(os.environ["LOCAL_RANK"])
    torch.set_num_threads(placement.threads)
    device = torch.device("cpu")
    if placement.gpus:  # The rank sees each of its slot's GPUs once.
        device = torch.device("cuda", list(dict.fromkeys(placement.gpus)).index(placement.gpus[local_rank]))
        torch.cuda.set_device(device)
    else:
        _stop_threads_interrupting()
    # Lightning reads the rank when it is imported, which in a warm start was before there was one.
    if (utilities := sys.modules.get("lightning_utilities.core.rank_zero")) is not None:
        utilities.rank_zero_only.rank = rank
    log = CollectiveLog(scratch / f"collectives{rank}")
    watchdog = Watchdog(connection, log, device)
    group = Group(rank, placement.world_size, device, log)
    group.open_default(placement.nccl)
    log.record_torch_collectives(placement.world_size)
    replicas = Replicas(launch.check_ranks and placement.world_size > 1)
    patches.install(replicas, placement.world_size)
    mlflow_calls = spec.tracking and MlflowCalls(spec.tracking, spec.number, rank)

    work = pickling.unpack(spec.work, publish=True)
    trial = Trial(spec, work["saved_config"], group, local_rank, connection, watchdog, replicas)
    trial.cache_dir = scratch.with_name("cache")
    trial.cache_dir.mkdir(exist_ok=True)
    set_launched_trial(trial)
    if mlflow_calls:
        mlflow_calls.config = work["flat_config"]
    curves = trial.dir / "metrics.jsonl"
    if not (any(trial.checkpoint_dir.iterdir()) or (curves.exists() and curves.stat().st_size)):
        restored_rates.guard(spec.params)
    if work["optional"]:
        trial._helper_state.settings = SettingsInUse(work["optional"], work["config"], trial._send)
    random.seed(spec.seed)
    np.random.seed(spec.seed)
    torch.manual_seed(spec.seed)
    result, pruned = None, False
    try:
        with work["context"]():
            value = work["task"](work["config"], trial)
        if rank == 0:
            if isinstance(value, torch.nn.parallel.DistributedDataParallel):
                value = value.module
            result = pickling.pack({"the task's return value": work["finalize"](value)}, move_to_cpu=True)
    except TrialPruned:
        pruned = True
    finally:
        if mlflow_calls:
            mlflow_calls.end_runs()
    processed = {**trial.processed, "optimizer_steps": watchdog.optimizer_steps}
    print(f"rank {rank} on {device} processed {processed}", flush=True)
    connection.send(Done(pruned, result, processed, str(device), log.summary, replicas.history()))
    connection.receive()
    group.close()


def _stop_threads_interrupting() -> None:
    """Keep a woken thread from taking a busy core. Threads started later inherit this.

    With every core in use, gloo's socket thread would displace the thread whose lock it needs, and spin until the
    kernel's next tick. That makes a small collective take five times as long.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _open_log(path: Path) -> None:
    """Send all output, native libraries' too, to the rank's log; and stacks, on a crash or when the driver asks."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
    for stream in (sys.stdout, sys.stderr):  # The driver takes secrets out of native output when the launch ends.
        setattr(stream, "write", functools.partial(_write_redacted, stream.write))  # noqa: B010
    faulthandler.enable(2)
    faulthandler.register(signal.SIGUSR2, 2)


def _write_redacted(write: Callable[[str], int], text: str) -> int:
    write(redact(text) if isinstance(text, str) else text)
    return len(text)


def _take_over_environment(spec: Spec) -> None:
    os.environ.update(spec.env)
    os.chdir(spec.cwd)
    del sys.argv[1:]  # They are the launcher's, and LightningCLI or argparse would read them.
    sys.path[:] = dict.fromkeys([*spec.sys_path, *sys.path])
    # Loader workers then start without importing again, and may use classes defined in a notebook.
    multiprocessing.set_start_method("fork", force=True)


def _describe(error: BaseException) -> Failed:
    from tftexp.runner.rank.trial import NonFinite, RanksDisagree
    from tftexp.runner.rank.watchdog import is_collective

    now = time.time()
    if isinstance(error, NonFinite):
        return Failed(now, str(error), "non-finite")
    if isinstance(error, RanksDisagree):
        return Failed(now, str(error), "disagreement")
    text = " ".join(redact(str(error)).split())
    cause = f"{type(error).__name__}: {text[:600]}".removesuffix(": ")
    if came_from_a_full_disk(error):
        return Failed(now, cause, "disk")
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    from_peer = is_collective(innermost.filename) or "/gloo/" in text or "NCCL" in text
    return Failed(now, cause, "collective" if from_peer else "raised")


if __name__ == "__main__":
    # Through the import system, so that `__main__` is free for the definitions of the user's script.
    from tftexp.runner.rank.main import main as imported_main

    imported_main(sys.argv[1])
