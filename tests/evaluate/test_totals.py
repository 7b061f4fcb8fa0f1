"""Totals of forecasts whose errors have a known dependence."""

from statistics import NormalDist

import numpy as np
import pytest
from panels import panel_of, table

from tftexp.forecast.ensemble.dependence import Dependence, TotalRules
from tftexp.forecast.ensemble.totals import score_totals, total_forecast
from tftexp.forecast.evaluate.forecast import DECILES, Forecast
from tftexp.forecast.evaluate.metrics import Actuals

SERIES, PERIODS, HORIZON = 24, 160, 6
SCORES = np.array([NormalDist().inv_cdf(level) for level in DECILES])


def windows(values):
    """The panel of `values[series, period, step]` in six regions, and the actuals of its two halves."""
    frame = table({f"s{number:02}": one.ravel() for number, one in enumerate(values)})
    frame["region"] = "r" + (frame["shop"].str[1:].astype(int) // 4).astype(str)
    panel, half = panel_of(frame, static=["region"]), PERIODS // 2
    series, origins = np.arange(SERIES).repeat(half), HORIZON * np.tile(np.arange(half), SERIES)
    return panel, Actuals.cut(panel, series, origins), Actuals.cut(panel, series, origins + half * HORIZON)


def same_everywhere(actuals, quantiles, mean):
    shape = actuals.values.shape
    return Forecast(np.broadcast_to(quantiles, (*shape, 9)), mean=np.full(shape, float(mean)))


@pytest.mark.parametrize("shared", ["nothing", "a series' level", "a region's day", "a period"])
def test_totals_hold_whatever_the_errors_share(shared):
    random = np.random.default_rng(0)
    common = {
        "nothing": random.normal(size=(SERIES, PERIODS, HORIZON)),
        "a series' level": random.normal(size=(SERIES, PERIODS, 1)),
        "a region's day": random.normal(size=(SERIES // 4, PERIODS, HORIZON)).repeat(4, axis=0),
        "a period": random.normal(size=(1, PERIODS, 1)),
    }[shared]
    panel, validation, test = windows(100 + 10 * (common + random.normal(size=(SERIES, PERIODS, HORIZON))) / 2**0.5)
    forecast = same_everywhere(test, 100 + 10 * SCORES, 100)
    found = score_totals(panel, test, forecast, Dependence.fit(panel, validation, forecast, TotalRules()), (None, None))
    assert found[["by", "over"]].to_numpy().tolist() == [
        ["(each series)", 6], ["region", 1], ["region", 6], ["(all series)", 1], ["(all series)", 6]
    ]  # fmt: skip
    # All series together give only 80 totals.
    assert found["coverage"][:3].between(0.75, 0.85).all() and found["coverage"].between(0.7, 0.92).all()
    assert found["served"][:3].between(0.86, 0.94).all()


def test_demand_that_is_too_rare_for_any_decile_still_gets_safety_stock():
    panel, validation, test = windows(10.0 * (np.random.default_rng(0).random((SERIES, PERIODS, HORIZON)) < 0.08))
    forecast = same_everywhere(test, np.zeros(9), 0.8)
    found = score_totals(panel, test, forecast, Dependence.fit(panel, validation, forecast, TotalRules()), (None, None))
    assert found.query("over == 6")["served"][1:].between(0.84, 0.97).all()
    # One series sells 10 or less in 92% of its lead times.
    moments = Dependence.fit(panel, validation, forecast, TotalRules()).moments(None, 6)
    assert 8 < total_forecast(forecast.take([0]), np.zeros(1, int), 6, moments, (np.zeros(1), None)).at(0.9) < 14


def test_a_total_of_one_part_is_that_part_and_keeps_its_bounds():
    quantiles = np.sort(np.random.default_rng(0).gamma(1, size=(3, 4, 9)).clip(max=2))
    forecast, limits = Forecast(quantiles, mean=quantiles.mean(axis=-1)), (np.zeros(3), 2.0)
    moments = np.array([9.0, 3, 3, 3])
    np.testing.assert_allclose(total_forecast(forecast, np.arange(3), 1, moments, limits).quantiles, quantiles[:, :1])
    whole = total_forecast(forecast, np.zeros(3, int), 4, moments, limits)
    assert whole.mean.item() == pytest.approx(forecast.mean.sum())
    assert (np.diff(whole.quantiles) >= 0).all() and 0 <= whole.quantiles.min() < whole.quantiles.max() <= 24
