"""`tftexp doctor`: check that a machine or a cluster can train."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import hydra

from tftexp.app import App, register_configs
from tftexp.doctor.examination import WORK, Examination, FitOnly
from tftexp.errors import InputError
from tftexp.hydra_versions import version_base
from tftexp.runner.hydra.hydra_app import HydraApp, explained
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.launch.nodes import find_topology, follow
from tftexp.runner.sweep.folder import open_folder
from tftexp.runner.sweep.plan import Plan
from tftexp.runner.sweep.session import open_session

_PATIENCE_S = 120.0
_SHORT_FIT = ("trainer.max_epochs=1", "trainer.limit_train_batches=4", "finish.challengers=[]", "mlflow.enabled=false")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tftexp doctor",
        description="Check the driver, the devices and the stores with real ranks and a short fit. On several nodes, "
        "run it on each, as you would a sweep.",
    )
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="as for training: your data, model, stores")
    parser.add_argument("--dir", type=Path, default=Path("outputs/doctor"), help="for logs (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_intermixed_args(argv)
    folder, app = arguments.dir.expanduser().absolute(), App()
    if (folder / "sweep.json").exists():
        raise InputError(f"{folder} is a sweep's folder. Give --dir one of the doctor's own.")
    register_configs()
    overrides = [app.spell(word) for word in arguments.overrides]

    def plan_run(place: Path, *more: str) -> tuple[Plan, str | None]:
        with explained(app, overrides):
            config = hydra.compose("config", [*overrides, *more], return_hydra_config=True)
        plan = replace(HydraApp.outside_a_sweep(app, config).single_plan(config, place), task=FitOnly())
        plan.task.check(plan.cfg)
        return plan, config.hydra.sweeper.get("storage")

    def plan_fit(precision: str) -> Plan:
        return plan_run(folder / WORK / precision, *_SHORT_FIT, f"trainer.precision={precision}")[0]

    with hydra.initialize_config_module("tftexp.conf", **version_base()):
        plan, storage = plan_run(folder)
        # A collective that hangs should be reported soon.
        ddp = replace(plan.ddp, timeout=_PATIENCE_S) if plan.ddp.timeout == DDPConfig.timeout else plan.ddp
        plan = replace(plan, ddp=ddp, verbose=not arguments.json)
        topology = find_topology(ddp)
        if topology.node_rank:
            follow(ddp, topology, folder, plan.task.preload)
            return 0
        open_folder(folder).claim([WORK])
        with open_session(plan, topology) as session:
            examination = Examination(plan, session, plan_fit)
            examination.run(storage)
    failures = [check.name for check in examination.checks if check.status == "failed"]
    if arguments.json:
        print(json.dumps({"checks": list(map(asdict, examination.checks))}, indent=2))
    elif failures:
        print(f"Mend these first: {', '.join(failures)}.")
    return 1 if failures else 0
