"""`tftexp doctor`: check a machine or a cluster, and print the settings that train fastest on it."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import hydra

from tftexp.app import App, register_configs
from tftexp.config import read_group
from tftexp.doctor.examination import WORK, Examination
from tftexp.doctor.findings import timing_table
from tftexp.errors import InputError
from tftexp.forecast.models.family import NeuralFamily
from tftexp.forecast.pipeline.settings import Settings
from tftexp.forecast.pipeline.task import ForecastTask
from tftexp.runner.hydra.hydra_app import explained, resolved
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.launch.nodes import find_topology, follow
from tftexp.runner.sweep.folder import open_folder
from tftexp.runner.sweep.plan import Job, Plan
from tftexp.runner.sweep.session import open_session
from tftexp.runner.sweep.tracking.config import MLflowConfig

_PATIENCE_S = 120.0


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tftexp doctor",
        description="Check the driver, the devices and the stores with real ranks, time a short fit, and print the "
        "settings to use. On several nodes, run it on each, as you would a sweep.",
    )
    parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="as for training: your data, model, stores")
    parser.add_argument("--dir", type=Path, default=Path("outputs/doctor"), help="for logs (default: %(default)s)")
    parser.add_argument("--steps", type=int, help="of each timed fit (default: 30 on CPUs, 150 on GPUs)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_intermixed_args(argv)
    if arguments.steps is not None and arguments.steps < 2:
        raise InputError(f"--steps={arguments.steps} is too few to time. Give 2 or more.")
    plan, storage = _plan(arguments.overrides, arguments.dir.expanduser().absolute(), verbose=not arguments.json)
    topology = find_topology(plan.ddp)
    if topology.node_rank:
        follow(plan.ddp, topology, plan.dir, plan.task.preload)
        return 0
    open_folder(plan.dir).claim([WORK])
    with open_session(plan, topology) as session:
        found = Examination(plan, session, arguments.steps)
        found.run(storage)
    failures = [check.name for check in found.checks if check.status == "failed"]
    if arguments.json:
        lists = {"checks": list(map(asdict, found.checks)), "timings": list(map(asdict, found.timings))}
        print(json.dumps({**lists, "overrides": found.overrides}, indent=2))
    elif found.timings:
        advice = " ".join(found.overrides)
        print(f"\n{timing_table(found.timings)}\n")
        print(f"Add to a sweep's command: {advice}" if advice else "Keep the defaults: nothing is clearly faster.")
    if failures and not arguments.json:
        print(f"Mend these first: {', '.join(failures)}.")
    return 1 if failures else 0


def _plan(overrides: list[str], folder: Path, verbose: bool) -> tuple[Plan, str | None]:
    """The config that `tftexp train` would compose, and the study's storage."""
    if (folder / "sweep.json").exists():
        raise InputError(f"{folder} is a sweep's folder. Give --dir one of the doctor's own.")
    register_configs()
    app, task = App(), ForecastTask()
    with explained(app), hydra.initialize_config_module("tftexp.conf"):
        config = hydra.compose("config", [app.spell(word) for word in overrides], return_hydra_config=True)
        app.configure(config)
        cfg, storage = resolved(config), config.hydra.sweeper.get("storage")
        app.remove_search_keys(cfg)
    cfg.finish.challengers = []
    task.check(cfg)
    if not isinstance(Settings.read(cfg).family, NeuralFamily):
        raise InputError(f"The doctor times training steps, and {cfg.model.family} has none. Leave model= out.")
    ddp, mlflow = read_group(DDPConfig, "ddp", cfg.ddp), read_group(MLflowConfig, "mlflow", cfg.mlflow)
    if ddp.timeout == DDPConfig.timeout:  # A collective that hangs should be reported soon.
        ddp = replace(ddp, timeout=_PATIENCE_S)
    job, hint = Job(cfg, folder, cfg.seed), "Run it again."
    return Plan(task, cfg, folder, ddp, mlflow, lambda number, values: job, hint, verbose=verbose), storage
