"""report.html: one offline page for people, filled from page/."""

import base64
import hashlib
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from tftexp import __version__
from tftexp.data.panel import Panel
from tftexp.data.summary import describe
from tftexp.evaluate.backtest import BEST_TRIAL, CHOSEN, TITLES, Backtest, finite
from tftexp.evaluate.comparison import Verdict
from tftexp.evaluate.metrics import INTERVALS, coverages
from tftexp.report.explanation import GROUPS
from tftexp.report.fan_charts import pack_fan_charts
from tftexp.report.search import describe_search, trial_curves
from tftexp.task import TrialRecord
from tftexp.text import pluralize

MAX_BARS = 10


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
    verdict: Verdict | None = None
    uncalibrated: np.ndarray | None = None
    """The chosen model's test forecasts before calibration."""
    future: dict[int, np.ndarray] = field(default_factory=dict)
    """The forecast of each series that has one."""
    importances: pd.DataFrame | None = None
    attention: pd.DataFrame | None = None
    parameter_importances: dict[str, float] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    command: str | None = None


def render(findings: ReportData) -> str:
    panel, backtest, verdict = findings.panel, findings.backtest, findings.verdict
    metric = verdict.baseline.metric if verdict else "mase"
    data = {
        "metric": metric.upper(),
        "fans": pack_fan_charts(panel, backtest, findings.future, metric),
        "trials": trial_curves(findings.trials, findings.members),
    }
    if backtest is not None:
        data |= _score_charts(backtest, findings.uncalibrated, metric)
    if findings.attention is not None:
        data["attention"] = {
            "lags": findings.attention["lag"].tolist(),
            "weights": findings.attention["weight"].tolist(),
        }

    page = files("tftexp.report") / "page"
    template, style, charts, wiring = (
        (page / name).read_text(encoding="utf-8") for name in ("report.html", "report.css", "charts.js", "report.js")
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters.update(percent=_percent, fixed=fixed, number=_number)
    script = charts + wiring
    return environment.from_string(template).render(
        **_opening(findings),
        data=data,
        series_count=len(panel),
        scores=[(TITLES[model], backtest.overall(model)) for model in backtest.forecasts] if backtest else [],
        drivers=_drivers(findings.importances),
        search={
            "trials": len(findings.trials),
            "complete": sum(trial.state == "COMPLETE" for trial in findings.trials),
            "sentence": describe_search(findings.trials),
            "params": findings.best.params,
            "importances": findings.parameter_importances,
        },
        procedure=findings.procedure,
        description=describe(panel.schema, panel.facts, notices=[]),
        notices=findings.notices,
        command=findings.command,
        version=__version__,
        style=style,
        script=script,
        # The page's policy lets this one script run and nothing load, whatever the data holds.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _opening(findings: ReportData) -> dict[str, Any]:
    schema, backtest, verdict = findings.panel.schema, findings.backtest, findings.verdict
    subject = f"{pluralize(len(findings.panel), 'series')} · {pluralize(schema.horizon, 'step')} ahead"
    if backtest is None or verdict is None:
        headline, outcome = "This model has not been tested", "unclear"
        sentences = ["No backtest was run, so nothing here shows that it beats seasonal naive."]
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


def _score_charts(backtest: Backtest, uncalibrated: np.ndarray | None, metric: str) -> dict[str, Any]:
    return {
        "horizon": [
            {"model": model, "name": TITLES[model], "y": [finite(error) for error in backtest.by_step(model)[metric]]}
            for model in backtest.forecasts
            if model != BEST_TRIAL
        ],
        "coverage": {
            "promised": INTERVALS,
            "achieved": coverages(backtest.actuals, backtest.forecasts[CHOSEN]),
            "uncalibrated": None if uncalibrated is None else coverages(backtest.actuals, uncalibrated),
        },
    }


def _drivers(importances: pd.DataFrame | None) -> list[tuple[str, list[tuple[str, float]]]]:
    if importances is None:
        return []
    drivers = []
    for group, title in GROUPS.items():
        rows = importances[importances["group"] == group]
        bars = list(zip(rows["input"], rows["weight"], strict=True))
        if len(bars) > MAX_BARS:
            rest = bars[MAX_BARS - 1 :]
            bars = [*bars[: MAX_BARS - 1], (f"{len(rest)} other inputs", sum(weight for _, weight in rest))]
        if bars:
            drivers.append((title, bars))
    return drivers


def _percent(share: float | None, digits: int = 1, sign: str = "") -> str:
    return "n/a" if share is None else f"{share:{sign},.{digits}%}"


def fixed(score: float | None) -> str:
    return "n/a" if score is None else f"{score:,.3f}"


def _number(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
