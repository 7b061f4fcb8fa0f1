"""A sweep from start to end: prepare, search, finish, and tell the user."""

import math
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna

from tftexp.errors import SweepError
from tftexp.files import is_locked, locked
from tftexp.ownership import OwnedFolder
from tftexp.redaction import redact
from tftexp.runner.ipc.messages import Placement
from tftexp.runner.sweep import results
from tftexp.runner.sweep.crew import POLL_S, Displaced
from tftexp.runner.sweep.edges import wider_ranges
from tftexp.runner.sweep.grammar import parse_parameter
from tftexp.runner.sweep.handle import SweepHandle
from tftexp.runner.sweep.loop import Loop, no_result
from tftexp.runner.sweep.marker import RESULTS_LOCK, START_LOCK, update_marker
from tftexp.runner.sweep.opening import open_study_store
from tftexp.runner.sweep.plan import Plan, Search, task_name
from tftexp.runner.sweep.progress import Progress, pareto_front
from tftexp.runner.sweep.replicates import Setting, rank_settings
from tftexp.runner.sweep.session import Session
from tftexp.runner.sweep.snapshot import flatten, is_within, read_config, to_builtin
from tftexp.runner.sweep.tracking.checkpoint import checkpoint_files
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.tracking.display import description
from tftexp.runner.sweep.tracking.runs import DESCRIPTION
from tftexp.runner.sweep.tracking.store import is_server, tracking_uri
from tftexp.runner.sweep.tracking.tracker import Tracker
from tftexp.runner.task import TrialRecord
from tftexp.text import format_params, format_value, pluralize

_SETTINGS_SHOWN = 10


def drive(plan: Plan, search: Search, session: Session) -> optuna.Study:
    while True:
        try:
            return _drive(plan, search, session)
        except Displaced:
            session.pool.abandon()
            session.console.print(
                f"This driver was silent for too much of its lease of {search.lease:g} s, so its trials are open to "
                "others. It joins again."
            )


def _drive(plan: Plan, search: Search, session: Session) -> optuna.Study:
    session.console.warnings, session.console.holds_warnings = [], False  # A batch's jobs share the console.
    sweep = SweepHandle(plan, search, session)
    with ExitStack() as stack:
        stack.enter_context(sweep.jobs)
        with _folder_turn(search, sweep, START_LOCK, "waiting for another driver to prepare"):
            sweep.store = store = stack.enter_context(
                open_study_store(search, plan.dir, seed=sweep.base.seed, single=plan.single)
            )
            with store.crew.turn() if store.crew else nullcontext():
                _prepare(plan, search, sweep)
                options = {"resumed": bool(sweep.trials), "direction": search.directions[0], "crew": store.crew}
                stack.enter_context(tracked(plan, sweep.tracker, store.sweep_id, **options))
                if sweep.tracker.uri:
                    update_marker(plan.dir, mlflow=redact(sweep.tracker.uri))
                if not plan.single:
                    # Under a trial's own names, these texts would turn every numeric axis into one of categories.
                    ranges = {f"search.{key}": text for key, text in search.space.describe().items()}
                    sweep.tracker.log_sweep(_fixed_settings(plan, sweep) | ranges, tags=_describe(plan, store.study))
        lines = ["The results are left to another driver."]
        if _search(plan, search, session, sweep):
            with _folder_turn(search, sweep, RESULTS_LOCK, "waiting for another driver to finish"):
                if not store.is_finished():
                    lines = _finish(plan, search, session, sweep)
                    store.mark_finished()
    session.console.close()
    sweep.say("\n".join(["", *lines, *where_to_look(plan)]))
    return store.study


@contextmanager
def _folder_turn(search: Search, sweep: SweepHandle, lock: str, waiting: str) -> Iterator[None]:
    """Unlike a lease, the lock stays with a suspended driver, whose writes to the folder nothing else could stop."""
    if search.join and is_locked(sweep.dir / lock):
        sweep.status(waiting, slow=True)
    with locked(sweep.dir / lock) if search.join else nullcontext():
        sweep.owned = OwnedFolder(sweep.dir)
        yield


def _prepare(plan: Plan, search: Search, sweep: SweepHandle) -> None:
    task, store = plan.task, sweep.store
    fingerprint = {"the task": task_name(task), "ddp.shards": plan.ddp.shards, **task.prepare(plan.cfg, sweep)}
    changes = store.check_resume(fingerprint, stored_config(plan, search, sweep.base.seed), plan.origin, plan.is_free)
    store.tidy()
    if plan.notice:
        sweep.say(plan.notice)
    if store.space_changes:
        sweep.say("\n  ".join(["The search space has changed, and all trials are kept:", *store.space_changes]))
    for change in changes:
        sweep.warn(f"{change}, so earlier trials may not compare with later ones.")


