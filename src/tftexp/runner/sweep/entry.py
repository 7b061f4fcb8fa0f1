"""The one way into the driver, for every command and function, on every node."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import optuna

from tftexp.errors import InputError
from tftexp.redaction import declare_public
from tftexp.runner.launch.nodes import find_topology, follow
from tftexp.runner.sweep.driver import drive
from tftexp.runner.sweep.execution import pack_work
from tftexp.runner.sweep.folder import claim_folder
from tftexp.runner.sweep.plan import SEED, Plan, Search
from tftexp.runner.sweep.record import stored_record
from tftexp.runner.sweep.replicates import listed_seeds, replicated
from tftexp.runner.sweep.session import Session, open_session
from tftexp.runner.sweep.single import run_once
from tftexp.runner.sweep.space import Space


def execute(plan: Plan, search: Search | None) -> Any:
    """Return the study, or with no search the task's own result. On nodes other than 0, return None."""
    check(plan, search)
    topology = find_topology(plan.ddp)
    if topology.node_rank:
        return follow(plan.ddp, topology, plan.dir, plan.task.preload)
    claim_folder(plan, search)
    with open_session(plan, topology, shared=bool(search and search.join)) as session:
        return execute_in(session, plan, search)


def execute_in(session: Session, plan: Plan, search: Search | None) -> Any:
    return run_once(plan, session) if search is None else drive(plan, search, session)


def check(plan: Plan, search: Search | None) -> None:
    """Refuse what would fail in every trial, or at an end of a searched range, before anything is started."""
    for values in [{}] if search is None else search.space.extremes():
        declare_public(value for value in values.values() if isinstance(value, str))
        job = plan.compose(0, values)
        plan.task.check(job.cfg)
    pack_work(plan.task, job)
    if search is not None and isinstance(search.sampler, optuna.samplers.CmaEsSampler) and not find_spec("cmaes"):
        raise InputError("The CMA-ES sampler needs a package that is missing: pip install cmaes")


def with_replicates(search: Search, folder: Path) -> Search:
    """The search with the seeds that its space lists as replicates. A user's own study is left to its sampler."""
    if search.study is not None or SEED not in search.space.parameters:
        return search
    return replicated(search, listed_seeds(search.space, stored_record(folder, search.storage, search.study_name)))


def single_search(plan: Plan) -> Search:
    """A search of one trial, so that a single run is prepared, recorded, resumed and finished as a sweep is."""
    return Search(Space({}, plan.cfg), pruner=optuna.pruners.NopPruner())
