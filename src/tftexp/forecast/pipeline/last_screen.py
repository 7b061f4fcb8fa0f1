"""The lines with which a finished sweep ends."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tftexp.forecast.ensemble.totals import EACH_SERIES
from tftexp.forecast.evaluate.backtest import BEST_TRIAL, CHOSEN, LAST, SEASONAL, UNTUNED
from tftexp.forecast.evaluate.objective import losses, stock_level
from tftexp.forecast.pipeline.backtest import baselines
from tftexp.forecast.report.render import ReportData, format_score
from tftexp.text import pluralize

if TYPE_CHECKING:
    import pandas as pd

    from tftexp.forecast.ensemble.selection import Selector


def score_lines(report: ReportData, selector: Selector) -> Iterator[str]:
    if report.backtest is None or report.verdict is None:
        validation, objective, value = selector.validation, selector.objective, report.best.values[0]
        forecast = baselines(report.panel)[SEASONAL].predict(report.panel, validation.series, validation.origins)
        naive = losses(validation, forecast, objective)[objective]
        yield "No backtest was run, so there is no test score."
        yield (
            f"On validation, which flatters it, the best trial {'beats' if value < naive else 'does not beat'} "
            f"seasonal naive: {format_score(value)} against {format_score(naive)}."
        )
        return
    backtest = report.backtest
    parts = [model for model in backtest.forecasts if model not in (CHOSEN, BEST_TRIAL, UNTUNED, SEASONAL, LAST)]
    titles = {CHOSEN: "Test", **{model: f"  {backtest.title(model)}" for model in parts}, SEASONAL: "Seasonal naive"}
    width = max(16, *map(len, titles.values()))
    yield f"{'':<{width}}{'MASE':>10}{'WQL':>10}"
    for model, title in titles.items():
        scores = backtest.overall(model)
        yield f"{title:<{width}}{format_score(scores['mase']):>10}{format_score(scores['wql']):>10}"
    yield from report.verdict.sentences


def planning_lines(report: ReportData, totals: pd.DataFrame | None, objective: str) -> list[str]:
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