def stored_config(plan: Plan, search: Search, seed: int) -> dict[str, Any]:
    """The settings that belong to the sweep, and not to one of its commands."""
    config = _with_seed(dict(plan.config or flatten(to_builtin(plan.cfg))), search.space.keys, seed)
    return {key: value for key, value in config.items() if not is_within(key, ("ddp", "mlflow", *plan.free_keys))}


def _fixed_settings(plan: Plan, sweep: SweepHandle) -> dict[str, Any]:
    """What all trials have in common. That leaves out the keys of a searched group, such as each model's."""
    config = _with_seed(flatten(plan.recorded(replace(sweep.base, cfg=plan.cfg))), sweep.searched, sweep.base.seed)
    unused = sweep.base.optional_keys
    for trial in sweep.trials if unused else ():
        unused -= flatten(read_config(trial.dir)).keys()
    return {key: value for key, value in config.items() if key not in unused and not is_within(key, sweep.searched)}


def _with_seed(config: dict[str, Any], searched: Sequence[str], seed: int) -> dict[str, Any]:
    return config if "seed" in config or "seed" in searched else {**config, "seed": seed}


def tracked(plan: Plan, tracker: Tracker, sweep_id: str, **options: Any) -> AbstractContextManager[None]:
    dataset = plan.task.describe_dataset()
    return tracker.running(sweep_id, plan.dir, dataset, single=plan.single, deadline=plan.deadline, **options)


def describe_devices(slots: list[Placement]) -> str:
    slot = slots[0]
    kind = ("" if slot.gpus else f" of {pluralize(slot.threads, 'thread')}") + (", NCCL" if slot.nccl else ", gloo")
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


def _search(plan: Plan, search: Search, session: Session, sweep: SweepHandle) -> bool:
    """Return whether this driver is the one to finish."""
    progress = Progress(sweep, search)
    loop, slots = Loop(plan, search, session, sweep, progress.on_change), None
    if not search.join:
        progress.log_trials()
    while True:
        if loop.has_work:
            slots = slots or _divide_devices(plan, search, session, sweep)
            with sweep.jobs.beside_trials():
                if not (plan.single or search.timeout or math.isfinite(plan.deadline) or search.join):
                    plan.task.start_early(plan.cfg, sweep)
                loop.run(slots)
            if search.join:
                sweep.tracker.hand_over()
        if (step := sweep.store.next_step(lambda: loop.has_work, loop.is_out_of_time)) != "wait":
            break
        sweep.status("waiting for the other drivers")
        time.sleep(POLL_S)
    if slots:
        loop.explain_early_end()
    return step == "finish"


def _divide_devices(plan: Plan, search: Search, session: Session, sweep: SweepHandle) -> list[Placement]:
    sweep.status("starting the ranks' fork server")
    total = sweep.store.total
    slots = session.pool.slots(search.trials_at_a_time(session.pool.count_slots(), total))
    what = pluralize(total, "trial")
    if plan.single or sweep.trials:
        what = "One run" if plan.single else f"{'Joining' if search.join else 'Resuming'}, up to {what}"
    sweep.say("\n".join([f"{what} on {describe_devices(slots)}, in {_short(plan.dir)}", *where_to_look(plan)[1:]]))
    if search.seeds:
        sweep.say(f"Each setting runs on {pluralize(len(search.seeds), 'seed')}, and no trial is pruned.")
    return slots


def _finish(plan: Plan, search: Search, session: Session, sweep: SweepHandle) -> list[str]:
    progress = Progress(sweep, search)
    if search.join:
        sweep.store.tidy()
        sweep.tracker.may_write = lambda: True  # The lock on the results now stands for the lease.
        sweep.tracker.hand_over()
        progress.log_trials()
    progress.update_folder()
    if sweep.base.optional and not plan.single:
        sweep.tracker.log_sweep(params=_fixed_settings(plan, sweep))
    lines = _write_results(plan, search, session, sweep)
    sweep.tracker.log_sweep(tags={DESCRIPTION: description(lines)} if lines else None)
    if search.join:  # Once the sweep is marked as finished, no other driver would make up for what is unsent.
        sweep.tracker.hand_over()
    return lines


