"""Run another sweeper's jobs, one after another, each on all ranks."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hydra.core.utils import JobReturn
from omegaconf import DictConfig, OmegaConf

from tftexp.errors import SweepError
from tftexp.redaction import remember_secrets
from tftexp.runner.hydra.hydra_app import HydraApp, job_return
from tftexp.runner.launch.nodes import find_topology, follow
from tftexp.runner.sweep.entry import check, execute_in, single_search
from tftexp.runner.sweep.folder import claim_folder
from tftexp.runner.sweep.plan import Job, Plan, Search
from tftexp.runner.sweep.session import open_session
from tftexp.runner.sweep.snapshot import scrub


def launch_batch(app: HydraApp, job_overrides: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
    remember_secrets(OmegaConf.to_container(app.config))
    scrub([app.dir / "multirun.yaml"])
    planned = [(number, *_plan(app, number, overrides)) for number, overrides in enumerate(job_overrides, first)]
    for *_, plan, search in planned:
        check(plan, search)
    returns = []
    # Jobs with the same devices share a fork server.
    for _, group in itertools.groupby(planned, key=lambda entry: entry[3].ddp):
        entries = list(group)
        shared = replace(entries[0][3], dir=app.dir)
        topology = find_topology(shared.ddp)
        if topology.node_rank:
            follow(shared.ddp, topology, app.dir, shared.task.preload)
            continue
        for *_, plan, search in entries:
            claim_folder(plan, search)
        with open_session(shared, topology) as session:
            for number, config, job, plan, search in entries:
                session.console.print(f"Job {number}: {' '.join(config.hydra.overrides.task)}")
                try:
                    result = execute_in(session, plan, search)
                    outcome = result if search is None else result.best_trials[0].values[0]
                except SweepError as error:
                    session.console.print(f"Job {number}: {error}")
                    outcome = error
                if search is None:
                    job.on_end(outcome)
                returns.append(job_return(config, job, outcome))
    if not returns:
        sys.exit(0)  # A node other than 0 has no results for the sweeper to read.
    return returns


def _plan(app: HydraApp, number: int, overrides: Sequence[str]) -> tuple[DictConfig, Job, Plan, Search | None]:
    config = app.compose(overrides, number)
    plan = app.single_plan(config, Path(config.hydra.runtime.output_dir))
    return config, plan.compose(0, {}), plan, single_search(plan) if app.has_tasks else None
