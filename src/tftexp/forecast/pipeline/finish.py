"""After the search: choose, backtest, refit, forecast, explain, report and publish. It runs in the driver."""

import math
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from tftexp import Sweep, TrialRecord
from tftexp.errors import InputError
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.ensemble.model import Ensemble
from tftexp.forecast.ensemble.selection import ModelSelection, Selector, is_small_dataset
from tftexp.forecast.ensemble.totals import EACH_SERIES, score_totals
from tftexp.forecast.evaluate import what_if
from tftexp.forecast.evaluate.backtest import BEST_TRIAL, CHOSEN, LAST, SEASONAL, UNTUNED
from tftexp.forecast.evaluate.comparison import compare_models
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.evaluate.objective import SIZE, losses, stock_level
from tftexp.forecast.models.config import ModelConfig
from tftexp.forecast.pipeline.backtest import baselines, run_backtest
from tftexp.forecast.pipeline.budget import affordable_steps, count_windows, estimate_costs
from tftexp.forecast.pipeline.cache import FinishCache
from tftexp.forecast.pipeline.candidates import base_candidate, challenger_candidates, trial_candidates
from tftexp.forecast.pipeline.config import FinishConfig
from tftexp.forecast.pipeline.data import open_data
from tftexp.forecast.pipeline.outputs import earlier_summary, left_from_earlier, write_results
from tftexp.forecast.pipeline.publish import publish
from tftexp.forecast.pipeline.settings import Settings
from tftexp.forecast.pipeline.stored import digest
from tftexp.forecast.report.explanation import attention_table, importance_table
from tftexp.forecast.report.fan_charts import Future
from tftexp.forecast.report.render import ReportData, format_score
from tftexp.forecast.serving.bundle import Bundle, bundle_parts, extent, write_bundle
from tftexp.ownership import OwnedFolder
from tftexp.text import pluralize

_MANY_WINDOWS = 10_000
_SCORES = ("test", "baseline", "verdict")
"""The entries of summary.json that the backtest gives."""