def _write_results(plan: Plan, search: Search, session: Session, sweep: SweepHandle) -> list[str]:
    trials = sweep.trials
    if not sweep.best:
        if failures := [trial for trial in trials if trial.state == "FAIL"]:
            raise no_result(failures[-1:] if plan.single else failures, "No trial completed")
        raise SweepError("Every trial was pruned, so there is no best one. Use a milder pruner, or more trials.")
    first = sweep.best[0]
    best = results.Best(first, first.values[0], first.params, None)
    written, settings = [plan.dir / "trials.csv"], rank_settings(search, trials) if search.seeds else []
    if settings:
        assert settings[0].mean is not None
        best = results.Best(first, settings[0].mean, settings[0].params, settings[0])
        written.append(plan.dir / "settings.csv")
    numbers = pareto_front(sweep)
    front = [trial for trial in trials if trial.number in numbers]
    written.append(results.write_optimization_results(sweep.owned, best, front))
    session.console.status("finishing")
    session.console.holds_warnings = True
    is_logged = plan.mlflow.enabled and plan.mlflow.log_checkpoint and plan.task.logs_checkpoint
    checkpoint = checkpoint_files(first, sweep.warn) if is_logged else {}
    extra = dict(plan.task.finish(plan.cfg, sweep))
    lines, warnings = list(extra.pop("lines", ())), [f"Warning: {warning}" for warning in sweep.warnings]
    extra["warnings"] = list(dict.fromkeys([*sweep.warnings, *extra.get("warnings", ())]))
    written.append(results.write_summary(sweep.owned, trials, best, extra))
    tags = {"best_trial": first.number, **{f"best.{key}": value for key, value in to_builtin(best.params).items()}}
    spread = {} if best.setting is None or best.setting.std is None else {"best_value_std": best.setting.std}
    sweep.tracker.log_sweep(metrics={"best_value": best.value, **spread}, tags=tags, files=written)
    sweep.tracker.log_sweep(files=checkpoint)
    if plan.single:
        return [*lines, *warnings]
    states = [trial.state for trial in trials]
    counts = f"{states.count('COMPLETE')} complete, {states.count('PRUNED')} pruned, {states.count('FAIL')} failed"
    is_result = plan.task.logs_checkpoint  # Otherwise the task makes a model of its own from the trials.
    ranking = _describe_settings(settings, len(search.seeds)) if settings else _describe_best(first, front, is_result)
    edges = _describe_edges(plan, search, sweep, best.params)
    if is_result or settings:
        return [*lines, *([""] if lines else []), f"Trials: {counts}", *ranking, *edges, *warnings]
    return [*lines, f"Trials: {counts}. {ranking[0]}", *ranking[1:], *edges, *warnings]


def _describe_edges(plan: Plan, search: Search, sweep: SweepHandle, best: Mapping[str, Any]) -> list[str]:
    ranges, values = {}, sweep.store.values(sweep.best[0])
    for key, text in wider_ranges(search.space, best) if len(search.directions) == 1 else ():
        with suppress(Exception):  # The task allows nothing beyond that edge.
            ends = parse_parameter(key, text).extremes()
            for end in (ends[0], ends[-1]):
                plan.task.check(plan.compose(0, {**values, key: end}).cfg)
            ranges[key] = text
    if not ranges:
        return []
    more = None if search.listed else len(sweep.trials) + max(2, min(search.n_trials, len(sweep.trials)) // 2)
    edge = "lies on the edge of its range" if len(ranges) == 1 else "lie on the edges of their ranges"
    return [f"The best {', '.join(ranges)} {edge}. To search further:", f"  {plan.resume(ranges, more)}"]


def _describe_best(best: TrialRecord, front: list[TrialRecord], is_result: bool) -> list[str]:
    lines = [f"Best: trial {best.number}, value {format_value(best.values)}{'' if is_result else ' on validation'}"]
    if is_result:
        lines += [f"  {key}={format_value(value)}" for key, value in best.params.items()]
        if "checkpoint" in best.attrs and best.dir.exists():
            lines.append(f"  checkpoint: {_short(Path(best.attrs['checkpoint']))}")
    if len(best.values) > 1:
        lines.append("No other trial beats these on every objective:")
        lines += [f"  trial {trial.number}: {format_value(trial.values)}" for trial in front]
    return lines


def _describe_settings(settings: list[Setting], seeds: int) -> list[str]:
    lines = ["Settings by their mean over the seeds, best first:", f"  {'mean':>10}  {'std':>10}  seeds"]
    for each in settings[:_SETTINGS_SHOWN]:
        mean, std = ("-" if value is None else format_value(value) for value in (each.mean, each.std))
        failed = f" ({each.failed} failed)" if each.failed else ""
        lines.append(f"  {mean:>10}  {std:>10}  {each.seeds:>3}/{seeds}  {format_params(each.params)}{failed}".rstrip())
    if len(settings) > _SETTINGS_SHOWN:
        lines.append(f"  settings.csv has {len(settings) - _SETTINGS_SHOWN} more.")
    if len({each.seeds for each in settings}) > 1:
        lines.append("A setting that completed on fewer seeds ranks below those that completed on more.")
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
