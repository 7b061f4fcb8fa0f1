"""The steps that follow the search, in their order. Each says how long it takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tftexp.forecast.ensemble.selection import ModelSelection, Selector, is_small_dataset
from tftexp.forecast.ensemble.totals import score_totals
from tftexp.forecast.evaluate import what_if
from tftexp.forecast.evaluate.backtest import CHOSEN, SEASONAL
from tftexp.forecast.evaluate.comparison import compare_models
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.pipeline.backtest import run_backtest
from tftexp.forecast.pipeline.candidates import Candidate, base_candidates, trial_candidates
from tftexp.forecast.pipeline.config import EXPORTS
from tftexp.forecast.pipeline.jobs import export as export_job
from tftexp.forecast.pipeline.outputs import left_from_earlier, write_results
from tftexp.forecast.pipeline.publish import publish
from tftexp.forecast.pipeline.stored import digest
from tftexp.forecast.report.explanation import attention_table, importance_table
from tftexp.forecast.report.fan_charts import Future
from tftexp.forecast.report.render import ReportData
from tftexp.forecast.serving.bundle import Bundle, bundle_parts, extent, write_bundle
from tftexp.ownership import OwnedFolder
from tftexp.text import pluralize

if TYPE_CHECKING:
    from tftexp.forecast.ensemble.model import Ensemble
    from tftexp.forecast.pipeline.budget import Costs
    from tftexp.forecast.pipeline.cache import FinishCache
    from tftexp.forecast.pipeline.config import FinishConfig
    from tftexp.forecast.pipeline.settings import Settings

LAUNCH_SECONDS = 0.7
"""To start the ranks and load a model."""
EXIT_SECONDS = 2.5
"""To write the results, update MLflow and end the processes."""
SCORES = ("test", "baseline", "verdict")
"""The entries of summary.json that the backtest gives."""
_LOG_MODEL_SECONDS, _MANY_WINDOWS = 3.0, 10_000


@dataclass
class Finishing:
    """What the steps share. Each fills in what the later ones read."""

    jobs: FinishCache
    settings: Settings
    report: ReportData
    rivals: list[Candidate]
    earlier: dict[str, Any]
    """summary.json of an earlier run, for as long as its model may be this run's too."""
    selector: Selector = field(init=False)
    selection: ModelSelection = field(init=False)
    model: Ensemble = field(init=False)
    totals: pd.DataFrame | None = None
    files: list[str] = field(default_factory=list)
    uris: dict[str, str] = field(default_factory=dict)

    @property
    def best(self) -> Path:
        return self.jobs.sweep.dir / "best"

    @property
    def keeps_scores(self) -> bool:
        """Whether the backtest of an earlier run stands for this one's."""
        return self.earlier.get("test") is not None and self.report.backtest is None

    def scores(self) -> dict[str, Any]:
        backtest, verdict = self.report.backtest, self.report.verdict
        if backtest is None or verdict is None:
            return {key: self.earlier.get(key) for key in SCORES}
        counts = {"series": len(backtest.series), "series_without_mase": backtest.series_without_scale}
        test = backtest.overall(CHOSEN) | counts
        return {"test": test, "baseline": backtest.overall(SEASONAL), "verdict": asdict(verdict)}


def select(run: Finishing) -> None:
    jobs, panel, config = run.jobs, run.jobs.panel, run.settings.finish
    jobs.sweep.status("choosing the model")
    validation, periods = (
        Actuals.cut(panel, *jobs.splits.validation),
        jobs.splits.validation_periods(panel.schema.horizon),
    )
    objective, bounds = run.settings.objectives[0], run.settings.data.limits()
    run.selector = Selector(panel, validation, periods, objective, config.calibrate, bounds, config.rules)
    trials, bases = trial_candidates(jobs, config.candidates), base_candidates(jobs, run.settings)
    run.rivals += bases
    jobs.prefetch([one.model for one in trials] if len(trials) > 1 else [], *jobs.splits.validation)
    if config.members == 1:
        run.selection = run.selector.select(trials, 1)
    else:
        is_small = is_small_dataset(panel, jobs.splits.train_end, config.rules.weights.small_table)
        defers = is_small and jobs.trial_model(jobs.best[0]).family.defers_to_linear
        simpler = next((base for base in bases if base.is_base and defers), None)
        run.selection = run.selector.select(trials, config.members, run.rivals, simpler)
    if config.calibrate and run.selection.calibration is None:
        least = config.rules.calibration.least_points
        jobs.sweep.warn(f"The intervals are not calibrated: that takes {least} validation points. Give more history.")
    members = [member.trial.number for member in run.selection.members if member.trial]
    run.report = replace(run.report, members=members, dependence=run.selector.dependence(run.selection), bounds=bounds)


