"""report.html: one offline page for people, filled from page/."""

import base64
import hashlib
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from tftexp import __version__
from tftexp.data.panel import Panel
from tftexp.data.summary import describe
from tftexp.evaluate.backtest import BEST_TRIAL, CHOSEN, POINT_FORECASTS, SEARCHED, UNTUNED, Backtest, finite
from tftexp.evaluate.comparison import BacktestSummary, against_baseline
from tftexp.evaluate.forecast import INTERVALS, Forecast
from tftexp.evaluate.metrics import coverages
from tftexp.report.explanation import GROUPS
from tftexp.report.fan_charts import pack_fan_charts
from tftexp.report.search import describe_search, trial_curves
from tftexp.task import TrialRecord
from tftexp.text import pluralize

MAX_BARS = 10


class Future(NamedTuple):
    """The forecast of the steps after the history, for the series that have one."""

    series: np.ndarray
    forecast: Forecast


@dataclass(frozen=True)
class ReportData:
    """All that the page shows. What was switched off is None or empty."""

    panel: Panel
    trials: list[TrialRecord]
    best: TrialRecord
    members: list[int]
    """The trials that the chosen model averages."""
    procedure: str = ""
    """How the chosen model was made, in a sentence."""
    backtest: Backtest | None = None
    verdict: BacktestSummary | None = None
    uncalibrated: Forecast | None = None
    """The chosen model's test forecasts before calibration."""
    future: Future | None = None
    new_series: pd.DataFrame | None = None
    """The forecast rows of the series that have no history."""
    importances: pd.DataFrame | None = None
    attention: pd.DataFrame | None = None
    parameter_importances: dict[str, float] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    command: str | None = None


def render(report: ReportData) -> str:
    panel, backtest, verdict = report.panel, report.backtest, report.verdict
    metric = verdict.baseline.metric if verdict else "mase"
    future = (
        dict(zip(report.future.series.tolist(), report.future.forecast.deciles, strict=True)) if report.future else {}
    )
    data = {
        "metric": metric.upper(),
        "fans": pack_fan_charts(panel, backtest, future, metric),
        "trials": trial_curves(report.trials, report.members),
    }
    if backtest is not None:
        data |= _score_charts(backtest, report.uncalibrated, metric)
    if report.attention is not None:
        data["attention"] = {
            "lags": report.attention["lag"].tolist(),
            "weights": report.attention["weight"].tolist(),
        }

    page = files("tftexp.report") / "page"
    template, style, charts, wiring = (
        (page / name).read_text(encoding="utf-8") for name in ("report.html", "report.css", "charts.js", "report.js")
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(percent=_percent, score=format_score, number=_number)
    script = charts + wiring
    return environment.from_string(template).render(
        **_opening(report),
        data=data,
        series_count=len(panel),
        scores=_score_rows(backtest) if backtest else [],
        drivers=_drivers(report.importances),
        search={
            "trials": len(report.trials),
            "complete": sum(trial.state == "COMPLETE" for trial in report.trials),
            "sentence": describe_search(report.trials),
            "params": report.best.params,
            "importances": report.parameter_importances,
        },
        procedure=report.procedure,
        description=describe(panel.schema, panel.facts, notices=[]),
        notices=report.notices,
        command=report.command,
        version=__version__,
        style=style,
        script=script,
        # The page's policy lets this one script run and nothing load, whatever the data holds.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _opening(report: ReportData) -> dict[str, Any]:
    schema, backtest, verdict = report.panel.schema, report.backtest, report.verdict
    subject = f"{pluralize(len(report.panel), 'series')} · {pluralize(schema.horizon, 'step')} ahead"
    if backtest is None or verdict is None:
        headline, outcome = "This model has not been tested", "unclear"
        sentences = ["No backtest was run, so nothing here shows that it beats seasonal naive."]
    else:
        subject += f" · tested on {pluralize(len(backtest.actuals.series), 'forecast')} that the search never saw"
        headline, evidence = against_baseline(verdict.baseline, "seasonal naive")
        sentences = [evidence[:1].upper() + evidence[1:], *verdict.sentences[1:]]
        outcome = verdict.baseline.outcome
    return {
        "target": schema.target,
        "subject": subject,
        "headline": headline,
        "outcome": outcome,
        "sentences": sentences,
    }


def _score_rows(backtest: Backtest) -> list[tuple[str, dict[str, float | None]]]:
    """The chosen model, its candidates, the single trials and the baselines."""
    places = {CHOSEN: 0, SEARCHED: 1, BEST_TRIAL: 3, UNTUNED: 3, **dict.fromkeys(POINT_FORECASTS, 4)}
    models = sorted(backtest.forecasts, key=lambda model: places.get(model, 2))
    return [(backtest.title(model), backtest.overall(model)) for model in models]


def _score_charts(backtest: Backtest, uncalibrated: Forecast | None, metric: str) -> dict[str, Any]:
    return {
        "horizon": [
            {
                "model": model,
                "name": backtest.title(model),
                "y": [finite(error) for error in backtest.by_step(model)[metric]],
            }
            for model in backtest.forecasts
            if model in (CHOSEN, UNTUNED, *POINT_FORECASTS)
        ],
        "coverage": {
            "promised": list(INTERVALS),
            "achieved": coverages(backtest.actuals, backtest.forecasts[CHOSEN]),
            "uncalibrated": None if uncalibrated is None else coverages(backtest.actuals, uncalibrated),
        },
    }


def _drivers(importances: pd.DataFrame | None) -> list[tuple[str, list[tuple[str, float]]]]:
    if importances is None:
        return []
    drivers = []
    for group, heading in GROUPS.items():
        rows = importances[importances["group"] == group]
        bars = list(zip(rows["input"], rows["weight"], strict=True))
        if len(bars) > MAX_BARS:
            rest = bars[MAX_BARS - 1 :]
            bars = [*bars[: MAX_BARS - 1], (f"{len(rest)} other inputs", sum(weight for _, weight in rest))]
        if bars:
            drivers.append((heading, bars))
    return drivers


def _percent(share: float | None, digits: int = 1, sign: str = "") -> str:
    return "n/a" if share is None else f"{share:{sign},.{digits}%}"


def format_score(score: float | None) -> str:
    return "n/a" if score is None else f"{score:,.3f}"


def _number(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
