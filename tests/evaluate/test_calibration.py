import numpy as np
import pytest
from scipy.stats import norm

from tftexp.forecast.ensemble.calibration import Calibration, Calibrator
from tftexp.forecast.evaluate.backtest import Backtest
from tftexp.forecast.evaluate.bounds import lower_bounds
from tftexp.forecast.evaluate.comparison import compare_models
from tftexp.forecast.evaluate.forecast import DECILES, INTERVALS, Forecast, Levels
from tftexp.forecast.evaluate.metrics import Actuals, coverages


def fit_calibration(actuals, forecast, periods=None):
    return Calibrator().fit(actuals, forecast, actuals.origins if periods is None else periods)


def actuals_of(values):
    return Actuals(np.arange(len(values)), np.ones(len(values), int), values, np.ones(len(values)))


@pytest.mark.parametrize("claimed", [0.6, 2.0])
def test_calibrated_intervals_hold_their_promise_on_new_data_of_any_scale(claimed):
    generator = np.random.default_rng(0)

    def period(level):
        scale = level * generator.lognormal(size=(20_000, 1))
        forecast = np.repeat(scale[..., None] * claimed * norm.ppf(DECILES), 4, axis=1)
        return actuals_of(scale * generator.standard_t(4, size=(20_000, 4))), Forecast(forecast)

    calibration = fit_calibration(*period(1), np.arange(20_000))
    test, raw = period(1e6)
    assert abs(coverages(test, raw)[0] - 0.8) > 0.1
    assert coverages(test, calibration.apply(raw)) == pytest.approx(list(INTERVALS), abs=0.02)


@pytest.mark.parametrize(("spreads", "factor"), [((1.2, 1.2), 1.2), ((0.8, 1.7), 1.0), ((1.1,), 1.0)])
def test_a_small_correction_needs_validation_origins_that_agree(spreads, factor):
    noise = np.random.default_rng(0).normal(size=(3000, len(spreads), 4))
    values = (noise * np.array(spreads)[:, None]).reshape(-1, 4)
    series, origins = np.divmod(np.arange(len(values)), len(spreads))
    actuals = Actuals(series, 10 + 4 * origins, values, np.ones(len(values)))
    calibration = fit_calibration(actuals, Forecast(np.broadcast_to(norm.ppf(DECILES), (*values.shape, 9))))
    assert calibration.intervals[0.8] == pytest.approx(factor, abs=0.02)


def test_ties_and_tiny_validation_periods_give_usable_factors():
    def factors(values):
        return list(fit_calibration(actuals_of(values), Forecast.point(0 * values)).intervals.values())

    assert factors(np.zeros((30, 2))) == [1] * 4
    assert factors(np.ones((30, 2))) == [1] * 4  # No factor gives a point a width.
    narrow = Forecast(np.broadcast_to(0.1 * norm.ppf(DECILES), (30, 2, 9)))
    assert fit_calibration(actuals_of(np.ones((30, 2))), narrow).intervals[0.8] > 1
    assert fit_calibration(actuals_of(np.ones((3, 2))), narrow.take(np.arange(3))) == Calibration()


def test_extra_levels_are_calibrated_on_their_own_side_of_a_skewed_distribution():
    random, levels = np.random.default_rng(0), Levels.including([0.02, 0.95, 0.99])
    raw = Forecast(np.broadcast_to(1 + 1.1 * norm.ppf(levels.values), (20_000, 4, 12)), levels)
    validation, test = (actuals_of(random.lognormal(sigma=0.8, size=(20_000, 4))) for _ in range(2))
    calibration = fit_calibration(validation, raw, np.arange(20_000))
    assert Calibration.from_json(calibration.to_json()) == calibration
    for level in (0.95, 0.99):
        assert (test.values <= raw.at(level)).mean() < level - 0.04
        assert (test.values > calibration.apply(raw).at(level)).mean() == pytest.approx(1 - level, rel=0.15)


def test_the_lower_bound_depends_only_on_a_series_own_past(make_panel):
    panel = make_panel({"a": [1, 0, -1, 2], "b": [0, np.nan, 3]}, horizon=1)
    assert lower_bounds(panel, np.array([0, 0, 1]), np.array([2, 3, 3])).tolist() == [0, -np.inf, 0]


def test_one_unusual_period_moves_the_widths_only_a_little():
    errors = np.random.default_rng(0).normal(size=(3000, 10)) * np.geomspace(1, 9, 10)
    forecast = Forecast(np.broadcast_to(norm.ppf(np.arange(1, 10) / 10), (*errors.shape, 9)))
    calibration = fit_calibration(actuals_of(errors), forecast, np.zeros(3000, int))
    assert 1.2 < calibration.intervals[0.8] < 1.3


def sparse_demand():
    """Zero on 65 days of 100, and a forecast with its true quantiles."""
    generator = np.random.default_rng(0)
    values = generator.exponential(size=(2000, 4)) * (generator.random((2000, 4)) < 0.35)
    quantiles = np.log(0.35 / (1 - np.array(DECILES))).clip(0)
    return actuals_of(values), Forecast(np.broadcast_to(quantiles, (2000, 4, 9)))


def test_the_true_quantiles_of_sparse_demand_are_not_narrowed():
    actuals, forecast = sparse_demand()
    assert coverages(actuals, forecast)[0] == pytest.approx(0.9, abs=0.01)
    calibrated = fit_calibration(actuals, forecast, np.arange(2000) % 12).apply(forecast)
    assert calibrated.quantiles == pytest.approx(forecast.quantiles, rel=0.05)


def test_an_interval_is_called_too_wide_only_for_the_values_strictly_inside_it():
    actuals, forecast = sparse_demand()

    def verdict(chosen):
        naive = dict.fromkeys(("seasonal_naive", "last_value"), Forecast.point(actuals.values + 9))
        return " ".join(compare_models(Backtest(actuals, {"chosen": chosen, **naive})).sentences)

    assert "exactly on one of its ends" in verdict(forecast) and "wider than" not in verdict(forecast)
    assert "wider than it needs to be" in verdict(Forecast(forecast.quantiles + np.linspace(-5, 5, 9)))