def backtest(run: Finishing) -> None:
    jobs, windows, report = run.jobs, len(run.jobs.splits.test.series), run.report
    if not windows:
        return
    scored, uncalibrated = run_backtest(jobs, run.settings.finish, run.selector, run.selection, run.rivals)
    jobs.sweep.status("scoring the backtest", slow=windows > _MANY_WINDOWS)
    verdict = compare_models(scored, "mase" if run.selector.objective in ("blend", "mase") else "wql")
    assert report.dependence is not None
    run.totals = score_totals(jobs.panel, scored.actuals, scored.forecasts[CHOSEN], report.dependence, report.bounds)
    run.report = replace(report, backtest=scored, verdict=verdict, uncalibrated=uncalibrated)
    if flat := scored.series_without_scale:
        jobs.sweep.warn(f"MASE leaves out {pluralize(flat, 'series')} whose history never changes.")


def reweigh(run: Finishing) -> None:
    """The test period is the latest evidence. The backtest's scores do not depend on what it decides."""
    jobs, (series, origins) = run.jobs, run.jobs.splits.test
    if run.settings.finish.members == 1 or not len(series):
        return
    drawn = np.sort(np.random.default_rng(0).permutation(len(series))[: len(jobs.splits.validation.series)])
    trials = [member for member in run.selection.members if member.trial]
    jobs.prefetch([candidate.model for candidate in (*trials, *run.rivals)], series[drawn], origins[drawn])
    selector = run.selector.including(Actuals.cut(jobs.panel, series[drawn], origins[drawn]))
    run.selection = selector.select(trials, len(trials), run.rivals, run.selection.median)
    members = [member.trial.number for member in run.selection.members if member.trial]
    run.report = replace(run.report, members=members, dependence=selector.dependence(run.selection))


def save(run: Finishing) -> None:
    jobs, panel, settings = run.jobs, run.jobs.panel, run.settings
    earlier_model = run.earlier and run.earlier["model"].get("digest", digest(*bundle_parts(run.best)))
    run.model = run.selection.ensemble("end" if settings.finish.refit else None, jobs.trained_until("end"))
    training = {"objective": run.selector.objective, "batch_size": settings.data.batch_size, **extent(panel)}
    with jobs.sweep.replacing(run.best.name) as scratch:
        write_bundle(scratch, panel, replace(run.model, dependence=run.report.dependence), run.report.members, training)
    if digest(*bundle_parts(run.best)) != earlier_model:
        run.earlier = {}
    is_refitted = run.model.members != run.selection.ensemble().members
    run.report = replace(run.report, procedure=run.selection.describe(is_refitted))


def forecast(run: Finishing) -> None:
    """The real future of each series whose known covariates are given."""
    jobs, panel, file = run.jobs, run.jobs.panel, f"forecast.{run.report.format}"
    series = panel.current
    if missing := panel.describe_missing():
        series = np.setdiff1d(series, np.concatenate(list(panel.missing_future().values())))
        outcome = f"{file} leaves them out" if len(series) else f"So there is no {file}"
        jobs.sweep.warn(
            f"{missing} {outcome}. Give them to `tftexp forecast` with --future FILE, or to a new sweep as data.future."
        )
    if len(series):
        jobs.prefetch(run.model.members, series, panel.lengths[series])
        run.report = replace(run.report, future=Future(series, run.model.predict(panel, series, panel.lengths[series])))
    if panel.newcomers:
        run.report = replace(run.report, new_series=jobs.forecast_new_series(run.best))