def finish(
    cfg: DictConfig, sweep: Sweep, panel_dir: Path, challengers: Sequence[ModelConfig], challenger_seconds: float
) -> dict[str, Any]:
    """Write the results into the sweep's folder. Return the entries of summary.json and the last screen's lines."""
    settings = Settings.read(cfg)
    panel, splits = open_data(panel_dir, settings.data)
    steps, objective = settings.finish, settings.objectives[0]
    if SIZE in settings.objectives:  # An average of several models would undo a search for a small one.
        steps = replace(steps, ensemble=1)
    mixes = steps.ensemble > 1
    cache = FinishCache(cfg, sweep, panel, panel_dir, splits, challenger_seconds=challenger_seconds)
    _do_without_deleted_trials(cache)
    earlier, best = earlier_summary(sweep.dir), sweep.dir / "best"
    earlier_model = earlier and earlier["model"].get("digest", digest(*bundle_parts(best)))
    trials = trial_candidates(cache, 2 * steps.ensemble if mixes else 1)
    # A challenger that can neither join nor be scored is of no use.
    rivals = challenger_candidates(cache, challengers if mixes or steps.backtest else ())
    steps, cache, left_out = _within_time_limit(steps, cache, len(rivals))
    if earlier and set(left_out) - set(earlier.get("left_out", ())):
        return _keep_results(earlier, left_out)

    sweep.status("choosing the model")
    validation = Actuals.cut(panel, *splits.validation)
    periods = splits.validation_periods(panel.schema.horizon)
    selector = Selector(panel, validation, periods, objective, steps.calibrate, settings.data.limits(), steps.rules)
    base = base_candidate(cache, settings)
    rivals += [base] if base else []
    cache.prefetch([one.model for one in trials] if len(trials) > 1 else [], *splits.validation)
    is_small = is_small_dataset(panel, splits.train_end, steps.rules.weights.small_table)
    defers = mixes and is_small and cache.trial_model(cache.best[0]).family.defers_to_linear
    selection = selector.select(trials, steps.ensemble, rivals if mixes else (), base if defers else None)
    numbers = [member.trial.number for member in selection.members if member.trial]
    report = ReportData(panel, sweep.trials, cache.best[0], numbers, command=_command(cfg, sweep, cache.best[0]))
    if steps.calibrate and selection.calibration is None:
        cache.sweep.warn(
            f"The intervals are not calibrated: that takes {steps.rules.calibration.least_points} validation points."
        )
    dependence, totals = selector.dependence(selection), None
    if steps.backtest and len(cache.splits.test.series):
        backtest, uncalibrated = run_backtest(cache, steps, selector, selection, rivals)
        sweep.status("scoring the backtest", slow=len(splits.test.series) > _MANY_WINDOWS)
        verdict = compare_models(backtest, "mase" if objective in ("blend", "mase") else "wql")
        totals = score_totals(panel, backtest.actuals, backtest.forecasts[CHOSEN], dependence, selection.bounds)
        report = replace(report, backtest=backtest, verdict=verdict, uncalibrated=uncalibrated)
        if flat := backtest.series_without_scale:
            cache.sweep.warn(f"MASE leaves out {pluralize(flat, 'series')} whose history never changes.")

    model = selection.ensemble("end" if steps.refit else None, cache.trained_until("end"))
    training = {"objective": objective, "batch_size": settings.data.batch_size, **extent(panel)}
    with sweep.replacing(best.name) as scratch:
        write_bundle(scratch, panel, replace(model, dependence=dependence), numbers, training)
    identity = digest(*bundle_parts(best))
    earlier = earlier if identity == earlier_model else {}  # What was found of the same model still holds.
    if steps.forecast:
        report = replace(report, future=_forecast(cache, model, f"forecast.{steps.format}"))
        report = replace(report, new_series=cache.forecast_new_series(best) if panel.newcomers else None)
    if steps.explain and (explained := cache.explanations(model.members)):
        report = replace(report, importances=importance_table(explained), attention=attention_table(explained))
    if steps.explain and panel.schema.declared_known:
        report = replace(report, effects=pd.DataFrame(cache.covariate_effects(best), columns=what_if.COLUMNS))

    procedure = selection.describe(refitted=model.members != selection.ensemble().members)
    report = replace(
        report,
        procedure=procedure,
        format=steps.format,
        dependence=dependence,
        bounds=selection.bounds,
        notices=[*sweep.warnings, *panel.notices],
    )
    # A page without the backtest would replace one that has it.
    keeps_scores = earlier.get("test") is not None and report.backtest is None
    with_page = steps.report and not (keeps_scores and (sweep.dir / "report.html").exists())
    files = write_results(report, totals, sweep, with_page)
    if earlier:
        files += left_from_earlier(sweep.dir, files)
    elif place := OwnedFolder(sweep.dir).set_aside(left_from_earlier(sweep.dir, files)):
        sweep.say(f"The files that describe the earlier model have moved to {place}.")
    entries = {key: earlier[key] for key in _SCORES} if keeps_scores else _scores(report)
    figures = {
        f"{group}.{name}": value
        for group in ("test", "baseline")
        for name, value in (entries[group] or {}).items()
        if isinstance(value, float)
    }
    sweep.status("logging the results")
    uris = {key: uri for key, uri in earlier.get("model", {}).items() if key in ("mlflow", "registered")}
    uris |= publish(cache, steps, best, figures, [sweep.dir / name for name in files])
    if keeps_scores:
        scores = ["The model is unchanged, so its backtest stays.", *earlier["verdict"]["sentences"]]
    else:
        scores = _test_lines(report) or _validation_lines(panel, validation, objective, report.best.values[0])
    return {
        **entries,
        "model": {"trials": numbers, "weights": _weights(selection), "digest": identity, **uris},
        "left_out": left_out,
        "warnings": list(sweep.warnings),
        "lines": [
            *scores,
            *_planning_lines(report, totals, objective),
            *_closing_lines(report, uris, list(sweep.warnings)),
        ],
    }


def _keep_results(earlier: dict[str, Any], left_out: list[str]) -> dict[str, Any]:
    """Results that lack a step must not replace those that have it."""
    entries = {key: earlier[key] for key in (*_SCORES, "model", "warnings", "left_out") if key in earlier}
    line = (
        f"time_limit leaves no time for {', '.join(left_out)}, so best/ and its results stay as an earlier run left "
        "them. Resume with more time to make them again from all trials."
    )
    return {**entries, "lines": [*(earlier["verdict"] or {}).get("sentences", ()), line]}


def _do_without_deleted_trials(cache: FinishCache) -> None:
    """A best/ that was made from the deleted trial is the only copy of its weights, and so is kept."""
    first, used = cache.sweep.best[0].number, cache.best[0].number
    if first == used:
        return
    warning = f"The weights of trial {first}, the best, are gone. The results use trial {used}, the best that is left."
    best, aside = cache.sweep.dir / "best", cache.sweep.dir / f"best-trial-{first}"
    with suppress(InputError):
        if first in Bundle.read(best).manifest["trials"] and not aside.exists():
            best.rename(aside)
    cache.sweep.warn(warning + (f" The earlier model is in {aside.name}/." if aside.exists() else ""))


def _command(cfg: DictConfig, sweep: Sweep, best: TrialRecord) -> str | None:
    """With the folder and the number of ranks, since relative paths and the last digits depend on them."""
    command, ranks = sweep.command(best), best.attrs.get("world_size")
    if command is None:
        return None
    is_implied = ranks and cfg.ddp.nproc == "auto" and (cfg.ddp.nnodes or 1) == 1
    return f"cd {shlex.quote(str(Path.cwd()))}\n{command}{f' ddp.nproc={ranks}' if is_implied else ''}"


def _weights(selection: ModelSelection) -> dict[str, float]:
    weights = selection.weights or [1 / len(selection.members)] * len(selection.members)
    return {one.key or one.name: weight for one, weight in zip(selection.members, weights, strict=True)}


