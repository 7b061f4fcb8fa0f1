"""After the search: choose, backtest, refit, forecast, explain, report and publish. It runs in the driver."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig

from tftexp.config import read_group
from tftexp.data.config import DataConfig
from tftexp.data.panel import Panel
from tftexp.data.splits import Splits, split_panel
from tftexp.evaluate import tables
from tftexp.evaluate.backtest import CHOSEN, SEASONAL
from tftexp.evaluate.baselines import seasonal_naive
from tftexp.evaluate.calibration import MIN_POINTS, UNCALIBRATED, combine, never_negative
from tftexp.evaluate.comparison import judge
from tftexp.evaluate.metrics import Actuals
from tftexp.evaluate.objective import objectives, validation_loss
from tftexp.files import write_text
from tftexp.pipeline.cache import Steps
from tftexp.pipeline.config import FinishConfig
from tftexp.pipeline.publish import publish
from tftexp.pipeline.selection import Choice, choose, run_backtest
from tftexp.report.explanation import attention_table, importance_table
from tftexp.report.render import ReportData, fixed, render
from tftexp.report.search import parameter_importances
from tftexp.serving.bundle import Bundle
from tftexp.serving.forecaster import describe_missing
from tftexp.task import Sweep
from tftexp.text import pluralize

OUTPUTS = (
    *("backtest.csv", "scores/overall.csv", "scores/by_step.csv", "scores/by_series.csv"),
    *("forecast.csv", "importances.csv", "attention.csv", "report.html"),
)


def finish(cfg: DictConfig, sweep: Sweep, panel_dir: Path) -> dict[str, Any]:
    """Write the results into the sweep's folder. Return the entries of summary.json and the last screen's lines."""
    settings, panel = read_group(FinishConfig, "finish", cfg.finish), Panel.load(panel_dir)
    periods = split_panel(panel, read_group(DataConfig, "data", cfg.data))
    steps = Steps(cfg, sweep, panel, panel_dir)

    choice = choose(steps, settings, periods)
    numbers = [trial.number for trial in choice.trials]
    findings = ReportData(panel, sweep.trials, choice.trials[0], numbers, command=sweep.command(choice.trials[0]))
    if settings.calibrate and not choice.calibrated:
        steps.warnings.append(f"The intervals are not calibrated: that takes {MIN_POINTS} validation points.")
    if settings.backtest and len(periods.test.series):
        backtest, raw = run_backtest(steps, settings, periods, choice)
        verdict = judge(backtest, "wql" if objectives(cfg)[0] == "wql" else "mase")
        uncalibrated = None if choice.factors == UNCALIBRATED else raw
        findings = replace(findings, backtest=backtest, verdict=verdict, uncalibrated=uncalibrated)
        if flat := backtest.series_without_scale:
            steps.warnings.append(f"MASE leaves out {pluralize(flat, 'series')} whose history never changes.")

    models = choice.models(steps, "end" if settings.refit else None)
    best = sweep.dir / "best"
    Bundle(panel.schema, choice.factors, choice.linear_median, numbers, models).write(best)
    if settings.forecast:
        findings = replace(findings, future=_forecast(steps, models, choice))
    if settings.explain:
        explained = steps.explanations(models)
        findings = replace(findings, importances=importance_table(explained), attention=attention_table(explained))

    procedure = choice.in_words(refitted=models != choice.models(steps, None))
    findings = replace(findings, procedure=procedure, notices=[*steps.warnings, *panel.notices])
    files = _write_results(findings, sweep, settings.report)
    entries = _scores(findings)
    figures = {
        f"{group}.{name}": value
        for group in ("test", "baseline")
        for name, value in (entries[group] or {}).items()
        if isinstance(value, float)
    }
    uris = publish(steps, settings, best, figures, [file for file in files if file.name == "report.html"])
    scores = _test_lines(findings) or _validation_lines(steps, periods, findings.best.values[0])
    return {
        **entries,
        "model": {"trials": numbers, **uris},
        "warnings": steps.warnings,
        "lines": [*scores, *_closing_lines(findings, uris, steps.warnings)],
    }


def _forecast(steps: Steps, models: list[Path], choice: Choice) -> dict[int, np.ndarray]:
    """The real future of each series whose known inputs are given."""
    panel = steps.panel
    series = np.arange(len(panel))
    if missing := describe_missing(panel):
        series = np.setdiff1d(series, np.concatenate(list(panel.missing_future().values())))
        outcome = "forecast.csv leaves them out" if len(series) else "So there is no forecast.csv"
        steps.warnings.append(
            f"{missing} {outcome}. Give them to `tftexp forecast` with --future FILE, or to a new sweep as data.future."
        )
    if not len(series):
        return {}
    origins = panel.lengths[series]
    raw = steps.forecasts(models, series, origins, choice.linear_median)
    forecast = combine(raw, never_negative(panel, series, origins), choice.factors)
    return dict(zip(series.tolist(), forecast, strict=True))


def _write_results(findings: ReportData, sweep: Sweep, report: bool) -> list[Path]:
    panel, backtest = findings.panel, findings.backtest
    found = {"importances.csv": findings.importances, "attention.csv": findings.attention}
    if backtest is not None:
        found["backtest.csv"] = tables.backtest_table(panel, backtest)
        found |= {f"scores/{name}.csv": table for name, table in tables.score_tables(panel, backtest).items()}
    if findings.future:
        series, forecast = np.array(list(findings.future)), np.stack(list(findings.future.values()))
        found["forecast.csv"] = tables.forecast_table(panel, series, panel.lengths[series], forecast)
    for name in OUTPUTS:
        if (table := found.get(name)) is not None:
            tables.write_table(table, sweep.dir / name)
        elif name == "report.html" and report:
            page = render(replace(findings, parameter_importances=parameter_importances(sweep.study)))
            write_text(sweep.dir / name, page)
        else:
            # What an earlier run wrote may describe another model than best/ now holds.
            (sweep.dir / name).unlink(missing_ok=True)
    return [sweep.dir / name for name in OUTPUTS if (sweep.dir / name).exists()]


def _scores(findings: ReportData) -> dict[str, Any]:
    backtest, verdict = findings.backtest, findings.verdict
    if backtest is None or verdict is None:
        return {"test": None, "baseline": None, "verdict": None}
    counts = {"series": len(backtest.series), "series_without_mase": backtest.series_without_scale}
    return {
        "test": backtest.overall(CHOSEN) | counts,
        "baseline": backtest.overall(SEASONAL),
        "verdict": asdict(verdict),
    }


def _test_lines(findings: ReportData) -> list[str]:
    if findings.backtest is None or findings.verdict is None:
        return []
    lines = [f"{'':<16}{'MASE':>10}{'WQL':>10}"]
    for title, model in (("Test", CHOSEN), ("Seasonal naive", SEASONAL)):
        scores = findings.backtest.overall(model)
        lines.append(f"{title:<16}{fixed(scores['mase']):>10}{fixed(scores['wql']):>10}")
    return [*lines, *findings.verdict.sentences]


def _validation_lines(steps: Steps, periods: Splits, value: float) -> list[str]:
    where = (steps.panel, *periods.validation)
    naive = validation_loss(steps.cfg, Actuals.cut(*where), seasonal_naive(*where))
    return [
        "No backtest was run, so there is no test score.",
        f"On validation, which flatters it, the best trial {'beats' if value < naive else 'does not beat'} "
        f"seasonal naive: {fixed(value)} against {fixed(naive)}.",
    ]


def _closing_lines(findings: ReportData, uris: dict[str, str], warnings: list[str]) -> list[str]:
    logged = [f"MLflow model: {', '.join(uris.values())}"] if uris else []
    return [findings.procedure, *logged, *(f"Warning: {warning}" for warning in warnings)]
