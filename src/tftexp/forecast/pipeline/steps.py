"""The steps that follow the search, in their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from tftexp.forecast.ensemble.selection import ModelSelection, Selector
from tftexp.forecast.ensemble.totals import score_totals
from tftexp.forecast.evaluate import what_if
from tftexp.forecast.evaluate.backtest import CHOSEN, SEASONAL
from tftexp.forecast.evaluate.comparison import compare_models
from tftexp.forecast.evaluate.metrics import Actuals
from tftexp.forecast.pipeline.backtest import run_backtest
from tftexp.forecast.pipeline.candidates import Candidate, base_candidates, family_titles, trial_candidates
from tftexp.forecast.pipeline.config import EXPORTS
from tftexp.forecast.pipeline.jobs import export as export_job
from tftexp.forecast.pipeline.jobs import forecast_new_series
from tftexp.forecast.pipeline.outputs import (
    explanation_tables,
    forecast_tables,
    left_from_earlier,
    write_page,
    write_tables,
)
from tftexp.forecast.pipeline.publish import publish
from tftexp.forecast.pipeline.refits import refit_candidates, start_refits
from tftexp.forecast.pipeline.stored import digest
from tftexp.forecast.report.explanation import attention_table, importance_table
from tftexp.forecast.report.fan_charts import Future
from tftexp.forecast.report.render import ReportData
from tftexp.forecast.serving.bundle import Bundle, bundle_parts, extent, write_bundle
from tftexp.ownership import OwnedFolder
from tftexp.text import pluralize

if TYPE_CHECKING:
    from tftexp.forecast.ensemble.model import Ensemble
    from tftexp.forecast.pipeline.cache import FinishCache
    from tftexp.forecast.pipeline.settings import Settings

SCORES = ("test", "baseline", "verdict")
"""The entries of summary.json that the backtest gives."""
_MANY_WINDOWS = 10_000
_OPTIONAL = {
    "refit": "the refit",
    "backtest": "the backtest",
    "reweigh": "the weights from the test period",
    "explain": "the explanations",
    "log_model": "the MLflow model",
}
"""What `time_limit` may leave out, by its key in the `finish` group."""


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
    explanations: Callable[[], list[dict[str, Any]]] = list
    effects: Callable[[], list[list[Any]]] | None = None
    """These two wait for their jobs."""
    files: list[str] = field(default_factory=list)
    uris: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    """For lack of time."""
    is_hurried: bool = True
    """Whether `time_limit` may leave steps out."""

    def take(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.switch is None or self.is_on(step.switch):
                step.run(self)

    def is_on(self, switch: str) -> bool:
        """Whether a key of the `finish` group is on. An optional one is turned off if its time has passed."""
        config, budget = self.settings.finish, self.jobs.budget
        has_time = budget.fit_seconds() > 0 if switch == "refit" else budget.allows_optional_step
        if getattr(config, switch) and switch in _OPTIONAL and self.is_hurried and not has_time:
            self.left_out.append(_OPTIONAL[switch])
            changes: dict[str, Any] = {switch: False} | ({"register": None} if switch == "log_model" else {})
            self.settings = replace(self.settings, finish=replace(config, **changes))
        return bool(getattr(self.settings.finish, switch))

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
    jobs.prefetch(([trial.model for trial in trials], *jobs.splits.validation))
    run.selection = run.selector.select(trials, config.members, run.rivals if config.members > 1 else ())
    if config.calibrate and run.selection.calibration is None:
        least = config.rules.calibration.least_points
        jobs.sweep.warn(f"The intervals are not calibrated: that takes {least} validation points. Give more history.")
    members = [member.trial.number for member in run.selection.members if member.trial]
    run.report = replace(run.report, members=members, dependence=run.selector.dependence(run.selection), bounds=bounds)


def refit(run: Finishing) -> None:
    """Reweighing seldom drops a member, so the refits on all history begin now too. They go on during the backtest."""
    jobs, config, members = run.jobs, run.settings.finish, run.selection.members
    # The challengers come first, since trees take longest.
    scored = [*(rival for rival in run.rivals if not rival.is_naive), *members] if config.backtest else []
    start_refits(jobs, config, scored, "test")
    start_refits(jobs, config, members[::-1], "end")
    refit_candidates(jobs, config, scored, "test")
    if jobs.budget.is_limited:
        refit_candidates(jobs, config, members, "end")


def backtest(run: Finishing) -> None:
    jobs, windows, report = run.jobs, len(run.jobs.splits.test.series), run.report
    scored, uncalibrated = run_backtest(jobs, run.settings.finish, run.selector, run.selection, run.rivals)
    jobs.sweep.status("scoring the backtest", slow=windows > _MANY_WINDOWS)
    verdict = compare_models(scored, "mase" if run.selector.objective in ("blend", "mase") else "wql")
    assert report.dependence is not None
    totals = score_totals(jobs.panel, scored.actuals, scored.forecasts[CHOSEN], report.dependence, report.bounds)
    run.report = replace(report, backtest=scored, verdict=verdict, uncalibrated=uncalibrated, total_scores=totals)
    if flat := scored.series_without_scale:
        jobs.sweep.warn(f"MASE leaves out {pluralize(flat, 'series')} whose history never changes. Judge them by MAE.")


def reweigh(run: Finishing) -> None:
    """The test period is the latest evidence. The backtest's scores do not depend on what it decides."""
    jobs, windows = run.jobs, run.jobs.splits.test_sample()
    trials = [member for member in run.selection.members if member.trial]
    jobs.prefetch(([candidate.model for candidate in (*trials, *run.rivals)], *windows))
    selector = run.selector.including(Actuals.cut(jobs.panel, *windows))
    run.selection = selector.select(trials, len(trials), run.rivals)
    members = [member.trial.number for member in run.selection.members if member.trial]
    run.report = replace(run.report, members=members, dependence=selector.dependence(run.selection))