def explain(run: Finishing) -> None:
    if explained := run.jobs.explanations(run.model.members):
        run.report = replace(run.report, importances=importance_table(explained), attention=attention_table(explained))
    if run.jobs.panel.schema.declared_known:
        effects = pd.DataFrame(run.jobs.covariate_effects(run.best), columns=what_if.COLUMNS)
        run.report = replace(run.report, effects=effects)


def write(run: Finishing) -> None:
    sweep = run.jobs.sweep
    run.report = replace(run.report, notices=[*sweep.warnings, *run.jobs.panel.notices])
    # A page without the backtest would replace one that has it.
    with_page = run.settings.finish.report and not (run.keeps_scores and (sweep.dir / "report.html").exists())
    run.files = write_results(run.report, run.totals, sweep, with_page)
    left = left_from_earlier(sweep.dir, run.files)
    if run.earlier:  # What was found of the same model still holds.
        run.files += left
    elif place := OwnedFolder(sweep.dir).set_aside(left):
        sweep.say(f"The files that describe the earlier model have moved to {place}.")


def export(run: Finishing) -> None:
    """A model of one member, for use without tftexp."""
    bundle, sweep = Bundle.read(run.best), run.jobs.sweep
    if [family.exports for family, _ in bundle.families()] == [True] and not {*EXPORTS} <= {*run.files}:
        with sweep.replacing("export") as scratch:
            model, folder = bundle.members[0].absolute(), scratch.absolute()
            job = partial(export_job, panel_dir=run.jobs.panel_dir, model=model, folder=folder)
            sweep.run(job, run.jobs.cfg, name="finish/export")
        run.files = list(dict.fromkeys([*run.files, *EXPORTS]))


def log(run: Finishing) -> None:
    run.jobs.sweep.status("logging the results")
    scores, files = run.scores(), [run.jobs.sweep.dir / name for name in run.files]
    figures = {
        f"{group}.{name}": value for group in ("test", "baseline") for name, value in (scores[group] or {}).items()
    }
    figures = {name: value for name, value in figures.items() if isinstance(value, float)}
    run.uris = {key: uri for key, uri in run.earlier.get("model", {}).items() if key in ("mlflow", "registered")}
    run.uris |= publish(run.jobs, run.settings.finish, run.best, figures, files)


def _select_seconds(costs: Costs, config: FinishConfig) -> float:
    return (config.calibrate or config.members > 1) * costs.launch(config.candidates, costs.validation)


def _backtest_seconds(costs: Costs, config: FinishConfig) -> float:
    untuned = config.untuned * (costs.validation + 2 * costs.test)
    return costs.launch(config.members + 1, costs.test) + untuned + _refit_seconds(costs, config)


def _refit_seconds(costs: Costs, config: FinishConfig) -> float:
    return config.refit * (config.members * costs.refit + costs.challenger_refit)


def _explain_seconds(costs: Costs, config: FinishConfig) -> float:
    return costs.explains * LAUNCH_SECONDS + bool(costs.effects) * costs.launch(config.members + 1, costs.effects)


class Step(NamedTuple):
    run: Callable[[Finishing], None]
    seconds: Callable[[Costs, FinishConfig], float]
    switch: str | None = None
    """The key of the `finish` group that turns it off."""


_STEPS = (
    Step(select, _select_seconds),
    Step(backtest, _backtest_seconds, "backtest"),
    Step(reweigh, lambda costs, config: (config.members > 1) * costs.launch(config.members + 1, costs.test), "reweigh"),
    Step(save, _refit_seconds),
    Step(forecast, lambda costs, config: costs.launch(config.members + 1, costs.future), "forecast"),
    Step(explain, _explain_seconds, "explain"),
    Step(write, lambda costs, config: EXIT_SECONDS),
    Step(export, lambda costs, config: 0.0),
    Step(log, lambda costs, config: config.log_model * _LOG_MODEL_SECONDS),
)


def steps_of(config: FinishConfig) -> Sequence[Step]:
    return [step for step in _STEPS if step.switch is None or getattr(config, step.switch)]
