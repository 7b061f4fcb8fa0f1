"""Selection and the ensemble, on models whose forecasts are given."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import norm

from tftexp.evaluate.calibration import FACTOR_RANGE, Calibration
from tftexp.evaluate.forecast import DECILES, INTERVALS, Forecast, Levels
from tftexp.evaluate.metrics import Actuals, coverages
from tftexp.models.ensemble import Ensemble
from tftexp.pipeline.backtest import backtest_models
from tftexp.pipeline.candidates import Candidate
from tftexp.pipeline.selection import choose_members, select_model, significantly_better


@dataclass
class Given:
    forecast: Forecast

    def predict(self, panel, series, origins):
        return self.forecast


@pytest.fixture
def validation(make_panel):
    random = np.random.default_rng(0)
    panel = make_panel({f"s{i}": 100 + random.normal(size=20) for i in range(300)}, horizon=4)
    return panel, Actuals.cut(panel, np.arange(300), np.full(300, 16))


def candidate(name, centre, spread=1.0):
    median = np.full((300, 4), centre)
    model = Given(Forecast(median[..., None] + spread * norm.ppf(DECILES), mean=median + 0.25))
    return Candidate(name, model, refit=lambda until: model)


def test_candidates_that_are_no_trials_are_averaged_calibrated_and_named(validation):
    candidates = [candidate("high", 101, 0.2), candidate("far", 140), candidate("low", 98.9, 0.2)]
    selection = select_model(candidates, *validation, objective="wql", most=3, calibrate=True)
    assert selection.describe(refitted=False).startswith("The chosen model averages high and low (")
    panel, actuals = validation
    backtest = backtest_models({"any name": selection.ensemble("end")}, panel, actuals)
    assert list(backtest.forecasts) == ["any name", "seasonal_naive", "last_value"]
    forecast = backtest.forecasts["any name"]
    assert (forecast.median, forecast.mean) == (pytest.approx(99.95), pytest.approx(100.2))
    assert coverages(actuals, forecast) == pytest.approx(list(INTERVALS), abs=0.02)


@pytest.mark.parametrize(("simpler", "median"), [(100.0, 100.0), (103.0, 100.1)])
def test_a_simpler_candidate_gives_the_median_unless_it_is_clearly_worse(validation, simpler, median):
    options = {"objective": "mase", "most": 1, "calibrate": False, "simpler": candidate("simple", simpler, 0)}
    panel, actuals = validation
    selection = select_model([candidate("network", 100.1)], panel, actuals, **options)
    forecast = selection.ensemble().predict(panel, actuals.series, actuals.origins)
    assert (forecast.median, forecast.mean) == (pytest.approx(median), pytest.approx(median + 0.25))
    assert forecast.at(0.9) - forecast.median == pytest.approx(norm.ppf(0.9))


@pytest.mark.parametrize("seed", range(5))
def test_an_ensembles_quantiles_never_cross_keep_their_median_and_respect_the_bound(seed, make_panel):
    random = np.random.default_rng(seed)
    panel = make_panel({f"s{i}": [-(i % 2), 1.0] for i in range(50)}, horizon=4)
    windows, never_negative = (panel, np.arange(50), panel.lengths), np.arange(50) % 2 == 0
    members = [Given(Forecast(one, mean=one[..., 0])) for one in random.normal(size=(3, 50, 4, 9))]
    calibration = Calibration(dict(zip(INTERVALS, random.uniform(*FACTOR_RANGE, size=4), strict=True)))
    forecast = Ensemble(members, calibration).predict(*windows)
    assert (np.diff(forecast.quantiles) >= 0).all()
    for values in (forecast.quantiles, forecast.mean):
        assert values[never_negative].min() == 0 > values[~never_negative].min()
    assert np.array_equal(forecast.median, Ensemble(members).predict(*windows).median)


def test_members_with_different_levels_are_not_averaged(make_panel):
    members = [Given(Forecast(np.zeros((1, 1, 10)), Levels((level,)))) for level in (0.95, 0.99)]
    with pytest.raises(ValueError, match="different quantile levels"):
        Ensemble(members).predict(make_panel({"a": [1.0]}, horizon=1), np.arange(1), np.ones(1, int))


def test_a_trial_joins_the_ensemble_only_if_it_helps():
    errors = {7: 1.0, 3: 1.5, 5: -2.0, 9: 40.0}

    def loss(members):
        return abs(np.mean([errors[member] for member in members]))

    assert choose_members(list(errors), loss, most=4) == [7, 5, 3]
    assert choose_members(list(errors), loss, most=2) == [7, 5]
    assert choose_members([7, 3, 9], loss, most=3) == [7]


def test_only_a_gain_beyond_the_noise_is_significant():
    random = np.random.default_rng(0)
    actuals = Actuals(np.arange(20), np.zeros(20, int), random.normal(size=(20, 5)), np.ones(20))

    def off_by(spread):
        return Forecast.point(actuals.values + spread * random.normal(size=(20, 5)))

    assert significantly_better(actuals, off_by(0.5), off_by(1))
    assert sum(significantly_better(actuals, off_by(1), off_by(1)) for _ in range(100)) < 10
