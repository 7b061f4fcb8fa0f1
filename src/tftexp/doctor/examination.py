"""Start real ranks as a sweep would, and check them with a sum and with a short fit in each precision."""

import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from omegaconf import DictConfig

from tftexp import Sweep
from tftexp.doctor import machine
from tftexp.doctor.machine import Check
from tftexp.errors import InputError, SweepError
from tftexp.forecast.pipeline.task import ForecastTask
from tftexp.runner.ipc.messages import Placement
from tftexp.runner.sweep.console import Console
from tftexp.runner.sweep.driver import describe_devices
from tftexp.runner.sweep.entry import execute_in, single_search
from tftexp.runner.sweep.execution import Execution, pack_work
from tftexp.runner.sweep.folder import claim_folder
from tftexp.runner.sweep.plan import Job, Plan
from tftexp.runner.sweep.session import Session
from tftexp.text import pluralize

WORK = "doctor_jobs"
"""The subfolder that each examination fills anew."""
_SUMMED_NUMBERS = 1 << 22
_NCCL_FIX = (
    "Run again with NCCL_DEBUG=INFO and read those logs. NCCL_P2P_DISABLE=1 helps where the GPUs cannot reach each "
    "other, and NCCL_SOCKET_IFNAME where the nodes have several networks."
)
_GLOO_FIX = "Let the ranks reach each other on any port, and set GLOO_SOCKET_IFNAME if there are several networks."


class FitOnly(ForecastTask):
    def finish(self, cfg: DictConfig, sweep: Sweep) -> Mapping[str, Any]:
        return {}


class Examination:
    def __init__(self, plan: Plan, session: Session, plan_fit: Callable[[str], Plan]) -> None:
        """`plan_fit` gives the single run that trains briefly in a precision."""
        self._plan, self._session, self._plan_fit = plan, session, plan_fit
        self.checks: list[Check] = []

    def run(self, storage: str | None) -> None:
        plan = self._plan
        shutil.rmtree(plan.dir / WORK, ignore_errors=True)
        self._note(machine.check_shared_memory())
        self._note(machine.check_study(storage, plan.dir))
        self._note(machine.check_mlflow(plan.mlflow, plan.dir))
        if (slot := self._check_devices()) is None or not self._check_collective(slot):
            return
        own = str(plan.cfg.trainer.precision)
        if self._check_fit(own, "failed", "If memory ran out, lower data.batch_size; or read the logs."):
            for precision in ("bf16-mixed", "16-mixed") if slot.gpus else ("bf16-mixed",):
                if precision != own:
                    self._check_fit(precision, "warning", "Leave trainer.precision as it is.")

    def _note(self, check: Check) -> None:
        self.checks.append(check)
        self._session.console.print(str(check))

    def _check_devices(self) -> Placement | None:
        try:
            nodes = self._session.pool.devices()
            self._note(machine.check_driver([node.gpus for node in nodes]))
            slot = self._session.pool.slots(1)[0]
        except (InputError, SweepError) as error:
            self._note(Check("devices", "failed", str(error)))
            return None
        found = [
            (f"{pluralize(node.gpus.count, 'GPU')} of {node.gpus.memory / 2**30:.0f} GiB, " if node.gpus.count else "")
            + pluralize(node.cores, "core")
            for node in nodes
        ]
        if len({node.gpus.count for node in nodes}) > 1:
            fix = "Each uses only as many GPUs as the smallest has. Ask for equal nodes."
            self._note(Check("devices", "warning", f"The nodes differ: {'; '.join(found)}. {fix}"))
        else:
            self._note(Check("devices", "ok", "; ".join(dict.fromkeys(found))))
        return slot

    def _check_collective(self, slot: Placement) -> bool:
        job = Job(self._plan.cfg, self._plan.dir / WORK / "collective", seed=0)
        execution = Execution(self._session, "The sum", job, pack_work(_time_a_sum, job), slot, shards=None)
        try:
            milliseconds = execution.result(execution.wait())
        except SweepError as error:
            self._note(Check("collective", "failed", f"{error}. {_NCCL_FIX if slot.nccl else _GLOO_FIX}"))
            return False
        self._note(Check("collective", "ok", f"{describe_devices([slot])}: a sum of 16 MB in {milliseconds:.1f} ms"))
        return True

    def _check_fit(self, precision: str, gravity: machine.Status, fix: str) -> bool:
        self._session.console.status(f"training in {precision}")
        plan = self._plan_fit(precision)
        search, silent = single_search(plan), Console(plan.dir / "sweep.log", verbose=False)
        claim_folder(plan, search)
        try:
            execute_in(replace(self._session, console=silent), plan, search)
        except SweepError as error:
            self._note(Check(precision, gravity, f"{error}. {fix}"))
            return False
        self._note(Check(precision, "ok", "a short fit works"))
        return True


def _time_a_sum(cfg: DictConfig, trial: Any) -> float:
    """The milliseconds that a sum of 16 MB over all ranks takes."""
    import torch

    for _ in range(2):  # The first sum also connects the ranks.
        numbers, start = torch.full((_SUMMED_NUMBERS,), trial.rank + 1.0, device=trial.device), time.perf_counter()
        torch.distributed.all_reduce(numbers)
        if not bool((numbers == trial.world_size * (trial.world_size + 1) / 2).all()):
            raise RuntimeError("the sum over the ranks is wrong")
    return 1000 * (time.perf_counter() - start)
