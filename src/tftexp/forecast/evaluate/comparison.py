"""What the backtest shows, in plain words, with the uncertainty of each comparison."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tftexp.forecast.evaluate import metrics
from tftexp.forecast.evaluate.backtest import (
    BASE,
    BEST_TRIAL,
    CHOSEN,
    LAST,
    LINEAR,
    SEARCHED,
    SEASONAL,
    UNTUNED,
    Backtest,
    finite,
)

RESAMPLES = 2000
MIN_UNITS = 5
"""With fewer series or windows to resample, a bootstrap interval is too narrow to trust."""
COVERAGE_AIM = (0.76, 0.84)
LARGE_BIAS, SIMPLER_GAIN = 0.1, 0.02
_IF_BEATEN = (
    " Declare what drives the series in data.known, or ship that baseline: model=none base={} finish.ensemble=1."
)

Result = Literal["better", "worse", "unclear", "equal"]


@dataclass(frozen=True)
class Comparison:
    """One model's error against another's on the same points."""

    metric: str
    outcome: Result
    """`better` and `worse` need the whole interval on one side of zero."""
    gain: float | None
    """The share of the other's error that was saved; below 0 is worse. None if only the other made no error."""
    interval: tuple[float, float] | None
    """The gain's 95% paired bootstrap interval; None with too little to resample."""
    resampled: str
    """`series`, or `windows` where there are few series."""
    wins: int
    """On how many of the `units` series or windows the error was lower."""
    units: int


def compare(backtest: Backtest, model: str, other: str, metric: str = "mase") -> Comparison:
    """Compare by `mase` or `wql`; by `mae` where that one is undefined."""
    if backtest.overall(model)[metric] is None:
        metric = "mae"
    series = backtest.actuals.series
    by_series = len(backtest.series) >= MIN_UNITS or len(backtest.series) == len(series)
    groups = series if by_series else np.arange(len(series))
    ours, theirs = (_shares(backtest, name, groups, metric) for name in (model, other))
    units = len(ours)
    gain = 0.0 if np.array_equal(ours, theirs) else finite(1 - metrics.ratio(ours.sum(), theirs.sum()))
    interval = _bootstrap(ours, theirs) if units >= MIN_UNITS and gain is not None else None
    outcome: Result = "unclear"
    if np.array_equal(ours, theirs):
        outcome = "equal"
    elif gain is None or (interval and interval[1] < 0):
        outcome = "worse"
    elif interval and interval[0] > 0:
        outcome = "better"
    wins = int((ours < theirs).sum())
    return Comparison(metric, outcome, gain, interval, "series" if by_series else "windows", wins, units)


def _shares(backtest: Backtest, model: str, groups: np.ndarray, metric: str) -> np.ndarray:
    """What each group that the metric counts adds to it, up to a factor that is the same for all models."""
    if metric != "mase":
        sums = backtest.sums(model, groups)
        return sums["pinball" if metric == "wql" else "absolute"][sums["points"] > 0]
    series = backtest.actuals.series
    points = backtest.sums(model, series)["scaled_points"][np.searchsorted(backtest.series, series)]
    share = backtest.by_window(model)["scaled"] / np.maximum(points, 1)
    counted = backtest.sums(model, groups)["scaled_points"] > 0
    return metrics.sum_by(groups, {"share": share})["share"][counted]


def _bootstrap(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float] | None:
    # The seed is fixed so that a resumed sweep prints the same verdict.
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(ours), size=len(ours)) for _ in range(RESAMPLES))
    sums = np.array([(ours[draw].sum(), theirs[draw].sum()) for draw in draws])
    gains = np.where(sums[:, 0] == sums[:, 1], 0.0, 1 - metrics.ratio(sums[:, 0], sums[:, 1]))
    if np.isnan(gains).mean() > 0.025:
        return None
    low, high = np.quantile(np.nan_to_num(gains, nan=np.nanmin(gains)), [0.025, 0.975])
    return float(low), float(high)


@dataclass(frozen=True)
class BacktestSummary:
    baseline: Comparison
    """The chosen model against seasonal naive."""
    tuning: Comparison | None
    """The best trial against the untuned default. Neither is averaged or refitted, so only the settings differ."""
    sentences: list[str]
    """The one about seasonal naive comes first."""


def compare_models(backtest: Backtest, objective: str = "mase") -> BacktestSummary:
    """Tuning is judged by the `objective` that it minimised; the baselines by MASE, as they have no quantiles."""
    baseline = compare(backtest, CHOSEN, SEASONAL)
    sentences = [": ".join(against_baseline(baseline, "seasonal naive"))]
    if baseline.gain is None or baseline.gain < 0:
        sentences[0] += _IF_BEATEN.format(SEASONAL)
    last = compare(backtest, CHOSEN, LAST)
    same_baselines = np.array_equal(backtest.forecasts[LAST].median, backtest.forecasts[SEASONAL].median)
    if (last.gain is None or last.gain < 0) and not same_baselines:
        sentences.append(": ".join(against_baseline(last, "a repeat of the last value")) + _IF_BEATEN.format(LAST))
    tuning = None
    if UNTUNED in backtest.forecasts:
        tuning = compare(backtest, BEST_TRIAL, UNTUNED, objective)
        sentences.append(_tuning(tuning))
    sentences.append(_coverage(backtest))
    sentences += [*_bias(backtest), *_simpler(backtest, objective)]
    return BacktestSummary(baseline, tuning, sentences)