def refit_all(run: Finishing) -> None:
    """The members that ship are those refitted on all history."""
    if run.settings.finish.refit:
        refit_candidates(run.jobs, run.settings.finish, run.selection.members, "end")


def save(run: Finishing) -> None:
    jobs, panel, settings = run.jobs, run.jobs.panel, run.settings
    earlier_model = run.earlier and run.earlier["model"].get("digest", digest(*bundle_parts(run.best)))
    run.model = run.selection.ensemble("end", jobs.trained_until("end"))
    training = {"objective": run.selector.objective, "batch_size": settings.data.windows_per_batch, **extent(panel)}
    with jobs.sweep.replacing(run.best.name) as scratch:
        write_bundle(scratch, panel, replace(run.model, dependence=run.report.dependence), run.report.members, training)
    if digest(*bundle_parts(run.best)) != earlier_model:
        run.earlier = {}
    is_refitted = run.model.members != run.selection.ensemble().members
    families = family_titles(jobs, run.selection.members)
    run.report = replace(run.report, procedure=run.selection.describe(is_refitted, families))


def forecast(run: Finishing) -> None:
    """The real future of each series whose known covariates are given."""
    jobs, panel, file = run.jobs, run.jobs.panel, f"forecast.{run.report.format}"
    series = panel.forecastable()
    if missing := panel.describe_missing():
        outcome = f"{file} leaves them out" if len(series) else f"So there is no {file}"
        jobs.sweep.warn(
            f"{missing} {outcome}. Give them to `tftexp forecast` with --future FILE, or to a new sweep as data.future."
        )
    if len(series):
        jobs.prefetch((run.model.members, series, panel.lengths[series]))
        run.report = replace(run.report, future=Future(series, run.model.predict(panel, series, panel.lengths[series])))
    if panel.newcomers:
        run.report = replace(run.report, new_series=jobs.run(forecast_new_series, "predict", best=run.best.absolute()))


def explain(run: Finishing) -> None:
    """The ranks work on it while the driver writes the large tables."""
    if what_if.explained_inputs(run.jobs.panel.schema):
        run.effects = run.jobs.covariate_effects(run.best)
    run.explanations = run.jobs.explanations(run.model.members)


def write(run: Finishing) -> None:
    sweep = run.jobs.sweep
    run.files = write_tables(forecast_tables(run.report), sweep)
    if explained := run.explanations():
        run.report = replace(run.report, importances=importance_table(explained), attention=attention_table(explained))
    if run.effects:
        run.report = replace(run.report, effects=pd.DataFrame(run.effects(), columns=what_if.COLUMNS))
    run.files += write_tables(explanation_tables(run.report), sweep)
    run.is_on("log_model")  # It is decided now, so that the page can say what is left out.
    if run.left_out:
        sweep.warn(f"time_limit left no time for {', '.join(run.left_out)}. Resume with more time to add them.")
    run.report = replace(run.report, notices=[*sweep.warnings, *run.jobs.panel.notices])
    # A page without the backtest would replace one that has it.
    if run.settings.finish.report and not (run.keeps_scores and (sweep.dir / "report.html").exists()):
        run.files.append(write_page(run.report, sweep))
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
            run.jobs.run(export_job, "export", model=bundle.members[0].absolute(), folder=scratch.absolute())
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


class Step(NamedTuple):
    run: Callable[[Finishing], None]
    switch: str | None = None
    """The key of the `finish` group that turns it off."""


CHOOSING = (Step(select), Step(refit, "refit"), Step(backtest, "backtest"), Step(reweigh, "reweigh"), Step(refit_all))
"""These change no result in the sweep's folder."""
WRITING = (Step(save), Step(forecast, "forecast"), Step(explain, "explain"), Step(write), Step(export), Step(log))