def _within_time_limit(
    steps: FinishConfig, cache: FinishCache, challengers: int
) -> tuple[FinishConfig, FinishCache, list[str]]:
    """The steps that fit, the cache with their times, and what is left out."""
    sweep = cache.sweep
    if math.isinf(sweep.deadline) or not (costs := estimate_costs(sweep, count_windows(cache.panel, cache.splits))):
        return steps, cache, []
    costs = replace(costs, challenger_refit=challengers * cache.challenger_seconds)
    trials, deadline = len(cache.best), sweep.deadline
    steps, left_out = affordable_steps(steps, costs, trials, deadline)
    if left_out:
        cache.sweep.warn(f"time_limit left no time for {', '.join(left_out)}. Resume with more time to add them.")
    spare = max(deadline - time.time() - costs.of(steps, trials), 0)
    # Half of what is spare is for refits that take longer than estimated, and half for the untuned model.
    refit_seconds = costs.refit + spare / 2 / (2 * min(steps.ensemble, trials))
    return steps, replace(cache, refit_seconds=refit_seconds, spare_seconds=spare / 2), left_out


def _forecast(cache: FinishCache, model: Ensemble, file: str) -> Future | None:
    """The real future of each series whose known covariates are given."""
    panel = cache.panel
    series = np.arange(len(panel))
    if missing := panel.describe_missing():
        series = np.setdiff1d(series, np.concatenate(list(panel.missing_future().values())))
        outcome = f"{file} leaves them out" if len(series) else f"So there is no {file}"
        cache.sweep.warn(
            f"{missing} {outcome}. Give them to `tftexp forecast` with --future FILE, or to a new sweep as data.future."
        )
    if not len(series):
        return None
    cache.prefetch(model.members, series, panel.lengths[series])
    return Future(series, model.predict(panel, series, panel.lengths[series]))


def _scores(report: ReportData) -> dict[str, Any]:
    backtest, verdict = report.backtest, report.verdict
    if backtest is None or verdict is None:
        return {"test": None, "baseline": None, "verdict": None}
    counts = {"series": len(backtest.series), "series_without_mase": backtest.series_without_scale}
    return {
        "test": backtest.overall(CHOSEN) | counts,
        "baseline": backtest.overall(SEASONAL),
        "verdict": asdict(verdict),
    }


def _test_lines(report: ReportData) -> list[str]:
    if report.backtest is None or report.verdict is None:
        return []
    backtest = report.backtest
    parts = [model for model in backtest.forecasts if model not in (CHOSEN, BEST_TRIAL, UNTUNED, SEASONAL, LAST)]
    titles = {CHOSEN: "Test", **{model: f"  {backtest.title(model)}" for model in parts}, SEASONAL: "Seasonal naive"}
    width = max(16, *map(len, titles.values()))
    lines = [f"{'':<{width}}{'MASE':>10}{'WQL':>10}"]
    for model, title in titles.items():
        scores = backtest.overall(model)
        lines.append(f"{title:<{width}}{format_score(scores['mase']):>10}{format_score(scores['wql']):>10}")
    return [*lines, *report.verdict.sentences]


def _planning_lines(report: ReportData, totals: pd.DataFrame | None, objective: str) -> list[str]:
    if report.backtest is None or totals is None:
        return []
    actuals, forecast, lines = report.backtest.actuals, report.backtest.forecasts[CHOSEN], []
    if objective == "rmse":
        ours, naive = (format_score(report.backtest.overall(model)["rmse"]) for model in (CHOSEN, SEASONAL))
        lines.append(f"The mean's test RMSE is {ours}, against {naive} for seasonal naive.")
    if level := stock_level(objective):
        served = (actuals.values <= forecast.at(level))[actuals.observed].mean()
        lines.append(f"Stocking q{level} would have met demand on {served:.1%} of the test steps.")
    for _, row in totals[totals["by"] == EACH_SERIES].iterrows():
        lines.append(
            f"Summed over {pluralize(row['over'], report.panel.schema.timeline.noun)}, "
            f"the 80% interval held {row['coverage']:.1%} and q0.9 met "
            f"{row['served']:.1%} of {pluralize(row['totals'], 'total')}."
        )
    return lines


def _validation_lines(panel: Panel, validation: Actuals, objective: str, value: float) -> list[str]:
    forecast = baselines(panel)[SEASONAL].predict(panel, validation.series, validation.origins)
    naive = losses(validation, forecast, objective)[objective]
    return [
        "No backtest was run, so there is no test score.",
        f"On validation, which flatters it, the best trial {'beats' if value < naive else 'does not beat'} "
        f"seasonal naive: {format_score(value)} against {format_score(naive)}.",
    ]


def _closing_lines(report: ReportData, uris: dict[str, str], warnings: list[str]) -> list[str]:
    logged = [f"MLflow model: {', '.join(uris.values())}"] if uris else []
    return [report.procedure, *logged, *(f"Warning: {warning}" for warning in warnings)]
