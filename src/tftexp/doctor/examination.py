"""Start real ranks as a sweep would, check them, and time a short fit in each way that the devices allow."""

import copy
import shutil
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from omegaconf import DictConfig

from tftexp.doctor import machine, on_ranks
from tftexp.doctor.findings import Check, Timing, recommended
from tftexp.errors import InputError, SweepError
from tftexp.forecast.data.splits import split_panel
from tftexp.forecast.features.prepared import prepared
from tftexp.forecast.ingest.load import load_panel
from tftexp.forecast.pipeline.settings import Settings
from tftexp.runner.ipc.messages import Placement, Report
from tftexp.runner.launch.attempt import Outcome
from tftexp.runner.launch.devices import plan_slots
from tftexp.runner.sweep.driver import describe_devices
from tftexp.runner.sweep.execution import Execution, pack_work
from tftexp.runner.sweep.plan import Job, Plan
from tftexp.runner.sweep.session import Session
from tftexp.text import as_override_value, pluralize

_TIMED_STEPS = {"cpu": 30, "gpu": 150}
WORK = "doctor_jobs"
"""The subfolder that each examination fills anew."""
_PRECISIONS: dict[str, dict[str, Any]] = {
    "bf16-mixed": {"precision": "bf16-mixed"},
    "16-mixed": {"precision": "16-mixed"},
    "tf32": {"tf32": True},
    "CUDA graphs": {"cuda_graphs": True},
}
_NCCL_FIX = (
    "Run again with NCCL_DEBUG=INFO and read those logs. NCCL_P2P_DISABLE=1 helps where the GPUs cannot reach each "
    "other, and NCCL_SOCKET_IFNAME where the nodes have several networks."
)
_GLOO_FIX = "Let the ranks reach each other on any port, and set GLOO_SOCKET_IFNAME if there are several networks."


