"""A sweep from start to end: prepare, search, finish, and tell the user."""

import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna

from tftexp.errors import SweepError
from tftexp.redaction import redact
from tftexp.runner.ipc.messages import Placement
from tftexp.runner.sweep import results
from tftexp.runner.sweep.adaptive import narrowed
from tftexp.runner.sweep.handle import SweepHandle
from tftexp.runner.sweep.loop import Loop, no_result
from tftexp.runner.sweep.plan import Plan, Search, task_name
from tftexp.runner.sweep.replicates import Setting, rank_settings
from tftexp.runner.sweep.session import Session
from tftexp.runner.sweep.snapshot import flatten, read_config, to_builtin
from tftexp.runner.sweep.study import open_study_store
from tftexp.runner.sweep.tracking.checkpoint import checkpoint_files
from tftexp.runner.sweep.tracking.config import MLflowConfig
from tftexp.runner.sweep.tracking.display import description
from tftexp.runner.sweep.tracking.provenance import Dataset
from tftexp.runner.sweep.tracking.runs import DESCRIPTION
from tftexp.runner.sweep.tracking.store import is_server, tracker_settings, tracking_uri
from tftexp.runner.sweep.tracking.tracker import Tracker
from tftexp.runner.task import TrialRecord
from tftexp.text import format_params, format_value, pluralize

_SETTINGS_SHOWN = 10


def drive(plan: Plan, search: Search, session: Session) -> optuna.Study:
    session.console.warnings, session.console.holds_warnings = [], False  # A batch's jobs share the console.
    sweep = SweepHandle(plan, search, session)
    with open_study_store(search, plan.dir, seed=sweep.base.seed, single=plan.single) as store:
        sweep.store = store
        fingerprint = {
            "the task": task_name(plan.task),
            "ddp.shards": plan.ddp.shards,
            **plan.task.prepare(plan.cfg, sweep),
        }
        if search.default_space:
            search = narrowed(search, plan.task.idle_keys(), plan.task.ceilings())
            store.search, sweep.searched = search, search.space.keys
        changes = store.check_resume(fingerprint, bound_config(plan, search, sweep.base.seed), plan.defaults)
        if plan.kept_defaults:
            kept = [f"\n  {key}={then} (now {now})" for key, (then, now) in plan.kept_defaults.items()]
            sweep.say(f"This {'run' if plan.single else 'sweep'} keeps the defaults that it began with:{''.join(kept)}")
        for change in changes:
            sweep.warn(f"{change}, so earlier trials may not compare with later ones.")
        with tracked(plan, sweep.tracker, store.sweep_id, bool(store.records()), search.directions[0]) as tracker:
            if not plan.single:
                # Under a trial's own names, these texts would turn every numeric axis into one of categories.
                ranges = {f"search.{key}": text for key, text in search.space.describe().items()}
                tracker.log_sweep(params=_fixed_settings(plan, sweep) | ranges, tags=_describe(plan, store.study))
            _search(plan, search, session, sweep)
            if sweep.base.optional and not plan.single:
                tracker.log_sweep(params=_fixed_settings(plan, sweep))
            lines = _write_results(plan, search, session, sweep)
            tracker.log_sweep(tags={DESCRIPTION: description(lines)} if lines else None)
    session.console.close()
    sweep.say("\n".join(["", *lines, *where_to_look(plan)]))
    return store.study


def bound_config(plan: Plan, search: Search, seed: int) -> dict[str, Any]:
    """The settings that a resume compares."""
    config = _with_seed(flatten(to_builtin(plan.cfg)), search.space.keys, seed)
    return {**{key: value for key, value in config.items() if not plan.is_free(key)}, **plan.family_config}


def _fixed_settings(plan: Plan, sweep: SweepHandle) -> dict[str, Any]:
    """What all trials have in common. That leaves out the keys of a searched group, such as each model's."""
    config = _with_seed(flatten(plan.recorded(replace(sweep.base, cfg=plan.cfg))), sweep.searched, sweep.base.seed)
    unused = sweep.base.optional_keys
    for trial in sweep.trials if unused else ():
        unused -= flatten(read_config(trial.dir)).keys()
    searched = tuple(f"{key}." for key in sweep.searched)
    return {key: value for key, value in config.items() if key not in unused and not f"{key}.".startswith(searched)}


def _with_seed(config: dict[str, Any], searched: Sequence[str], seed: int) -> dict[str, Any]:
    return config if "seed" in config or "seed" in searched else {**config, "seed": seed}


