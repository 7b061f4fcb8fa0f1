"""After the search, in the driver: decide which steps to take, take them, and sum them up."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from tftexp import Sweep, TrialRecord, __version__
from tftexp.config import read_group
from tftexp.errors import InputError
from tftexp.forecast.evaluate.objective import SIZE
from tftexp.forecast.models.config import ModelConfig
from tftexp.forecast.models.family import Family
from tftexp.forecast.models.registry import get_family
from tftexp.forecast.pipeline.cache import FinishCache
from tftexp.forecast.pipeline.candidates import Candidate, challenger, challenger_candidates, trial_candidates
from tftexp.forecast.pipeline.config import FinishConfig
from tftexp.forecast.pipeline.last_screen import last_screen
from tftexp.forecast.pipeline.outputs import earlier_summary
from tftexp.forecast.pipeline.refits import start_refits
from tftexp.forecast.pipeline.settings import Settings
from tftexp.forecast.pipeline.steps import CHOOSING, SCORES, WRITING, Finishing
from tftexp.forecast.pipeline.stored import digest
from tftexp.forecast.report.render import ReportData
from tftexp.forecast.serving.bundle import Bundle, bundle_parts


def start_challengers(jobs: FinishCache, challengers: Sequence[ModelConfig]) -> None:
    """Their fits, refits and forecasts depend on no trial, so those that need only one core run beside the search."""
    settings = Settings.read(jobs.cfg)
    config = _possible(settings, jobs, settings.family)
    for one in challengers if config.members > 1 or config.backtest else ():
        if get_family(one.family).needs_one_core:
            training, candidate = challenger(jobs, one)
            jobs.start(training, math.inf, half=True, then=partial(_start_refits, jobs, config, candidate))


def _start_refits(jobs: FinishCache, config: FinishConfig, candidate: Candidate) -> None:
    if config.refit and config.backtest:
        start_refits(jobs, config, [candidate], "test")
    if config.refit and (candidate.trial or config.members > 1):
        start_refits(jobs, config, [candidate], "end")


def finish(jobs: FinishCache, challengers: Sequence[ModelConfig]) -> dict[str, Any]:
    """Write the results into the sweep's folder. Return the entries of summary.json and the last screen's lines."""
    cfg, sweep, panel, settings = jobs.cfg, jobs.sweep, jobs.panel, Settings.read(jobs.cfg)
    _do_without_deleted_trials(jobs)
    config, best, earlier = settings.finish, jobs.best[0], earlier_summary(sweep.dir)
    if earlier and (version := _finished_by_another_version(jobs, config, earlier)):
        return _keep_results(
            earlier, f"No trial is new, so the results of tftexp {version} stay. To make them again, move best/ away."
        )
    config = _possible(settings, jobs, jobs.trial_model(best).family)
    if not jobs.budget.is_limited:  # The best trial is always a member, so the ranks need not wait for the choice.
        _start_refits(jobs, config, *trial_candidates(jobs, 1))
    # A challenger that can neither join nor be scored is of no use.
    rivals = challenger_candidates(jobs, challengers if config.members > 1 or config.backtest else ())

    report = ReportData(panel, sweep.trials, best, [], command=_command(cfg, sweep, best), format=config.format)
    run = Finishing(jobs, replace(settings, finish=config), report, rivals, earlier)
    run.take(CHOOSING)
    # Results that lack a step must not replace those that have it.
    if earlier and set(run.left_out) - set(earlier.get("left_out", ())):
        return _keep_results(
            earlier,
            f"time_limit leaves no time for {', '.join(run.left_out)}, so best/ and its results stay as an earlier run "
            "left them. Resume with more time to make them again from all trials.",
        )
    run.is_hurried = not earlier
    run.take(WRITING)

    model = {"trials": run.report.members, "weights": run.selection.shares(), "digest": digest(*bundle_parts(run.best))}
    return {**run.scores(), "model": model | run.uris, "left_out": run.left_out, "lines": [*last_screen(run)]}


def _possible(settings: Settings, jobs: FinishCache, family: Family) -> FinishConfig:
    """The steps that make sense when the best trial is of this family."""
    config, has_test = settings.finish, len(jobs.splits.test.series) > 0
    # An average of several models would undo a search for a small one.
    if SIZE in settings.objectives or (config.ensemble is None and family.ships_alone):
        config = replace(config, ensemble=1)
    reweigh = config.reweigh and has_test and config.members > 1
    return replace(config, backtest=config.backtest and has_test, reweigh=reweigh)


def _keep_results(earlier: dict[str, Any], why: str) -> dict[str, Any]:
    entries = {key: earlier[key] for key in (*SCORES, "model", "warnings", "left_out") if key in earlier}
    return {**entries, "lines": [*(earlier["verdict"] or {}).get("sentences", ()), why]}


def _finished_by_another_version(jobs: FinishCache, config: FinishConfig, earlier: dict[str, Any]) -> str | None:
    """That version, if it did all that is asked now. Finishing again would replace its model with a different one."""
    try:
        version = Bundle.read(jobs.sweep.dir / "best").manifest["tftexp"]
    except InputError:
        return None
    ended = sum(trial.state != "WAITING" for trial in jobs.sweep.trials)
    if version == __version__ or ended != sum(earlier["trials"].values()) or earlier.get("left_out"):
        return None
    then = read_group(FinishConfig, "finish", jobs.sweep.config(jobs.best[0]).get("finish"))
    return version if replace(then, ensemble=then.members) == replace(config, ensemble=config.members) else None


def _do_without_deleted_trials(jobs: FinishCache) -> None:
    """A best/ that was made from the deleted trial is the only copy of its weights, and so is kept."""
    first, used = jobs.sweep.best[0].number, jobs.best[0].number
    if first == used:
        return
    warning = f"The weights of trial {first}, the best, are gone. Until its folder is back, trial {used} is used."
    best, aside = jobs.sweep.dir / "best", jobs.sweep.dir / f"best-trial-{first}"
    with suppress(InputError):
        if first in Bundle.read(best).manifest["trials"] and not aside.exists():
            best.rename(aside)
    jobs.sweep.warn(warning + (f" The earlier model is in {aside.name}/." if aside.exists() else ""))


def _command(cfg: DictConfig, sweep: Sweep, best: TrialRecord) -> str | None:
    """With the folder and the number of ranks, since relative paths and the last digits depend on them."""
    command, ranks = sweep.command(best), best.attrs.get("world_size")
    if command is None:
        return None
    is_implied = ranks and cfg.ddp.nproc == "auto" and (cfg.ddp.nnodes or 1) == 1
    return f"cd {shlex.quote(str(Path.cwd()))}\n{command}{f' ddp.nproc={ranks}' if is_implied else ''}"