class Examination:
    def __init__(self, plan: Plan, session: Session, steps: int | None) -> None:
        self._plan, self._session, self._steps = plan, session, steps
        self.checks: list[Check] = []
        self.timings: list[Timing] = []
        """Of the placements."""
        self.overrides: list[str] = []

    def run(self, storage: str | None) -> None:
        plan = self._plan
        self._prepare_data()
        self._note(machine.check_shared_memory())
        self._note(machine.check_study(storage, plan.dir))
        self._note(machine.check_mlflow(plan.mlflow, plan.dir))
        if (slot := self._check_devices()) is None or not self._check_collective(slot):
            return
        self._steps = self._steps or _TIMED_STEPS["gpu" if slot.gpus else "cpu"]
        name = self._settings.trainer.lightning_precision
        try:
            default = self._time(name, [slot])
        except SweepError as error:
            self._note(Check(name, "failed", f"{error}. If memory ran out, lower data.batch_size; or read the logs."))
            return
        self._note(Check(name, "ok", f"{default.step_ms:.1f} ms a step"))
        precisions = [timing for name in _PRECISIONS if (timing := self._check_precision(name, slot))]
        self._time_placements(slot, replace(default, name=f"all devices: {pluralize(slot.world_size, 'rank')}"))
        self.overrides = recommended(default, self.timings, precisions)

    def _note(self, check: Check) -> None:
        self.checks.append(check)
        self._session.console.print(str(check))

    def _prepare_data(self) -> None:
        self._settings = settings = Settings.read(self._plan.cfg)
        panel, self._panel_dir = load_panel(settings.data), self._plan.dir / WORK / "data"
        ends = split_panel(panel, settings.data).train_end
        shutil.rmtree(self._panel_dir, ignore_errors=True)
        panel.save(self._panel_dir)
        prepared(panel, self._panel_dir, ends, settings.stages)
        trainer = settings.trainer
        batches = trainer.batches_per_epoch(panel, ends, settings.data.batch_size)
        self._trial_steps = trainer.planned_steps(batches) or batches

    def _check_devices(self) -> Placement | None:
        try:
            nodes = self._session.pool.devices()
            self._note(machine.check_driver(any(node.gpus.count for node in nodes)))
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
        try:
            ((_, milliseconds),) = self._launch("collective", on_ranks.time_collective, self._plan.cfg, [slot])
        except SweepError as error:
            self._note(Check("collective", "failed", f"{error}. {_NCCL_FIX if slot.nccl else _GLOO_FIX}"))
            return False
        self._note(Check("collective", "ok", f"{describe_devices([slot])}: a sum of 16 MB in {milliseconds:.1f} ms"))
        return True

    def _check_precision(self, name: str, slot: Placement) -> Timing | None:
        """These are optional, so one that fails is only a warning."""
        changes, settings = _PRECISIONS[name], self._settings
        applies = name == "bf16-mixed" or (slot.gpus and (name != "CUDA graphs" or settings.model.family == "tft"))
        if not applies or all(getattr(settings.trainer, key) == value for key, value in changes.items()):
            return None
        try:
            timing = self._time(name, [slot], changes)
        except SweepError as error:
            self._note(Check(name, "warning", f"{error}. Leave trainer.{next(iter(changes))} as it is."))
            return None
        self._note(Check(name, "ok", f"{timing.step_ms:.1f} ms a step"))
        return timing

    def _time_placements(self, slot: Placement, default: Timing) -> None:
        pool, alone = self._session.pool, replace(self._plan.ddp, nproc=1, shards=None)
        endpoint = (slot.store_host, slot.store_port - 1) if slot.nnodes > 1 else None
        one, count = "one device" if slot.nnodes == 1 else "one device a node", pool.count_slots()

        def add(name: str, slots: Sequence[Placement], *overrides: str) -> None:
            try:
                self.timings.append(replace(self._time(name, slots), overrides=overrides))
            except SweepError as error:
                self._note(Check(name, "warning", f"{error}. Do not use {' '.join(overrides)}."))

        if slot.nproc > 1:
            add(one, plan_slots(alone, pool.devices(), 1, endpoint), "ddp.nproc=1")
        self.timings.append(default)
        if count > 1:
            add(f"side by side: {count} trials", pool.slots(count), "hydra.sweeper.n_jobs=auto")

    def _time(self, name: str, slots: Sequence[Placement], changes: Mapping[str, Any] | None = None) -> Timing:
        cfg, changes = copy.deepcopy(self._plan.cfg), changes or {}
        short = {"max_epochs": 1, "limit_train_batches": self._steps, "accumulate_grad_batches": None}
        limits = dict.fromkeys(("max_steps", "max_time", "min_epochs", "min_steps", "val_check_interval"))
        cfg.trainer.update({**short, **limits, "check_val_every_n_epoch": 1, **changes})
        found = self._launch(name, partial(on_ranks.time_fit, panel_dir=self._panel_dir), cfg, slots)
        if changes.get("cuda_graphs") and (fallback := found[0][1]["fallback"]):
            raise SweepError(fallback)
        step_seconds = statistics.median(result["step_seconds"] for _, result in found)
        trial_seconds = max(seconds for seconds, _ in found) + (self._trial_steps - (self._steps or 0)) * step_seconds
        overrides = tuple(f"trainer.{key}={as_override_value(value)}" for key, value in changes.items())
        rate = 3600 * len(slots) / trial_seconds
        return Timing(name, overrides, slots[0].world_size, len(slots), 1000 * step_seconds, rate)

    def _launch(
        self, name: str, function: Callable[..., Any], cfg: DictConfig, slots: Sequence[Placement]
    ) -> list[tuple[float, Any]]:
        """Run the function in all slots at once. Each gives its seconds and its result."""
        session, running = self._session, {}
        session.console.status(name)
        for place, slot in enumerate(slots):
            job = Job(cfg, self._plan.dir / WORK / f"{name.partition(':')[0].replace(' ', '_')}_{place}", cfg.seed)
            shutil.rmtree(job.dir, ignore_errors=True)  # An earlier checkpoint would be resumed.
            execution = Execution(session, "It", job, pack_work(function, job), slot, shards=self._plan.ddp.shards)
            running[execution.launch] = execution
        ended = []
        while running:
            session.interrupts.check()
            for launch, event in session.pool.events():
                if isinstance(event, Report):
                    session.pool.answer(launch, prune=False)
                elif isinstance(event, Outcome):
                    ended.append((execution := running.pop(launch), execution.seconds, event))
        return [(seconds, execution.result(outcome)) for execution, seconds, outcome in ended]