def against_baseline(found: Comparison, other: str, subject: str = "The model") -> tuple[str, str]:
    """The conclusion, and the evidence for it."""
    if found.outcome == "equal":
        return f"{subject} is no better than {other}", "their test errors are the same."
    if found.gain is None:
        return f"{subject} loses to {other}", "that forecast made no error on the test period."
    if found.outcome == "unclear":
        opening = f"{subject} is ahead of {other}" if found.gain > 0 else f"{subject} loses to {other}"
        opening += ", but that may be chance"
    else:
        opening = f"{subject} beats {other}" if found.outcome == "better" else f"{subject} loses to {other}"
    return opening, f"its test {_evidence(found)}."


def _tuning(found: Comparison) -> str:
    if found.outcome == "equal":
        return "Tuning did not help: no trial did better than the default settings."
    if found.gain is None:
        return "Tuning did not help: the default settings made no error on the test period."
    opening = {"better": "Tuning helped", "worse": "Tuning hurt", "unclear": "Tuning made no clear difference"}
    advice = " Train once with no search, or search with more data.validation_origins." * (found.outcome == "worse")
    return f"{opening[found.outcome]}: against the default settings, the best trial's test {_evidence(found)}.{advice}"


def _evidence(found: Comparison) -> str:
    assert found.gain is not None
    if found.interval is None:
        spread = "too little test data for an interval"
    else:
        low, high = found.interval
        ends = f"{_change(high)} to {_change(low)}"
        if low * high > 0:
            near, far = sorted((low, high), key=abs)
            ends = f"{abs(near):.1%} to {_change(far)}"
        spread = f"95% interval {ends}; ahead on {found.wins:,} of {found.units:,} {found.resampled}"
    return f"{found.metric.upper()} is {_change(found.gain)} ({spread})"


def _change(gain: float) -> str:
    return f"{abs(gain):.1%} {'lower' if gain >= 0 else 'higher'}"


def _bias(backtest: Backtest) -> Iterator[str]:
    scores = backtest.overall(CHOSEN)
    of_mean, of_median = scores["mean_bias"] or 0.0, scores["bias"] or 0.0
    if abs(of_mean) > LARGE_BIAS:
        side = "too high" if of_mean > 0 else "too low"
        yield (
            f"The forecast is biased: over the test period, its means add up {abs(of_mean):.0%} {side}. "
            "Look for a change of level in the report's charts, and declare its cause in data.known."
        )
    if of_median < min(of_mean, 0) - LARGE_BIAS:
        yield f"The medians add up {-of_median:.0%} short of the actual total, so use the column `mean` for totals."
    size = np.nanmean(np.abs(backtest.actuals.values))
    if (scores["mae"] or 0.0) > size:
        yield "Zero everywhere has a lower absolute error, so judge this model by WQL and the mean's bias."


def _simpler(backtest: Backtest, metric: str) -> Iterator[str]:
    """The candidate that beats the average by most, if that is by enough to matter."""
    candidates = [name for name in backtest.forecasts if name not in (CHOSEN, BEST_TRIAL, UNTUNED, SEASONAL, LAST)]
    if not candidates or backtest.overall(CHOSEN)[metric] is None:
        return
    best = min(candidates, key=lambda name: backtest.overall(name)[metric] or 0.0)
    found = compare(backtest, best, CHOSEN, metric)
    if (found.gain or 0) > SIMPLER_GAIN:
        chance = "" if found.outcome == "better" else ", though that may be chance"
        family = {SEARCHED: "", LINEAR: "model=none ", BASE: "model=none "}.get(best, f"model={best} ")
        yield (
            f"A simpler model did better{chance}: {backtest.title(best)}, whose test {_evidence(found)}. "
            f"To ship it alone, train with {family}finish.ensemble=1."
        )


def _coverage(backtest: Backtest) -> str:
    coverage, forecast = backtest.overall(CHOSEN)["coverage"] or 0.0, backtest.forecasts[CHOSEN]
    actuals = backtest.actuals
    on_an_end = (actuals.values == forecast.at(0.1)) | (actuals.values == forecast.at(0.9))
    sentence = f"The 80% interval held {coverage:.1%} of the actual values"
    if coverage < COVERAGE_AIM[0]:
        return f"{sentence}: expect more surprises than it promises. Plan with wider model.quantiles, such as 0.95."
    if coverage - on_an_end.sum() / max(actuals.observed.sum(), 1) > COVERAGE_AIM[1]:
        return f"{sentence}: it is wider than it needs to be. More data.validation_origins calibrate it better."
    if coverage > COVERAGE_AIM[1]:
        return f"{sentence}, with those that lie exactly on one of its ends, such as zeros."
    return f"{sentence}, close to its promise."