@contextmanager
def tracked(
    plan: Plan, tracker: Tracker, sweep_id: str, resumed: bool, direction: str = "minimize"
) -> Iterator[Tracker]:
    described = plan.task.describe_dataset()
    dataset = Dataset(**described) if described else None
    with tracker_settings() if plan.mlflow.enabled else nullcontext():
        tracker.open(sweep_id, plan.dir, single=plan.single, resumed=resumed, dataset=dataset, direction=direction)
        status, patience_s = "FAILED", 120.0
        try:
            yield tracker
            status = "FINISHED"
        except KeyboardInterrupt:
            status, patience_s = "KILLED", 4.0
            raise
        finally:
            tracker.close(status, min(patience_s, max(4.0, plan.deadline - time.time())))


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


def _search(plan: Plan, search: Search, session: Session, sweep: SweepHandle) -> None:
    def update_folder() -> None:
        trials = sweep.trials
        results.write_trials(sweep.owned, trials, len(search.directions), sweep.searched)
        settings = rank_settings(search, trials) if search.seeds else []
        if settings:
            results.write_settings(sweep.owned, settings)
        if len(search.directions) > 1:
            sweep.tracker.mark_best(trials, {trial.number for trial in sweep.study.best_trials})
        else:
            sweep.tracker.mark_best(trials, {trial.number for trial in sweep.store.best(trials)[:1]})
        if search.keep_checkpoints is not None:
            left = [trial for trial in sweep.store.best(trials) if trial.dir.exists()]
            spared = {trial.number for trial in left[: search.keep_checkpoints]}
            spared |= {trial.number for trial in sweep.study.best_trials}
            # A setting with seeds still to run may yet be the best.
            undecided = [each for each in settings if each.seeds + each.failed < len(search.seeds)]
            results.remove_checkpoints(trials, spared=spared | {t.number for each in undecided for t in each.trials})

    def on_change(trial: TrialRecord) -> None:
        sweep.tracker.log_trial(trial, sweep.searched, sweep.store.started_ms(trial.number))
        if trial.state != "RUNNING":
            update_folder()

    earlier = [trial for trial in sweep.trials if "dir" in trial.attrs or "failure" in trial.attrs]
    for trial in earlier:
        sweep.tracker.log_trial(trial, sweep.searched, sweep.store.started_ms(trial.number))
    loop = Loop(plan, search, session, sweep, on_change)
    if loop.has_work:
        session.console.status("starting the ranks' fork server")
        count = search.n_jobs if isinstance(search.n_jobs, int) else min(session.pool.count_slots(), search.n_trials)
        slots = session.pool.slots(count)
        what = "One run" if plan.single else pluralize(search.n_trials, "trial")
        if earlier and not plan.single:
            what = f"Resuming, up to {what}"
        sweep.say(f"{what} on {describe_devices(slots)}, in {_short(plan.dir)}")
        if search.seeds:
            sweep.say(f"Each setting runs on {pluralize(len(search.seeds), 'seed')}, and no trial is pruned.")
        loop.run(slots)
    update_folder()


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
    numbers = {trial.number for trial in sweep.study.best_trials}
    front = [trial for trial in trials if trial.number in numbers]
    written.append(results.write_optimization_results(sweep.owned, best, front))
    session.console.status("finishing")
    session.console.holds_warnings = True
    is_logged = plan.mlflow.enabled and plan.mlflow.log_checkpoint and plan.task.logs_checkpoint
    checkpoint = checkpoint_files(first, sweep.warn) if is_logged else {}
    extra = dict(plan.task.finish(plan.cfg, sweep))
    lines = [*extra.pop("lines", ()), *(f"Warning: {warning}" for warning in sweep.warnings)]
    extra["warnings"] = list(dict.fromkeys([*sweep.warnings, *extra.get("warnings", ())]))
    written.append(results.write_summary(sweep.owned, trials, best, extra))
    tags = {"best_trial": first.number, **{f"best.{key}": value for key, value in to_builtin(best.params).items()}}
    spread = {} if best.setting is None or best.setting.std is None else {"best_value_std": best.setting.std}
    sweep.tracker.log_sweep(metrics={"best_value": best.value, **spread}, tags=tags, files=written)
    sweep.tracker.log_sweep(files=checkpoint)
    if plan.single:
        return lines
    states = [trial.state for trial in trials]
    counts = f"{states.count('COMPLETE')} complete, {states.count('PRUNED')} pruned, {states.count('FAIL')} failed"
    ranking = _describe_settings(settings, len(search.seeds)) if settings else _describe_best(first, front)
    return [f"Trials: {counts}", *ranking, *lines]


def _describe_best(best: TrialRecord, front: list[TrialRecord]) -> list[str]:
    lines = [f"Best: trial {best.number}, value {format_value(best.values)}"]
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
