"""report.html: one offline page for people, filled from page/."""

import base64
import gzip
import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from tftexp import TrialRecord, __version__
from tftexp.forecast.data.panel import Panel
from tftexp.forecast.data.summary import describe
from tftexp.forecast.ensemble.dependence import Dependence
from tftexp.forecast.evaluate.backtest import CHOSEN, POINT_FORECASTS, SEASONAL, UNTUNED, Backtest, finite
from tftexp.forecast.evaluate.bounds import Bounds
from tftexp.forecast.evaluate.comparison import BacktestSummary
from tftexp.forecast.evaluate.forecast import INTERVALS, Forecast
from tftexp.forecast.evaluate.metrics import coverages
from tftexp.forecast.report.explanation import drivers
from tftexp.forecast.report.fan_charts import Future, pack_fan_charts
from tftexp.forecast.report.search import describe_search, trial_curves
from tftexp.forecast.report.totals import Totals, rounded, totals_section
from tftexp.text import pluralize

MAX_EFFECTS = 60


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
    new_series: Forecast | None = None
    """The forecast of the series that have no history."""
    importances: pd.DataFrame | None = None
    attention: pd.DataFrame | None = None
    effects: pd.DataFrame | None = None
    """With the columns of `what_if.COLUMNS`."""
    dependence: Dependence | None = None
    bounds: Bounds = (None, None)
    total_scores: pd.DataFrame | None = None
    """How totals held in the backtest."""
    parameter_importances: dict[str, float] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    command: str | None = None
    format: str = "csv"
    """Of the files with the backtest and the forecast."""

    @cached_property
    def totals(self) -> Totals | None:
        if self.future is None or self.dependence is None:
            return None
        return Totals.of(self.panel, *self.future, self.new_series, self.dependence, self.bounds)


def render(report: ReportData) -> str:
    panel, backtest, verdict = report.panel, report.backtest, report.verdict
    metric = verdict.baseline.metric if verdict else "mase"
    noun, totals = panel.schema.timeline.noun, report.totals and totals_section(report.totals, report.total_scores)
    effects = [] if report.effects is None else list(report.effects.itertuples(index=False))
    data = {
        "steps": f"{noun.capitalize()}s",
        "metric": metric.upper(),
        "fans": pack_fan_charts(panel, backtest, report.future, metric),
        "trials": trial_curves(report.trials, report.members),
        "totals": totals["csv"] if totals else None,
    }
    if backtest is not None:
        data |= _score_charts(backtest, report.uncalibrated, metric)
    if report.attention is not None:
        data["attention"] = {
            "lags": report.attention["lag"].tolist(),
            "weights": report.attention["weight"].tolist(),
        }

    page = files("tftexp.forecast.report") / "page"
    template, style, charts, wiring = (
        (page / name).read_text(encoding="utf-8") for name in ("report.html", "report.css", "charts.js", "report.js")
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(percent=_percent, score=format_score, number=_number)
    script, library = charts + wiring, (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return environment.from_string(template).render(
        **_opening(report),
        data=data,
        series_count=len(panel),
        noun=noun,
        horizon=pluralize(panel.schema.horizon, noun),
        missing=panel.describe_missing(),
        has_future=report.future is not None,
        newcomers=len(panel.newcomers),
        totals=totals,
        lost=_lost(backtest, metric) if backtest else None,
        effects=[_effect(*row) for row in effects[:MAX_EFFECTS]],
        smaller_effects=len(effects[MAX_EFFECTS:]),
        scores=_score_rows(backtest, metric) if backtest else [],
        drivers={} if report.importances is None else drivers(report.importances, panel.schema.target),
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
        format=report.format,
        style=style,
        script=script,
        library=base64.b64encode(gzip.compress(library, 6, mtime=0)).decode(),
        # The page's policy lets these two scripts run and nothing load, whatever the data holds.
        hashes=[base64.b64encode(hashlib.sha256(one).digest()).decode() for one in (script.encode(), library)],
    )


def _opening(report: ReportData) -> dict[str, Any]:
    schema, backtest, verdict = report.panel.schema, report.backtest, report.verdict
    subject = f"{pluralize(len(report.panel), 'series')} · {pluralize(schema.horizon, schema.timeline.noun)} ahead"
    if backtest is None or verdict is None:
        headline, outcome = "This model has not been tested", "unclear"
        sentences = [
            "Nothing here shows that it beats seasonal naive. To test it, run again with finish.backtest=true, "
            "data.test_origins of at least 1, and time enough."
        ]
    else:
        subject += f" · tested on {pluralize(len(backtest.actuals.series), 'forecast')} that the search never saw"
        headline, _, evidence = verdict.sentences[0].partition(": ")
        sentences = [evidence[:1].upper() + evidence[1:], *verdict.sentences[1:]]
        outcome = verdict.baseline.outcome
    return {
        "target": schema.target,
        "subject": subject,
        "headline": headline,
        "outcome": outcome,
        "sentences": sentences,
    }


def _score_rows(backtest: Backtest, metric: str) -> list[tuple[str, bool, dict[str, float | None]]]:
    """The leaderboard: every model that was tested, the best first."""
    rows = [(backtest.title(model), model == CHOSEN, backtest.overall(model)) for model in backtest.forecasts]
    return sorted(rows, key=lambda row: row[2][metric] or 0.0)


def _lost(backtest: Backtest, metric: str) -> tuple[int, int]:
    """On how many series seasonal naive did better, and how many have a score."""
    ours, naive = (backtest.by_series(model)[metric] for model in (CHOSEN, SEASONAL))
    return int((ours > naive).sum()), int(ours.notna().sum())


def _effect(name: str, before: str, after: str, change: float, share: float | None, tied: str) -> list[str]:
    return [
        f"{name}: {after}" if before == "none" else f"{name}: from {before} to {after}",
        "+" * (change > 0) + rounded(np.array([change]))[0],
        _percent(None if pd.isna(share) else share, 1, "+z"),
        tied,
    ]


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


def _percent(share: float | None, digits: int = 1, sign: str = "") -> str:
    return "n/a" if share is None else f"{share:{sign},.{digits}%}"


def format_score(score: float | None) -> str:
    return "n/a" if score is None else f"{score:,.3f}"


def _number(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
