"""The lines with which a finished sweep ends: what ships, how good it is, and where it is."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tftexp.forecast.evaluate.backtest import CHOSEN, SEASONAL, Backtest
from tftexp.forecast.evaluate.objective import losses, stock_level
from tftexp.forecast.pipeline.backtest import baselines
from tftexp.forecast.report.render import format_score

if TYPE_CHECKING:
    from tftexp.forecast.pipeline.steps import Finishing

_PLACES = {"best": "Saved model", "report.html": "Report"}


def last_screen(run: Finishing) -> Iterator[str]:
    report = run.report
    yield report.procedure
    if run.keeps_scores:
        yield from ("The model is unchanged, so its backtest stays.", *run.earlier["verdict"]["sentences"])
    elif report.backtest is None or report.verdict is None:
        yield from _without_backtest(run)
    else:
        yield from (*_test_scores(report.backtest, run.selector.objective), *report.verdict.sentences)
    for name, title in _PLACES.items():
        if (path := run.jobs.sweep.dir / name) == run.best or name in run.files:
            yield f"{title}: {str(path).removeprefix(f'{Path.cwd()}/')}"
    if run.uris:
        yield f"MLflow model: {', '.join(run.uris.values())}"


def _test_scores(backtest: Backtest, objective: str) -> Iterator[str]:
    metrics = ["mase", "wql", *(["rmse"] if objective == "rmse" else [])]
    yield f"{'On the test period':<18}" + "".join(f" {metric.upper():>11}" for metric in metrics)
    for model in (CHOSEN, SEASONAL):
        scores = backtest.overall(model)
        yield f"  {backtest.title(model):<16}" + "".join(f" {format_score(scores[metric]):>11}" for metric in metrics)
    if level := stock_level(objective):
        served = (backtest.actuals.values <= backtest.forecasts[CHOSEN].at(level))[backtest.actuals.observed].mean()
        yield f"Stocking q{level} would have met demand on {served:.1%} of the test steps."


def _without_backtest(run: Finishing) -> Iterator[str]:
    panel, validation, objective = run.report.panel, run.selector.validation, run.selector.objective
    forecast = baselines(panel)[SEASONAL].predict(panel, validation.series, validation.origins)
    value, naive = run.report.best.values[0], losses(validation, forecast, objective)[objective]
    yield "No backtest was run, so there is no test score."
    yield (
        f"On validation, which flatters it, the best trial {'beats' if value < naive else 'does not beat'} "
        f"seasonal naive: {format_score(value)} against {format_score(naive)}."
    )
