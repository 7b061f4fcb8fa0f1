"""A sweep from start to end: prepare, search, finish, and tell the user."""

import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna

from tftexp.errors import SweepError
from tftexp.ipc.messages import Placement
from tftexp.sweep import results
from tftexp.sweep.console import show
from tftexp.sweep.handle import SweepHandle
from tftexp.sweep.loop import Loop, no_result
from tftexp.sweep.plan import Plan, Search, task_name
from tftexp.sweep.session import Session
from tftexp.sweep.snapshot import flatten, plain
from tftexp.sweep.study import open_study_store
from tftexp.sweep.tracking.config import MLflowConfig
from tftexp.sweep.tracking.store import is_server, tracking_uri
from tftexp.sweep.tracking.tracker import Tracker
from tftexp.task import TrialRecord
from tftexp.text import pluralize, redact


def drive(plan: Plan, search: Search, session: Session) -> optuna.Study:
    sweep = SweepHandle(plan, search, session)
    with open_study_store(search, plan.dir, seed=sweep.base.seed, single=plan.single) as ledger:
        sweep.ledger = ledger
        facts = {"the task": task_name(plan.task), "ddp.shards": plan.ddp.shards, **plan.task.prepare(plan.cfg, sweep)}
        config = flatten(plain(plan.cfg))
        if "seed" not in config and "seed" not in sweep.searched:
            config["seed"] = sweep.base.seed
        for change in ledger.bind(facts, {key: value for key, value in config.items() if not plan.is_free(key)}):
            sweep.say(f"Warning: {change}, so earlier trials may not compare with later ones.")
        with tracked(plan, session, ledger.sweep_id, resumed=bool(ledger.records())) as tracker:
            sweep.tracker = tracker
            if not plan.single:
                fixed = {key: value for key, value in config.items() if key not in search.space.parameters}
                tracker.log_sweep(params={**fixed, **search.space.describe()}, tags=_describe(plan, ledger.study))
            _search(plan, search, session, sweep)
            lines = _finish(plan, search, session, sweep)
    session.screen.close()
    sweep.say("\n".join(["", *lines, *where_to_look(plan)]))
    return ledger.study


@contextmanager
def tracked(plan: Plan, session: Session, sweep_id: str, *, resumed: bool) -> Iterator[Tracker]:
    name = f"{'run' if plan.single else 'sweep'} {'/'.join(plan.dir.parts[-2:])}"
    tracker = Tracker(plan.mlflow, sweep_id, name, session.screen.say, single=plan.single, resumed=resumed)
    status, patience_s = "FAILED", 120.0
    try:
        yield tracker
        status = "FINISHED"
    except KeyboardInterrupt:
        status, patience_s = "KILLED", 4.0
        raise
    finally:
        tracker.close(status, patience_s)


def describe_devices(slots: list[Placement]) -> str:
    slot = slots[0]
    kind = ", NCCL" if slot.gpus else f" of {pluralize(slot.threads, 'thread')}, gloo"
    nodes = f", on {slot.nnodes} nodes" if slot.nnodes > 1 else ""
    side_by_side = f"; {len(slots)} trials at a time" if len(slots) > 1 else ""
    return pluralize(slot.world_size, "GPU rank" if slot.gpus else "CPU rank") + kind + nodes + side_by_side


def where_to_look(plan: Plan) -> list[str]:
    lines = [f"Files: {_short(plan.dir)}"]
    if plan.mlflow.enabled:
        uri, script = tracking_uri(plan.mlflow), Path(sys.executable).with_name("tftexp")
        program = "tftexp" if shutil.which("tftexp") or not script.exists() else _short(script)
        store = [] if uri == tracking_uri(MLflowConfig()) else [redact(uri)]
        lines.append(f"MLflow UI: {redact(uri) if is_server(uri) else shlex.join([program, 'ui', *store])}")
    return lines


def _search(plan: Plan, search: Search, session: Session, sweep: SweepHandle) -> None:
    def update_folder() -> None:
        trials = sweep.trials
        results.write_trials(plan.dir, trials, len(search.directions), sweep.searched)
        if search.keep_checkpoints is not None:
            best = {trial.number for trial in sweep.ledger.best(trials)[: search.keep_checkpoints]}
            results.remove_checkpoints(trials, spared=best | {trial.number for trial in sweep.study.best_trials})

    def on_change(trial: TrialRecord) -> None:
        sweep.tracker.log_trial(trial, sweep.searched)
        if trial.state != "RUNNING":
            update_folder()

    earlier = [trial for trial in sweep.trials if "dir" in trial.attrs or "failure" in trial.attrs]
    for trial in earlier:
        sweep.tracker.log_trial(trial, sweep.searched)
    loop = Loop(plan, search, session, sweep.ledger, on_change)
    if loop.has_work:
        session.screen.status("starting the ranks' fork server")
        slots = session.pool.slots(search.n_jobs)
        what = "One run" if plan.single else "Resuming, up to " * bool(earlier) + pluralize(search.n_trials, "trial")
        sweep.say(f"{what} on {describe_devices(slots)}, in {_short(plan.dir)}")
        loop.run(slots)
    update_folder()


def _finish(plan: Plan, search: Search, session: Session, sweep: SweepHandle) -> list[str]:
    trials = sweep.trials
    if not sweep.best:
        if failures := [trial for trial in trials if trial.state == "FAIL"]:
            raise no_result(failures[-1:] if plan.single else failures, "No trial completed")
        raise SweepError("Every trial was pruned, so there is no best one. Use a milder pruner, or more trials.")
    best = sweep.best[0]
    written = [plan.dir / "trials.csv", results.write_optimization_results(plan.dir, sweep.study)]
    session.screen.status("finishing")
    extra = dict(plan.task.finish(plan.cfg, sweep))
    lines = extra.pop("lines", [])
    written.append(results.write_summary(plan.dir, trials, best, extra))
    tags = {"best_trial": best.number, **{f"best.{key}": value for key, value in plain(best.params).items()}}
    sweep.tracker.log_sweep(metrics={"best_value": best.values[0]}, tags=tags, files=written)
    return [*([] if plan.single else _describe_best(search, sweep)), *lines]


def _describe_best(search: Search, sweep: SweepHandle) -> list[str]:
    states, best = [trial.state for trial in sweep.trials], sweep.best[0]
    counts = f"{states.count('COMPLETE')} complete, {states.count('PRUNED')} pruned, {states.count('FAIL')} failed"
    lines = [f"Trials: {counts}", f"Best: trial {best.number}, value {show(best.values)}"]
    lines += [f"  {key}={show(value)}" for key, value in best.params.items()]
    if "checkpoint" in best.attrs:
        lines.append(f"  checkpoint: {_short(Path(best.attrs['checkpoint']))}")
    if len(search.directions) > 1:
        lines.append("No other trial beats these on every objective:")
        lines += [f"  trial {trial.number}: {show(tuple(trial.values))}" for trial in sweep.study.best_trials]
    return lines


def _describe(plan: Plan, study: optuna.Study) -> Mapping[str, Any]:
    return {
        "dir": plan.dir,
        "optuna.study": study.study_name,
        "optuna.sampler": type(study.sampler).__name__,
        "optuna.pruner": type(study.pruner).__name__,
        "optuna.direction": ", ".join(direction.name.lower() for direction in study.directions),
    }


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
